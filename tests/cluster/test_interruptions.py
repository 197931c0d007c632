"""AWS gives notice: Spot warnings, rebalance recommendations and scheduled maintenance."""

import time

from tests.lab import events
from tests.lab.aws_layer import NODE_ROLE, TERMINATE
from tests.lab.site import UNTIL_TOLD
from tests.lab.waiting import until
from tests.marks import any_scheduler


def test_a_spot_warning_fences_at_once_and_evicts_only_at_the_margin(lab):
    scheduler = lab.scheduler
    lab.configure("pool:compute", spot_margin="100s")
    lab.start_daemon()
    warned, (survivor,) = lab.launch(), lab.running_nodes(1)
    lab.wait_serving(warned)
    scheduler.submit(f"{UNTIL_TOLD}; touch finished", on=warned.name)
    rerunnable = scheduler.submit(on=warned.name, rerun=True)
    once_only = scheduler.submit(on=warned.name, rerun=False)

    lab.metadata[warned.id].warn_of_spot(seconds=3600)
    until(lambda: scheduler.fenced(warned.name), "the fence")
    lab.head.write("/opt/lab/home/told", "")
    until(lambda: scheduler.jobs_on(warned.name) == {rerunnable, once_only}, "a job to finish")
    assert lab.head.path("/opt/lab/home/finished").exists()
    assert "cannot return" in lab.nodectl("undrain", warned.id, expect=1).stderr

    lab.metadata[warned.id].warn_of_spot(seconds=100)
    until(lambda: scheduler.running().get(rerunnable) == {survivor.name}, "the job to move")
    until(lambda: scheduler.detached(warned.name), "the detach")
    until(lambda: not lab.machine(warned).processes("sleep"), "the old runs to be killed")
    jobs = {job["job"]: job for job in lab.json("history", "--jobs")["jobs"]}
    assert {job: jobs[job]["fate"] for job in jobs} == {
        rerunnable: "requeued",
        once_only: "deleted",
    }
    assert "Spot" in jobs[once_only]["cause"]
    assert "deleted" in lab.nodectl("history", "--jobs", warned.short).stdout
    assert not lab.aws.made(TERMINATE)

    lab.kill(warned)
    lab.wait_forgotten(warned)


def test_only_a_timely_warning_from_aws_evicts_and_never_from_a_node_that_is_cut_off(lab):
    scheduler = lab.scheduler
    lab.configure("pool:compute", spot_margin="2m")
    nodes = warned, cut_off, unverified, forged_target = lab.running_nodes(4)
    jobs = {node: scheduler.submit(on=node.name, rerun=True) for node in nodes}
    lab.start_watcher(warned.address)
    lab.start_daemon()
    lab.wait_logged("[adopted]", times=4)
    lab.machine(cut_off).set_link("down")

    lab.aws.send(events.spot_warning(forged_target.id), sender=f"{NODE_ROLE}:{warned.id}")
    lab.aws.send(events.spot_warning(forged_target.id, age=3600))
    lab.aws.send(events.spot_warning("i-00000000000000000"))
    lab.aws.send(events.spot_warning(unverified.id), sender="AROASOMEONE:mallory")
    for node in (cut_off, warned, warned):
        lab.aws.send(events.spot_warning(node.id))

    until(lambda: scheduler.running().get(jobs[warned]) == {forged_target.name}, "the job to move")
    lab.wait_logged("[awaiting_end]", cut_off)
    status = lab.status()
    assert all(status[node.name]["jobs"] == [jobs[node]] for node in (cut_off, unverified))
    assert status[unverified.name]["reason_code"] == "notice_unverified"
    assert scheduler.fenced(unverified.name)
    assert scheduler.serving(forged_target.name)
    assert "forged" in lab.json("messages")["messages"][0]["cause"]

    lab.kill(cut_off)
    until(lambda: scheduler.running().get(jobs[cut_off]) == {forged_target.name}, "the other job")


@any_scheduler
def test_a_rebalance_recommendation_drains_without_killing_as_the_pool_says(lab):
    scheduler = lab.scheduler
    lab.aws.create_group("demo-stubborn", "demo")
    lab.configure("pool:stubborn", group="demo-stubborn", on_rebalance="ignore")
    lab.start_daemon()
    rebalanced, (undrained,) = lab.launch(), lab.running_nodes(1)
    (ignoring,) = lab.running_nodes(1, group="demo-stubborn")
    lab.wait_serving(rebalanced)
    scheduler.submit(f"{UNTIL_TOLD}; touch finished", on=rebalanced.name)
    scheduler.submit(on=undrained.name)

    lab.metadata[rebalanced.id].recommend_rebalance()
    for node in (ignoring, undrained):
        lab.aws.send(events.rebalance(node.id))
    until(lambda: all(scheduler.fenced(n.name) for n in (rebalanced, undrained)), "the fences")
    lab.nodectl("undrain", undrained.id)
    lab.head.write("/opt/lab/home/told", "")

    lab.wait_forgotten(rebalanced)
    assert lab.head.path("/opt/lab/home/finished").exists()
    assert lab.json("history", "--jobs")["jobs"] == []
    lab.wait_serving(undrained, ignoring)


def test_maintenance_from_any_source_is_undone_if_cancelled_and_evicts_at_its_deadline(lab):
    scheduler, next_week = lab.scheduler, time.time() + 7 * 86400
    lab.start_daemon()
    by_watcher, (by_event, by_status) = lab.launch(), lab.running_nodes(2)
    nodes = by_watcher, by_event, by_status
    lab.wait_serving(by_watcher)
    jobs = {scheduler.submit(on=node.name, rerun=True): {node.name} for node in nodes}

    lab.metadata[by_watcher.id].schedule_maintenance(7 * 86400)
    announcement = events.maintenance(by_event.id, next_week)
    lab.aws.send(announcement)
    lab.aws.scheduled[by_status.id] = next_week, "degraded hardware"
    until(lambda: all(scheduler.fenced(node.name) for node in nodes), "the fences")

    lab.metadata[by_watcher.id].schedule_maintenance(7 * 86400, state="canceled")
    lab.aws.send(events.maintenance(by_event.id, next_week, "closed"))
    lab.aws.send(announcement)
    lab.aws.scheduled[by_status.id] = next_week, "[Canceled] degraded hardware"
    lab.wait_serving(*nodes)
    assert scheduler.running() == jobs

    lab.aws.scheduled[by_status.id] = time.time() + 30, "degraded hardware"
    lab.wait_forgotten(by_status)
    until(lambda: scheduler.running().keys() == jobs.keys(), "every job to run")
    assert "maintenance" in lab.json("history", "--jobs")["jobs"][0]["cause"]


def test_an_instance_bound_for_the_warm_pool_joins_only_when_it_leaves_it(lab):
    lab.start_daemon()
    with lab.aws.lock:
        node = lab.launch("bare")
        (member,) = lab.aws.groups["demo-compute"].instance_states
        member.lifecycle_state = "Warmed:Running"
    lab.metadata[node.id].items["autoscaling/target-lifecycle-state"] = "Warmed:Running"
    lab.start_watcher(node.address)
    until(lambda: "is ready" in lab.watchers[node.address].output, "the watcher")
    lab.wait_passes()
    assert not lab.scheduler.hosts()

    member.lifecycle_state = "InService"
    lab.metadata[node.id].items["autoscaling/target-lifecycle-state"] = "InService"

    lab.wait_serving(node)

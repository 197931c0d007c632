"""When a job that was requeued with a hold is released."""

from dataclasses import replace

import pytest

from schedulers.values import Departure, Fate, Job
from sqswatcher.rules import held_jobs
from sqswatcher.rules.world import HeldJob
from tests.unit.scene import LAUNCHED, NOW, Scene

RUN, HOST = Job("7.2", "alice", LAUNCHED + 9), "ip-10-0-0-1"


def held(ago=20):
    scene = Scene().add(idle_since=NOW)
    scene.books["held_jobs"] = {RUN.id: HeldJob(RUN, {HOST: "i-1"}, NOW - ago)}
    scene.snapshot["held"] = frozenset({"7"})
    return scene


def fate(scene):
    review = scene.plan().held
    found = {"released": review.release, "forgotten": review.forget, "held": review.waiting}
    return next((word for word, jobs in found.items() if jobs), None)


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        ({"jobs": 1, "job_numbers": ("8",)}, "released"),
        ({"jobs": 0}, "released"),
        ({"jobs": 1, "job_numbers": ("7",)}, "held"),
        ({"jobs": 1}, "held"),  # an older watcher, which does not say which
        ({"jobs": 0, "ago": 19}, "held"),
        ({"jobs": 0, "doubted": True}, "held"),
    ],
)
def test_only_a_later_and_trusted_report_without_the_job_releases_it(report, expected):
    assert fate(held().report(**report)) == expected


def test_the_end_of_the_instance_releases_it_but_its_mere_absence_does_not():
    unlisted = held()
    del unlisted.instances[1]

    assert fate(held().instance(state="terminated")) == "released"
    assert fate(held().instance(launched_at=NOW - 5)) == "released"
    assert fate(held().instance(state="shutting-down")) == fate(unlisted) == "held"


def test_a_requeue_that_did_not_happen_is_undone_once_it_no_longer_can():
    assert [fate(held(ago).host(jobs=(RUN,))) for ago in (20, 61)] == [None, "released"]


def test_one_that_a_person_has_released_is_forgotten():
    scene = held()
    scene.snapshot.clear()

    assert fate(scene) == "forgotten"


def test_the_alert_comes_at_once_without_a_watcher_and_after_dead_after_with_one():
    def alerts(scene):
        return [concern.subject for concern in scene.plan().held.concerns]

    assert alerts(held()) == alerts(held(601).report(jobs=1)) == ["job 7.2"]
    assert alerts(held().report(jobs=1)) == []
    assert "End its processes" in held(601).report(jobs=1).plan().held.concerns[0].text


def test_the_record_outlasts_a_repeated_try_and_goes_with_a_deleted_job():
    books = Scene().add().plan().books
    first = Departure(HOST, RUN, Fate.REQUEUED, live_hosts=(HOST, "rack1"))

    books = held_jobs.announced(books, [first], 1)
    books = held_jobs.announced(books, [replace(first, live_hosts=())], 2)

    assert books.held_jobs == {"7.2": HeldJob(RUN, {HOST: "i-1", "rack1": None}, 2)}
    assert not held_jobs.announced(books, [replace(first, fate=Fate.DELETED)], 3).held_jobs

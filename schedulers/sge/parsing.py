"""Grid Engine's XML listings as values. Output that is cut short is an error, never "empty"."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from schedulers.values import Gate, Host, Job, SchedulerError, Snapshot, is_host_name

# Bytes that XML forbids. One of them in one job's name must not blind us to the whole cluster.
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_RUN_ID = re.compile(r"\d+(\.\d+)?", re.ASCII)


@dataclass(frozen=True)
class QueueInstance:
    queue: str
    host: str
    state: str
    """A set of letters: d disabled, u unheard, o orphaned, and so on."""
    slots_used: str
    jobs: tuple[Job, ...]


@dataclass(frozen=True)
class WaitingJob:
    number: str
    predecessors: frozenset[str]
    """Job numbers. They are listed only by `qstat -r`."""


@dataclass(frozen=True)
class Listing:
    queues: Sequence[QueueInstance]
    waiting: Sequence[WaitingJob]

    def runs(self) -> set[tuple[str, Job]]:
        return {(instance.host, job) for instance in self.queues for job in instance.jobs}


@dataclass(frozen=True)
class ExecHost:
    reports_load: bool
    queues: frozenset[str]


def parse_qstat(text: str) -> Listing:
    root = document(text, "qstat", "job_info")
    if root.find("queue_info") is None:
        raise SchedulerError("qstat's output has no queue list")
    waiting = [
        WaitingJob(
            job.findtext("JB_job_number", ""),
            frozenset(
                element.text or ""
                for element in job
                if element.tag in ("predecessor_jobs", "ad_predecessor_jobs")
            ),
        )
        for job in root.iterfind("job_info/job_list")
    ]
    return Listing([_queue_instance(queue) for queue in root.iter("Queue-List")], waiting)


def parse_qhost(text: str) -> dict[str, ExecHost]:
    return {
        host.attrib["name"]: ExecHost(
            reports_load=any(
                value.get("name") == "mem_used" and value.text != "-" for value in host
            ),
            queues=frozenset(queue.attrib["name"] for queue in host.findall("queue")),
        )
        for host in document(text, "qhost", "qhost").findall("host")
        if host.attrib["name"] != "global"
    }


def parse_qrstat(text: str) -> dict[str, set[str]]:
    """The hosts of each reservation. They are listed only by `qrstat -ar`."""
    return {
        summary.findtext("id", ""): {
            slots.attrib["queue_instance"].partition("@")[2]
            for slots in summary.iter("granted_slots")
        }
        for summary in document(text, "qrstat", "qrstat").findall("ar_summary")
    }


def parse_reserved_jobs(text: str) -> dict[str, list[Job]]:
    """From `qstat -j`, the jobs submitted into each reservation."""
    jobs = defaultdict(list)
    for job in document(text, "qstat -j", "detailed_job_info").iterfind("djob_info/element"):
        number, owner = job.findtext("JB_job_number", ""), job.findtext("JB_owner", "")
        jobs[job.findtext("JB_ar", "0")].append(Job(number, owner, started_at=None))
    return jobs


def build_snapshot(
    exec_hosts: Mapping[str, ExecHost], listing: Listing, reservations: Mapping[str, set[str]]
) -> Snapshot:
    instances: dict[str, list[QueueInstance]] = {name: [] for name in exec_hosts}
    for instance in listing.queues:
        instances.setdefault(instance.host, []).append(instance)
    reserved = defaultdict(list)
    for number, hosts in reservations.items():
        for host in hosts:
            reserved[host].append(number)
    return Snapshot(
        {
            name: _host(name, exec_hosts.get(name), queues, reserved[name])
            for name, queues in instances.items()
        },
        waiting=len(listing.waiting),
    )


def _host(
    name: str, exec_host: ExecHost | None, queues: list[QueueInstance], reservations: list[str]
) -> Host:
    # An orphan takes no new jobs, so it is no gate.
    gates = {
        instance.queue: Gate.CLOSED if "d" in instance.state else Gate.OPEN
        for instance in queues
        if "o" not in instance.state
    }
    heard = any("u" not in instance.state for instance in queues)
    return Host(
        name,
        reachable=heard if queues else exec_host is not None and exec_host.reports_load,
        attached=bool(gates),
        gates=gates,
        jobs=tuple({job.id: job for instance in queues for job in instance.jobs}.values()),
        reservations=tuple(reservations),
        problem=_problem(name, exec_host, queues),
    )


def _problem(name: str, exec_host: ExecHost | None, queues: list[QueueInstance]) -> str | None:
    if not is_host_name(name):
        return "its name is not a valid host name"
    if exec_host and (hidden := exec_host.queues - {instance.queue for instance in queues}):
        return f"qstat omits its queue {min(hidden)}; does an sge_qstat file set a filter?"
    for instance in queues:
        if instance.slots_used != "0" and not instance.jobs:
            return f"{instance.queue} has slots in use, but qstat lists no job there"
        if not all(_RUN_ID.fullmatch(job.id) for job in instance.jobs):
            return f"a job in {instance.queue} has an id that cannot be read"
    return None


def document(text: str, program: str, tag: str) -> Element:
    try:
        root = ElementTree.fromstring(_NOT_XML.sub("?", text))
    except ElementTree.ParseError as error:
        raise SchedulerError(f"{program}'s output is cut short or damaged ({error})") from None
    if root.tag != tag:
        raise SchedulerError(f"{program} printed <{root.tag}> where <{tag}> was expected")
    return root


def _queue_instance(element: Element) -> QueueInstance:
    queue, _, host = element.findtext("name", "").partition("@")
    jobs = tuple(_job(job) for job in element.findall("job_list"))
    state, used = element.findtext("state", ""), element.findtext("slots_used", "")
    return QueueInstance(queue, host, state, used, jobs)


def _job(element: Element) -> Job:
    # A task is always JOB.TASK: the bare number would hit the tasks on healthy hosts too.
    number, task = element.findtext("JB_job_number", ""), element.findtext("tasks")
    try:
        started = datetime.fromisoformat(element.findtext("JAT_start_time", ""))
        started_at = started.replace(tzinfo=UTC).timestamp()
    except ValueError:
        started_at = None
    return Job(
        id=f"{number}.{task}" if task is not None else number,
        owner=element.findtext("JB_owner", ""),
        started_at=started_at,
        delivered="t" not in element.findtext("state", ""),
    )

"""Reads the jobs that wait in Grid Engine, and the room that its hosts have."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import cache
from xml.etree.ElementTree import Element

from schedulers import backlog
from schedulers.backlog import PLENTY, Backlog, Need, Obstacle, Offer, Request, Resources, Room
from schedulers.commands import Commands, batches
from schedulers.sge import complexes
from schedulers.sge.complexes import GPUS, MEMORY, Complex, Site
from schedulers.sge.documents import document
from schedulers.sge.parsing import JobDetails, parse_job_details

# A queue instance in any of these states takes no job, though we have not fenced it.
_UNAVAILABLE = set("aACDEPcosS")

Interpreter = Callable[
    [tuple[tuple[str, str], ...], tuple[str, ...], tuple[str, int] | None], Need | Obstacle
]


def read_backlog(commands: Commands, offers: Mapping[str, Offer], *, reservations: bool) -> Backlog:
    definitions, unreadable = complexes.read_complexes(commands)
    counted = ",".join(name for name in (*MEMORY, *GPUS) if name in definitions)
    options = ["-xml", "-u", "*", "-f", "-r", "-s", "a", "-F", counted]
    listing = document(commands.read("qstat", *options), "qstat", "job_info")
    waiting = listing.findall("job_info/job_list")
    text = commands.read("qstat", "-xml", "-u", "*", "-s", "ha")
    future = {_number(job) for job in document(text, "qstat", "job_info").iter("job_list")}
    rules = _read_rules(commands) if listing.find("job_info/*/requested_pe") is not None else {}
    site = Site(definitions, _read_shared(commands, definitions), rules)
    details = _read_details(
        commands, {_number(job) for job in waiting if reservations or job.findtext("tasks")}
    )
    labels = {
        pool: frozenset(
            [f"queue {queue}@{offer.hostgroup}" for queue in offer.queues]
            + [f"feature {feature}" for feature in offer.features]
        )
        for pool, offer in offers.items()
    }
    requests = parse_requests(listing, site, future, details)
    rooms, unreadable_hosts = parse_rooms(listing)
    return Backlog(
        requests, rooms, labels, site.shared, unreadable=(*unreadable, *unreadable_hosts)
    )


def parse_requests(
    listing: Element, site: Site, future: Collection[str], details: Mapping[str, JobDetails]
) -> list[Request]:
    interpret: Interpreter = cache(
        lambda asked, *more: complexes.interpret(site, dict(asked), *more)
    )
    running = {(_number(j), j.findtext("tasks")) for j in listing.iterfind("queue_info/*/job_list")}
    started = Counter(number for number, _ in running)
    requests = []
    for job in listing.iterfind("job_info/job_list"):
        number, owner = _number(job), job.findtext("JB_owner", "")
        detail = details.get(number, JobDetails())
        throttle, reserved = detail.throttle, detail.reservation is not None
        try:
            count = backlog.count_tasks(job.findtext("tasks") or "1")
            need = _obstacle(job, future=number in future, reserved=reserved) or _need(
                job, interpret
            )
        except (ValueError, ArithmeticError):
            count, need = 1, backlog.not_understood("its record in qstat")
        request = Request(number, owner, need, count)
        if isinstance(need, Obstacle) or not throttle:
            requests.append(request)
        else:
            requests += backlog.throttled(request, throttle - started[number])
            started[number] += count
    return requests


def parse_rooms(listing: Element) -> tuple[dict[str, Room], list[str]]:
    """Also returns a sentence for each host whose room cannot be read."""
    instances = defaultdict(list)
    for instance in listing.iterfind("queue_info/Queue-List[name]"):
        instances[instance.findtext("name", "").partition("@")[2]].append(instance)
    rooms, unreadable = {}, []
    for host, queues in instances.items():
        try:
            rooms[host] = _room(host, queues)
        except (ValueError, OverflowError) as error:
            unreadable.append(f"qstat's slots or memory for {host} cannot be read: {error}")
    return rooms, unreadable


def _obstacle(job: Element, *, future: bool, reserved: bool) -> Obstacle | None:
    state = job.findtext("state", "")
    if job.get("damaged"):
        return backlog.not_understood("its record in qstat, which is not valid XML")
    if "E" in state:
        return backlog.ERRORED
    if "h" in state:
        waits = any(child.tag in ("predecessor_jobs", "ad_predecessor_jobs") for child in job)
        return backlog.DEPENDENT if waits else backlog.HELD
    return backlog.FUTURE if future else backlog.RESERVED if reserved else None


def _need(job: Element, interpret: Interpreter) -> Need | Obstacle:
    asked = tuple((each.get("name", ""), each.text or "") for each in job.iterfind("hard_request"))
    queues = job.findall("hard_req_queue") or job.findall("master_hard_req_queue")
    environment = job.find("requested_pe")
    parallel = None
    if environment is not None:
        parallel = environment.get("name", ""), max(1, int(job.findtext("slots", "")))
    return interpret(asked, tuple(queue.text or "" for queue in queues), parallel)


def _room(host: str, queues: list[Element]) -> Room:
    usable = [queue for queue in queues if not _UNAVAILABLE & set(queue.findtext("state", ""))]
    # Queues on one host are taken to share its CPUs, so its largest queue says how many it has.
    total = max((int(queue.findtext("slots_total", "")) for queue in usable), default=0)
    used = sum(int(queue.findtext("slots_used", "")) for queue in queues)
    consumables = {
        each.get("name"): each.text or ""
        for each in queues[0].iterfind("resource")
        if each.get("type", "").endswith("c")
    }
    memory = [complexes.mebibytes(consumables[name]) for name in MEMORY if name in consumables]
    gpus = [int(complexes.amount(consumables[name])) for name in GPUS if name in consumables]
    installed = queues[0].findtext("resource[@name='mem_total']")
    short = host.partition(".")[0]
    names = (queue.findtext("name", "").partition("@")[0] for queue in usable)
    return Room(
        Resources(max(0, total - used), min(memory, default=PLENTY), min(gpus, default=0)),
        memory=complexes.mebibytes(installed) if installed else 0,
        labels=frozenset(f"queue {name}@{short}" for name in names),
        idle=not used,
    )


def _read_shared(commands: Commands, definitions: Mapping[str, Complex]) -> dict[str, float]:
    defined = re.findall(r"([\w.-]+)=", commands.read("qconf", "-se", "global"))
    names = ",".join(sorted(definitions.keys() & defined))
    if not names:
        return {}
    listing = document(commands.read("qhost", "-xml", "-F", names), "qhost", "qhost")
    shared = {}
    for value in listing.iterfind("host[@name='global']/resourcevalue"):
        with contextlib.suppress(ValueError):
            shared[value.get("name", "")] = complexes.amount(value.text or "")
    return shared


def _read_rules(commands: Commands) -> dict[str, str]:
    names = commands.run("qconf", "-spl").stdout.split()
    options = [word for name in names for word in ("-sp", name)]
    text = commands.read("qconf", *options) if names else ""
    return dict(re.findall(r"(?ms)^pe_name\s+(\S+).*?^allocation_rule\s+(\S+)", text))


def _read_details(commands: Commands, numbers: Collection[str]) -> dict[str, JobDetails]:
    details: dict[str, JobDetails] = {}
    for batch in batches(sorted(number for number in numbers if number.isdecimal())):
        # It fails if every one of the jobs has just ended.
        details |= parse_job_details(commands.run("qstat", "-xml", "-j", ",".join(batch)).stdout)
    return details


def _number(job: Element) -> str:
    return job.get("damaged") or job.findtext("JB_job_number", "")

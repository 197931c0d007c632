"""Parses Grid Engine's complexes, and converts a job's requests into a ResourceRequest."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from nodecore.text import without_domain
from schedulers.model import SchedulerError
from schedulers.pending import PendingReason, ResourceRequest, Resources, not_understood
from schedulers.runner import CommandRunner, quote

MEMORY = ("h_vmem", "s_vmem", "mem_free", "mem_total", "virtual_free")
GPUS = ("gpu", "gpus", "ngpu", "ngpus")
# These limit the job itself, and do not affect which node it needs.
_LIMIT = re.compile(r"[hs]_(rt|cpu|core|data|fsize|rss|stack)")
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


@dataclass(frozen=True)
class Complex:
    kind: str
    exclusive: bool
    consumable: str
    """NO, YES (per slot), JOB, or in some forks HOST."""
    default: str


@dataclass(frozen=True)
class ResourceConfig:
    complexes: Mapping[str, Complex]
    shared: Mapping[str, float]
    """The free amount of each cluster-wide resource, such as a licence."""
    allocation_rules: Mapping[str, str]
    """The allocation_rule of each parallel environment."""


def read_complexes(commands: CommandRunner) -> tuple[dict[str, Complex], list[str]]:
    return parse_complexes(commands.read("qconf", "-sc"))


def parse_complexes(text: str) -> tuple[dict[str, Complex], list[str]]:
    """Return the complexes by name, and one message for each row that cannot be read.

    Forks of Grid Engine add their own columns, so columns are located by their headings.
    """
    heading, *lines = [line for line in text.splitlines() if line.strip()] or [""]
    columns = heading.removeprefix("#").split()
    if not {"name", "type", "relop", "consumable", "default"} <= set(columns):
        raise SchedulerError(f"qconf -sc has a heading that cannot be read: {quote([heading])}")
    complexes, unreadable = {}, []
    for values in (line.split() for line in lines if not line.startswith("#")):
        if len(values) != len(columns):
            unreadable.append(f"qconf -sc has a row that cannot be read: {quote(values)}")
            continue
        row = dict(zip(columns, values, strict=True))
        exclusive = row["relop"] == "EXCL"
        complexes[row["name"]] = Complex(row["type"], exclusive, row["consumable"], row["default"])
    return complexes, unreadable


def amount(text: str) -> float:
    """Parse a value such as 4G or true. Raises ValueError if it is malformed."""
    found = re.fullmatch(r"(-?[\d.]+)([kmgtKMGT]?)", text)
    if found:
        return float(found[1]) * _UNITS[found[2]]
    return float({"true": "1", "false": "0"}.get(text.lower(), text))


def mebibytes(text: str) -> int:
    return math.ceil(amount(text) / 2**20)


def capacities(complexes: Mapping[str, Complex], memory: int | None, gpus: int) -> str:
    """Build a host's complex_values. Without them, a consumable is unlimited or absent there."""
    values = {}
    for name, definition in complexes.items():
        if definition.consumable == "NO":
            continue
        if name in MEMORY and memory:
            values[name] = f"{memory}M"
        elif name in GPUS and gpus:
            values[name] = str(gpus)
        elif definition.exclusive:
            values[name] = "true"
    return ",".join(f"{name}={value}" for name, value in sorted(values.items()))


def interpret(
    config: ResourceConfig,
    requests: Mapping[str, str],
    queues: tuple[str, ...],
    parallel: tuple[str, int] | None,
) -> ResourceRequest | PendingReason:
    """Convert a job's requests. `parallel` is its parallel environment and minimum slot count."""
    need = _parallel_request(config, *parallel) if parallel else ResourceRequest(Resources(slots=1))
    if isinstance(need, PendingReason):
        return need
    if queues:
        need = need._replace(required_labels=(_queue_patterns(queues),))
    defaults = {
        name: definition.default
        for name, definition in config.complexes.items()
        if definition.consumable != "NO" and name != "slots"
    }
    for name, value in sorted({**defaults, **requests}.items()):
        try:
            if name in requests or amount(value):
                need = _with_request(need, config, name, value)
        except (KeyError, ValueError, OverflowError):
            if name in requests:
                return not_understood(f"its request {name}={value}")
    return need.simplified()


def _parallel_request(
    config: ResourceConfig, environment: str, slots: int
) -> ResourceRequest | PendingReason:
    rules = {
        rule for name, rule in config.allocation_rules.items() if fnmatchcase(name, environment)
    }
    rule = rules.pop() if len(rules) == 1 else ""
    if rule == "$pe_slots":
        return ResourceRequest(Resources(slots=1), slots, max_nodes=1)
    if rule in ("$fill_up", "$round_robin"):
        return ResourceRequest(Resources(slots=1), slots)
    if rule.isdecimal() and int(rule):
        nodes = -(-slots // int(rule))
        return ResourceRequest(Resources(slots=int(rule)), nodes, min_nodes=nodes, max_nodes=nodes)
    return not_understood(f"its parallel environment {environment}")


def _with_request(
    need: ResourceRequest, config: ResourceConfig, name: str, value: str
) -> ResourceRequest:
    """Add one resource request to `need`. Raises KeyError or ValueError if it is not supported."""
    definition = config.complexes[name]
    if name in MEMORY and definition.consumable == "NO":
        # Only h_vmem and s_vmem are per slot. The others describe the whole host.
        slots = need.each.slots * need.min_parts_per_node if name.endswith("_vmem") else 1
        return need._replace(min_node_memory=max(need.min_node_memory, mebibytes(value) * slots))
    if name in config.shared and definition.consumable != "NO":
        slots = need.each.slots * need.parts if definition.consumable == "YES" else 1
        return need._replace(licences=(*need.licences, (name, amount(value) * slots)))
    if name in MEMORY:
        return _with_consumable(need, definition, "memory", mebibytes(value))
    if name in GPUS:
        return _with_consumable(need, definition, "gpus", math.ceil(amount(value)))
    if definition.exclusive:
        return need._replace(exclusive=bool(amount(value)))
    if name in config.shared or name == "arch" or _LIMIT.fullmatch(name):
        return need
    if name == "hostname":
        hosts = value.split("|")
        return _with_labels(need, _queue_patterns(tuple(f"*@{host}" for host in hosts)))
    if name == "qname":
        return _with_labels(need, _queue_patterns(tuple(value.split("|"))))
    if definition.kind == "BOOL" and amount(value):
        return _with_labels(need, (f"feature {name}",))
    raise KeyError(name)


def _with_consumable(
    need: ResourceRequest, definition: Complex, field: str, quantity: int
) -> ResourceRequest:
    """Several complexes may count the same memory, so use the largest request, not the sum."""
    if definition.consumable == "YES":
        quantity = max(quantity * need.each.slots, getattr(need.each, field))
        return need._replace(each=need.each._replace(**{field: quantity}))
    quantity = max(quantity, getattr(need.per_node, field))
    return need._replace(per_node=need.per_node._replace(**{field: quantity}))


def _with_labels(need: ResourceRequest, patterns: tuple[str, ...]) -> ResourceRequest:
    return need._replace(required_labels=(*need.required_labels, patterns))


def _queue_patterns(queues: tuple[str, ...]) -> tuple[str, ...]:
    """Labels are "queue Q@HOST" with the host's short name, and "queue Q@@GROUP"."""
    patterns = []
    for queue, _, where in (each.partition("@") for each in queues):
        where = where if where.startswith("@") else without_domain(where)
        patterns.append(f"queue {queue}@{where or '*'}")
    return tuple(patterns)

"""Explains to a job's owner why the job is waiting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from nodecore.durations import format_duration
from nodecore.text import plural
from schedulers.pending import ResourceRequest
from sqswatcher.model.reason_codes import ReasonCode
from sqswatcher.model.reasons import Reason
from sqswatcher.rules.scaling.binpack import BinKind, PoolHeadroom, suits
from sqswatcher.rules.scaling.pools import PoolView


def placed(kind: BinKind, pool: PoolView | None) -> Reason:
    if pool is None or kind <= BinKind.IDLE:
        return Reason(
            ReasonCode.FITS, "it fits on an existing node; the scheduler should start it soon"
        )
    if kind is BinKind.NEW:
        return Reason(ReasonCode.LAUNCHING, f"pool {pool.name} is about to launch nodes for it")
    if not pool.booting:
        return Reason(ReasonCode.AWAITING_NODES, f"pool {pool.name} has asked AWS for nodes")
    first = min(pool.booting, key=lambda node: node.id)
    launched = f"launched {format_duration(pool.now - first.since)} ago in pool {pool.name}"
    text = f"{plural(len(pool.booting), 'node')} {launched} ({first.reason.text})"
    return Reason(ReasonCode.AWAITING_NODES, text)


def misfit(
    need: ResourceRequest, supplies: Sequence[PoolHeadroom], others: Sequence[PoolView]
) -> Reason:
    """Explain a job that fits no node of `supplies`. It might fit `others`, if they could grow."""
    if not supplies:
        return unplaced(others)
    reason = _unmet_requirement(need, supplies)
    return replace(reason, text=f"{reason.text} ({unplaced(others).text})") if others else reason


def _unmet_requirement(need: ResourceRequest, supplies: Sequence[PoolHeadroom]) -> Reason:
    for group in need.required_labels:
        if not any(suits(supply.labels, (group,)) for supply in supplies):
            wanted = " or ".join(group).replace("@*", "")
            return Reason(
                ReasonCode.NO_POOL, f"it asks for {wanted}, which no pool that can grow provides"
            )
    specs = [supply.spec for supply in supplies if suits(supply.labels, need.required_labels)]
    slots, memory, gpus = need.on_one_node(need.min_parts_per_node)
    sizes: list[tuple[int, int, Callable[[int], str]]] = [
        (slots, max((s.slots for s in specs), default=slots), lambda n: plural(n, "slot")),
        (max(memory, need.min_node_memory), max((s.memory for s in specs), default=0), _size),
        (gpus, max((s.gpus for s in specs), default=gpus), lambda n: plural(n, "GPU")),
    ]
    for asked, most, describe in sizes:
        if specs and asked > most:
            text = (
                f"needs {describe(asked)} on one node;"
                f" the largest pool that it may use has {describe(most)}"
            )
            return Reason(ReasonCode.TOO_BIG, text)
    return Reason(ReasonCode.TOO_BIG, "no single pool has everything that it needs on one node")


def too_wide(nodes: int) -> Reason:
    return Reason(
        ReasonCode.TOO_BIG, f"needs more than the {plural(nodes, 'node')} that MaxSize allows"
    )


def unplaced(
    pools: Sequence[PoolView], supplied: Mapping[str, PoolHeadroom] | None = None
) -> Reason:
    """Explain a job that these pools could run, but cannot launch nodes for now."""
    reasons = [pool.blocked_reason or _limit_reason(pool, supplied or {}) for pool in pools]
    texts = [f"pool {pool.name}: {r.text}" for pool, r in zip(pools, reasons, strict=True)]
    return Reason(
        reasons[0].code if reasons else ReasonCode.NO_POOL, "; ".join(texts) or "there is no pool"
    )


def _limit_reason(pool: PoolView, supplied: Mapping[str, PoolHeadroom]) -> Reason:
    if pool.name not in supplied:
        return Reason(ReasonCode.SHAPE_UNKNOWN, "the instance type of its group cannot be read")
    if pool.record.breaker:
        return Reason(
            ReasonCode.BREAKER_OPEN, "after boot failures, launches are limited to one trial node"
        )
    return Reason(
        ReasonCode.MAX_SIZE, f"its group's MaxSize of {pool.group.maximum} allows too few new nodes"
    )


def _size(mebibytes: int) -> str:
    return f"{mebibytes / 1024:.4g} GiB" if mebibytes >= 1024 else f"{mebibytes} MiB"

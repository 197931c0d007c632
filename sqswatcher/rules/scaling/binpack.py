"""Fits jobs onto nodes, one node at a time: free resources are never added up across nodes."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from fnmatch import fnmatchcase

from schedulers.pending import ResourceRequest, Resources

Wants = tuple[tuple[str, ...], ...]


class BinKind(IntEnum):
    """Bins are filled in this order."""

    BUSY = 0
    """The free part of a busy host, or all of an unmanaged host."""
    IDLE = 1
    COMING = 2
    NEW = 3


@dataclass(slots=True, eq=False)
class Bin:
    kind: BinKind
    slots: int
    memory: int
    gpus: int
    installed_memory: int
    labels: frozenset[str]
    pool: str | None = None
    node_id: int | None = None
    untouched: bool = True

    def parts(self, need: ResourceRequest) -> int:
        """Return how many parts of a job fit in this bin."""
        if (need.exclusive and not self.untouched) or self.installed_memory < need.min_node_memory:
            return 0
        slots, memory, gpus = need.each
        memory_left, gpus_left = self.memory - need.per_node.memory, self.gpus - need.per_node.gpus
        if memory_left < 0 or gpus_left < 0:
            return 0
        count = self.slots // slots
        if memory:
            count = min(count, memory_left // memory)
        if gpus:
            count = min(count, gpus_left // gpus)
        return count

    def take(self, need: ResourceRequest, parts: int) -> None:
        self.slots = 0 if need.exclusive else self.slots - need.each.slots * parts
        self.memory -= need.each.memory * parts + need.per_node.memory
        self.gpus -= need.each.gpus * parts + need.per_node.gpus
        self.untouched = False


@dataclass(eq=False)
class PoolHeadroom:
    """The nodes that one pool could add."""

    pool: str
    spec: Resources
    labels: frozenset[str]
    most: int
    """The group's MaxSize, in nodes."""
    headroom: int
    """How many more nodes the pool may launch now."""
    launched: int = 0

    def bin(self, kind: BinKind = BinKind.NEW, node_id: int | None = None) -> Bin:
        return Bin(kind, *self.spec, self.spec.memory, self.labels, self.pool, node_id)


@dataclass
class PackResult:
    """Where a group of jobs with the same resource request would run."""

    runs: list[tuple[int, BinKind, str | None]] = field(default_factory=list)
    """Each entry is a job count, the slowest kind of bin those jobs need, and that bin's pool."""
    present: list[Bin] = field(default_factory=list)
    """The idle bins of jobs that could start now."""
    gathered: list[Bin] = field(default_factory=list)
    """The idle bins of jobs that wait for further nodes."""

    @property
    def count(self) -> int:
        return sum(count for count, _, _ in self.runs)

    def add(self, count: int, bins: Sequence[Bin]) -> None:
        last = bins[-1]
        if self.runs and self.runs[-1][1:] == (last.kind, last.pool):
            count += self.runs.pop()[0]
        self.runs.append((count, last.kind, last.pool))
        if last.kind is not BinKind.BUSY:
            idle = self.present if last.kind is BinKind.IDLE else self.gathered
            idle += [each for each in bins if each.kind is BinKind.IDLE]


def suits(labels: frozenset[str], wants: Wants) -> bool:
    return all(
        not labels.isdisjoint(group)
        or any(fnmatchcase(label, pattern) for pattern in group for label in labels)
        for group in wants
    )


class Packer:
    def __init__(self, bins: Iterable[Bin]) -> None:
        self._bins = sorted((each for each in bins if each.slots > 0), key=lambda each: each.kind)
        self._suiting: dict[Wants, tuple[int, list[Bin]]] = {}

    def candidates(self, need: ResourceRequest) -> list[Bin]:
        """Return the bins that can take the job's smallest per-node share, in filling order."""
        seen, bins = self._suiting.get(need.required_labels, (0, []))
        bins += [each for each in self._bins[seen:] if suits(each.labels, need.required_labels)]
        bins = [each for each in bins if each.slots]
        self._suiting[need.required_labels] = len(self._bins), bins
        slots, memory, gpus = need.on_one_node(need.min_parts_per_node)
        bins = [each for each in bins if each.untouched] if need.exclusive else bins
        return [b for b in bins if b.slots >= slots and b.memory >= memory and b.gpus >= gpus]

    def place(
        self, need: ResourceRequest, count: int, bins: Iterable[Bin], pools: Sequence[PoolHeadroom]
    ) -> PackResult:
        """Fill `bins`, and then new ones, with as many whole jobs as fit."""
        result, offered = PackResult(), self._offer(need, bins, pools)
        open_bins: deque[tuple[Bin, PoolHeadroom | None]] = deque()
        while count > 0 and (shares := self._share_out(need, open_bins, offered)):
            # Single-part jobs fill a bin in one step, which keeps large arrays fast.
            jobs = 1 if need.parts > 1 or need.exclusive else min(count, shares[0][0].parts(need))
            for (each, supply), (_, parts) in zip(open_bins, shares, strict=False):
                if supply and each.untouched:
                    supply.headroom -= 1
                    supply.launched += 1
                    self._bins.append(each)
                each.take(need, parts * jobs)
            result.add(jobs, [each for each, _ in shares])
            count -= jobs
            used = [open_bins.popleft() for _ in shares]
            open_bins.extendleft(
                p for p in reversed(used) if p[0].parts(need) >= need.min_parts_per_node
            )
        return result

    @staticmethod
    def _offer(
        need: ResourceRequest, bins: Iterable[Bin], pools: Sequence[PoolHeadroom]
    ) -> Iterator[tuple[Bin, PoolHeadroom | None]]:
        least = need.min_parts_per_node
        yield from ((each, None) for each in bins if each.parts(need) >= least)
        for supply in pools:
            yield from ((supply.bin(), supply) for _ in range(supply.headroom))

    @staticmethod
    def _share_out(
        need: ResourceRequest,
        open_bins: deque[tuple[Bin, PoolHeadroom | None]],
        offered: Iterator[tuple[Bin, PoolHeadroom | None]],
    ) -> list[tuple[Bin, int]]:
        """Split one job's parts over the first open bins. Return [] unless the whole job fits."""
        shares: list[tuple[Bin, int]] = []
        left = need.parts
        while left:
            if len(shares) == len(open_bins):
                if (another := next(offered, None)) is None:
                    return []
                open_bins.append(another)
            each = open_bins[len(shares)][0]
            for_later_nodes = max(0, need.min_nodes - len(shares) - 1)
            shares.append((each, min(each.parts(need), left - for_later_nodes)))
            left -= shares[-1][1]
        return shares

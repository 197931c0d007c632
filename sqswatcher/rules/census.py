"""Brings the books up to date with what the world shows. It chooses nothing."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from nodecore.settings import ClusterSettings, Settings
from schedulers.values import Host
from sqswatcher.rules import mass_failure, notices
from sqswatcher.rules.matching import Directory, candidates, matches, short_name
from sqswatcher.rules.node import (
    LIVE,
    STRANGERS,
    Activity,
    Ending,
    Node,
    Reason,
    Reboot,
    State,
    Tone,
)
from sqswatcher.rules.world import Books, Report, World

# How late a pass may be before we count ourselves as not having watched.
LATE_PASS_SECONDS = 10
# Reading the cluster counts as watching it, unless it takes longer than any time limit explains.
LONGEST_READ_SECONDS = 600


def longest_gap(cluster: ClusterSettings) -> float:
    """The longest time between two passes that still counts as watched."""
    return 2 * cluster.reconcile_interval + LATE_PASS_SECONDS


class Census:
    def __init__(self, world: World, books: Books, settings: Settings) -> None:
        self._world = world
        self._books = books
        self._settings = settings
        self._cluster = settings.cluster
        self._nodes = dict(books.nodes)
        self._next_id = books.next_id
        self.ambiguous: dict[int, list[str]] = {}
        """Nodes that could be any of several hosts."""
        self.faults: dict[int, Exception] = {}
        """Nodes whose records a bug has kept us from bringing up to date."""

    def take(self) -> Books:
        self._update(LIVE, self._check_alive)
        self._enrol_members()
        self._match_hosts()
        self._update(LIVE | {State.REAPING}, self._read_host)
        self._update(LIVE, self._read_messages)
        self._time_silences()
        self._list_strangers()
        return replace(
            self._books,
            nodes=self._nodes,
            next_id=self._next_id,
            observed_at=self._world.now,
            blind_seconds=self.blind_seconds,
            timers={key: since + self.blind_seconds for key, since in self._books.timers.items()},
        )

    @cached_property
    def directory(self) -> Directory:
        """Instances that hold a name and address, stopped ones included."""
        instances = self._world.cloud.instances.values()
        over = self._books.terminated
        return Directory(i for i in instances if i.state != "terminated" and i.id not in over)

    def off_limits(self, host: str | None, address: str | None) -> str | None:
        if address in self._world.head or (host and short_name(host) in self._world.head):
            return "it is the head node"
        if host and matches(host, self._cluster.static_hosts):
            return "it is in static_hosts"
        if host and short_name(host) in self._books.static_hosts:
            return "it was added as a static host"
        return None

    def _in(self, states: frozenset[State]) -> list[Node]:
        return [node for node in self._nodes.values() if node.state in states]

    def _update(self, states: frozenset[State], read: Callable[[Node], Node]) -> None:
        for node in self._in(states):
            try:
                self._nodes[node.id] = read(node)
            except Exception as error:
                self.faults[node.id] = error

    def _in_standby(self, node: Node) -> bool:
        member = self._world.cloud.members.get(node.instance_id or "")
        return member is not None and member.standby

    def _new(self, state: State, reason: Reason) -> Node:
        self._next_id += 1
        return Node(self._next_id - 1, state, self._world.now, reason)

    def _check_alive(self, node: Node) -> Node:
        cloud, now = self._world.cloud, self._world.now
        instance = cloud.instances.get(node.instance_id or "")
        launched_at = node.launched_at or 0
        if instance is None:
            heirs = [i for i in self.directory.resembling(None, node.address) if not i.dead]
            if heirs and heirs[0].launched_at > launched_at:
                reason = Reason("instance_replaced", f"{heirs[0].id} now has its address")
                return node.found_dead(Ending.REPLACED, reason, now)
        elif instance.dead:
            reason = Reason(f"instance_{instance.state}", f"EC2 says it is {instance.state}")
            return node.found_dead(Ending(instance.state), reason, now)
        elif instance.launched_at > launched_at:
            reason = Reason("instance_restarted", "it was stopped and started again")
            return node.found_dead(Ending.REPLACED, reason, now)
        member = cloud.members.get(node.instance_id or "")
        if instance and member:
            address = instance.address or node.address
            if (node.last_seen, node.address, node.pool) == (None, address, member.pool):
                return node
            return replace(node, last_seen=None, address=address, pool=member.pool)
        # For an instance that EC2 still lists, one stale read of its group proves nothing.
        seen = now if instance else self._books.observed_at or now
        return replace(node, last_seen=node.last_seen or seen)

    def _enrol_members(self) -> None:
        known = {node.instance_id for node in self._in(LIVE)} | self._books.terminated.keys()
        known |= {n.instance_id for n in self._nodes.values() if n.ending is Ending.TERMINATED}
        for instance_id, member in self._world.cloud.members.items():
            instance = self._world.cloud.instances.get(instance_id)
            if instance_id in known or not instance or instance.dead or instance.dying:
                continue
            if member.warm or self.off_limits(instance.name, instance.address):
                continue
            node = self._new(State.BOOTING, Reason("launched", f"it is in pool {member.pool}"))
            self._nodes[node.id] = replace(
                node,
                instance_id=instance_id,
                pool=member.pool,
                address=instance.address,
                launched_at=instance.launched_at,
            )

    def _match_hosts(self) -> None:
        hosts = self._world.scheduler.hosts
        live = self._in(LIVE)
        seeking = [node for node in live if node.host not in hosts and node.last_seen is None]
        if not seeking:
            return
        unclaimed = hosts.keys() - {node.host for node in live}
        found = candidates(unclaimed, self._world.addresses, self.directory)
        inherited = {node.host for node in self._nodes.values() if node.state is State.REAPING}
        for node in seeking:
            names = found.get(node.instance_id or "", [])
            if len(names) > 1:
                self.ambiguous[node.id] = sorted(set(names))
            elif names and names[0] in inherited:
                self._nodes[node.id] = replace(node, host=names[0], joined=False)
            elif names:
                self._nodes[node.id] = self._adopt(replace(node, host=names[0]))

    def _adopt(self, node: Node) -> Node:
        host = self._world.scheduler.hosts[node.label]
        if node.state is not State.BOOTING or not (host.attached or host.foreign_fence(())):
            return node
        reason = Reason("adopted", "the scheduler already has it")
        return replace(node.moved(State.ACTIVE, reason, self._world.now), joined=True)

    def _read_host(self, node: Node) -> Node:
        now = self._world.now
        host = self._world.scheduler.hosts.get(node.host or "")
        if node.hold and node.hold.until is not None and now >= node.hold.until:
            node = replace(node, hold=None, reason=Reason("hold_expired", "its hold has run out"))
        if node.state is State.BOOTING and self._in_standby(node):
            node = replace(node, since=now)
        elif node.state is State.BOOTING and self.blind_seconds:
            node = replace(node, since=min(now, node.since + self.blind_seconds))
        if host is None or host.problem:
            return replace(node, idle_since=None)
        heard = host.attached and (host.reachable or host.jobs)
        if node.state is State.BOOTING and node.joined and heard:
            node = node.moved(State.ACTIVE, Reason("joined", "the scheduler hears from it"), now)
        idle_since = None
        if node.state is State.ACTIVE and host.empty and not self._in_standby(node):
            idle_since = now if node.idle_since is None or self.blind_seconds else node.idle_since
        fence, admin_fence = self._fences(node, host)
        if (idle_since, fence, admin_fence) == (node.idle_since, node.fence, node.admin_fence):
            return node
        return replace(node, idle_since=idle_since, fence=fence, admin_fence=admin_fence)

    def _fences(self, node: Node, host: Host) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The closed gates that are ours to open, and those that are an administrator's."""
        ours, theirs = host.our_fence(node.fence), host.foreign_fence(node.fence)
        if node.placement is not None:
            # A detached host may have no gates, but will again if it is restored.
            return node.fence, tuple(sorted({*node.admin_fence, *theirs}))
        instance = self._world.cloud.instances.get(node.instance_id or "")
        ended = node.state is State.REAPING and node.ending is not Ending.PRESUMED
        if ended and (instance is None or instance.state == "terminated"):
            # A fence on the dead instance dies with it. One set since may be meant for its heir.
            theirs &= frozenset(node.admin_fence)
            ours |= theirs
        return tuple(sorted(ours)), tuple(sorted(theirs))

    def _read_messages(self, node: Node) -> Node:
        heeded = notices.heed(node, self._world, self._books, self._settings)
        return self._read_activity(self._read_boot(heeded))

    def _read_boot(self, node: Node) -> Node:
        report = self._books.reports.get(node.instance_id or "")
        host, now = self._world.scheduler.hosts.get(node.host or ""), self._world.now
        if node.reboot and host and (host.problem or not all(j.delivered for j in host.jobs)):
            node = replace(node, reboot=replace(node.reboot, settled_at=now))
        if report is None or report.boot_id == node.boot_id:
            return node
        # Many images reboot as they set up. But a node can get jobs before a pass sees it join.
        setting_up = node.state is State.BOOTING and not (host and (host.jobs or host.problem))
        if setting_up or not (node.boot_id or self._lost_jobs(node, report)):
            return replace(node, boot_id=report.boot_id)
        reason = Reason("rebooted", "its watcher says that it has rebooted")
        reboot = None if report.booted_at is None else Reboot(report.booted_at, now)
        return replace(node, boot_id=report.boot_id, reboot=reboot, reason=reason)

    def _lost_jobs(self, node: Node, report: Report) -> bool:
        """Whether a watcher's first word shows a reboot that we missed, and jobs from before it."""
        host = self._world.scheduler.hosts.get(node.host or "")
        if not host or not report.booted_at or (report.jobs and not report.former_boots):
            return False
        starts = (job.started_at for job in host.jobs if job.started_at)
        # Start times are rounded down to whole seconds.
        return any((node.launched_at or 0) < at < report.booted_at - 1 for at in starts)

    def _read_activity(self, node: Node) -> Node:
        host = self._world.scheduler.hosts.get(node.host or "")
        report = self._books.reports.get(node.instance_id or "")
        if node.state is not State.ACTIVE:
            activity = Activity.BOOTING if node.state is State.BOOTING else Activity.DRAINING
        elif host is None or host.problem or not host.reachable:
            activity = Activity.UNOBSERVED
        elif host.jobs:
            activity = Activity.BUSY
        else:
            wanted = node.hold or node.admin_fence or host.reservations
            held = wanted or (report and (report.logins or report.hold))
            activity = Activity.HELD if held else Activity.IDLE
        return node if activity is node.activity else replace(node, activity=activity)

    def _time_silences(self) -> None:
        hosts = self._world.scheduler.hosts
        fleet = [
            node
            for node in self._in(LIVE - {State.BOOTING})
            if node.joined and node.host in hosts
            if not self._ending(node) and not self._in_standby(node)
        ]
        silences = mass_failure.silences(
            fleet, self._world, self._cluster.dead_after, restart=bool(self.blind_seconds)
        )
        for node in self._in(LIVE):
            silence, host = silences.get(node.id), hosts.get(node.host or "")
            if node.termination and host and not host.reachable and self._ending(node):
                silence = node.silence  # the evidence is needed again if a hook holds the instance
            if silence != node.silence:
                self._nodes[node.id] = replace(node, silence=silence)

    def _ending(self, node: Node) -> bool:
        instance = self._world.cloud.instances.get(node.instance_id or "")
        return (
            not instance or instance.dying or bool(node.termination and node.termination.accepted)
        )

    @cached_property
    def blind_seconds(self) -> float:
        """How long nobody watched. Such time is not counted as idle, silent, booting or overdue."""
        began = max(self._world.cloud_read_at, self._world.now - LONGEST_READ_SECONDS)
        gap = began - (self._books.observed_at or began)
        return gap if gap > longest_gap(self._cluster) else 0

    def _list_strangers(self) -> None:
        claimed = {node.host for node in self._in(LIVE | {State.REAPING})}
        listed = {node.host: self._nodes.pop(node.id) for node in self._in(STRANGERS)}
        present = {name for name, host in self._world.scheduler.hosts.items() if not host.vacant}
        for name in sorted(present - claimed):
            state, reason, instance_id = self._classify(name)
            node = listed.get(name) or self._new(state, reason)
            if state is not node.state or state is State.UNMANAGED:
                node = node.moved(state, reason, self._world.now)
            self._nodes[node.id] = replace(
                node,
                host=name,
                address=self._world.addresses.get(name),
                instance_id=instance_id,
            )

    def _classify(self, name: str) -> tuple[State, Reason, str | None]:
        """What a host is, given that it is no live node of ours."""
        host, address = self._world.scheduler.hosts[name], self._world.addresses.get(name)
        holders = self.directory.resembling(name, address)
        if why := self.off_limits(name, address):
            return State.UNMANAGED, Reason("static", why, Tone.ROUTINE), None
        former = self._former_members.being(name, address)
        if former and all(holder in former for holder in holders):
            text = f"it was {former[0].id}, which EC2 says is {former[0].state}"
            return State.SUSPECT, Reason("former_member", text), former[0].id
        if holders:
            text = f"{holders[0].id} ({holders[0].state}) has this name, and is not a node of ours"
            return State.UNMANAGED, Reason("not_ours", text, Tone.ROUTINE), None
        instance_id = None if self._world.cloud.unlisted else self._lately_purged.get(name)
        if instance_id and (host.attached or not host.foreign_fence(())):
            # A master that crashes may forget that it was told to delete the host.
            return State.SUSPECT, Reason("former_member", f"it was {instance_id}"), instance_id
        if host.reachable or host.problem or name in self._world.unresolved:
            reason = Reason("not_ours", "it is no instance of ours", Tone.ROUTINE)
            return State.UNMANAGED, reason, None
        text = "the scheduler cannot reach it, and no instance has its name"
        return State.SUSPECT, Reason("suspect", text), None

    @cached_property
    def _lately_purged(self) -> dict[str | None, str]:
        return {host: instance_id for instance_id, host in self._books.terminated.items()}

    @cached_property
    def _former_members(self) -> Directory:
        """Our groups' dead instances, which EC2 can vouch for even if we never saw them."""
        cloud = self._world.cloud
        return Directory(
            instance
            for instance in cloud.instances.values()
            if (instance.state == "stopped" and instance.id in cloud.members)
            or (instance.state == "terminated" and instance.pool is not None)
        )

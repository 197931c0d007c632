"""The settings file that the head and the nodes share."""

import difflib
import ipaddress
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from nodecore.durations import parse_duration
from nodecore.errors import SettingsError
from nodecore.inifile import read_ini


def nearest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the closest valid choice, or all of them."""
    choices = sorted(choices)
    close = difflib.get_close_matches(word, choices, n=1, cutoff=0.5)
    return f"did you mean '{close[0]}'?" if close else f"choose from: {', '.join(choices)}"


def _one_of(*choices: str) -> BeforeValidator:
    def check(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(nearest(text.lower(), choices))
        return text.lower()

    return BeforeValidator(check)


def _like(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"expected {expected}")
        return text

    return AfterValidator(check)


def _split(text: str) -> list[str]:
    return [word.strip("\"'") for word in re.findall(r"[^\s,]+", text)]


def _slots(text: str) -> str | int:
    if text.isdecimal() and int(text) > 0:
        return int(text)
    if text.lower() in ("vcpus", "cores"):
        return text.lower()
    raise ValueError(nearest(text.lower(), ["vcpus", "cores", "a number above 0"]))


def _yes_or_no(text: str) -> bool:
    if text.lower() in ("yes", "true", "on", "1"):
        return True
    if text.lower() in ("no", "false", "off", "0"):
        return False
    raise ValueError(nearest(text.lower(), ["yes", "no"]))


def _duration_or_never(text: str) -> float | None:
    return None if text.lower() == "never" else parse_duration(text)


def _address(text: str) -> str:
    return str(ipaddress.ip_address(text))


def _absolute(path: Path) -> Path:
    if not path.is_absolute():
        raise ValueError("expected a path that starts with /")
    return path


Seconds = Annotated[float, BeforeValidator(parse_duration)]
SecondsOrNever = Annotated[float | None, BeforeValidator(_duration_or_never)]
Switch = Annotated[bool, BeforeValidator(_yes_or_no)]
AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
Name = Annotated[str, _like(r"\w[\w.-]*", "letters, digits, '.', '_' and '-'")]
Names = Annotated[tuple[Name, ...], BeforeValidator(_split)]
Glob = Annotated[str, _like(r"[\w.*?!\[\]-]+", "host names or patterns such as ip-*")]
Globs = Annotated[tuple[Glob, ...], BeforeValidator(_split)]
Policy = Annotated[Literal["drain", "ignore"], _one_of("drain", "ignore")]
Topic = Annotated[str, _like(r"arn:[\w-]+:sns:[\w-]+:\d+:[\w-]+", "a standard SNS topic's ARN")]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ClusterSettings(_Section):
    name: Name
    region: Annotated[str, _like(r"[a-z]+(-[a-z]+)+-\d+", "a region such as us-west-2")]
    scheduler: Annotated[str, _one_of("sge", "slurm")]
    queue: Annotated[
        str, _like(r"[\w-]+|https?://\S+/[\w-]+", "a standard SQS queue's name or URL")
    ]
    ledger: AbsolutePath = Path("/var/lib/nodectl/ledger.db")
    managed_hosts: Globs = ()
    static_hosts: Globs = ()
    reconcile_interval: Seconds = 10
    dead_after: Seconds = 600
    scheduler_timeout: Seconds = 30
    fast_requeue: Switch = True
    scheduler_bin: AbsolutePath | None = None
    sge_root: AbsolutePath | None = None
    sge_cell: Name | None = None
    slurm_conf: AbsolutePath | None = None
    trusted_senders: Names = ()
    alert_topic: Topic | None = None
    alert_after: SecondsOrNever = 3600
    stuck_after: Seconds = 6 * 3600
    keep_history: Seconds = 400 * 86400
    log_format: Annotated[str, _one_of("text", "json")] = "text"
    metrics_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    metrics_address: Annotated[str, AfterValidator(_address)] = "127.0.0.1"
    pending_grace: Seconds = 120
    ssh_user: Name | None = None
    ssh_key: AbsolutePath | None = None
    ssh_passphrase_file: AbsolutePath | None = None
    ssh_config: AbsolutePath | None = None


class PoolSettings(_Section):
    group: str
    idle_time: SecondsOrNever = 600
    boot_timeout: Seconds = 900
    slots: Annotated[Literal["vcpus", "cores"] | int, BeforeValidator(_slots)] = "vcpus"
    scale_up: Switch = True
    hostgroup: Annotated[str, _like(r"@\w[\w.-]*", "a host group such as @allhosts")] = "@allhosts"
    queues: Names = ("all.q",)
    submit_host: Switch = False
    partitions: Names = ()
    price: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    features: Names = ()
    gather_limit: Seconds = 1800
    launch_backoff: Seconds = 120
    breaker_failures: Annotated[int, Field(ge=1)] = 3
    breaker_retry: Seconds = 1800
    join_command: str = ""
    join_timeout: Seconds = 300
    spot_margin: Seconds = 30
    on_rebalance: Policy = "drain"
    on_maintenance: Policy = "drain"
    lifecycle_hook: str | None = None
    hook_limit: Seconds = 24 * 3600
    before_terminate: str = ""
    before_terminate_timeout: Seconds = 120
    before_terminate_failure: Annotated[
        Literal["terminate", "keep"], _one_of("terminate", "keep")
    ] = "terminate"


class NodeSettings(_Section):
    heartbeat: Seconds = 60
    start_command: str = ""
    hold_file: AbsolutePath = Path("/run/nodectl/hold")


@dataclass(frozen=True)
class Settings:
    path: Path
    cluster: ClusterSettings
    pools: Mapping[str, PoolSettings]
    node: NodeSettings

    @cached_property
    def uses_ssh(self) -> bool:
        """The head connects to no node's sshd unless the settings show that it is expected to."""
        cluster = self.cluster
        commands = [pool.join_command or pool.before_terminate for pool in self.pools.values()]
        return any([cluster.ssh_user, cluster.ssh_key, cluster.ssh_config, *commands])


def load_settings(path: Path, *, head: bool) -> Settings:
    """Read and check the file. Only the `head` needs a pool."""
    shell_keys = {"start_command", "join_command", "before_terminate"}
    return check_settings(path, read_ini(path, shell_keys), head=head)


def check_settings(path: Path, sections: Mapping[str, dict[str, str]], *, head: bool) -> Settings:
    pools = {}
    for section, values in sections.items():
        kind, _, name = section.partition(":")
        if kind == "pool" and name:
            pools[name] = _build(PoolSettings, values, f"{path}: [{section}]")
        elif section not in ("cluster", "node"):
            hint = nearest(section, ["cluster", "node", f"pool:{name or 'NAME'}"])
            raise SettingsError(f"{path}: unknown section [{section}]; {hint}")
    cluster = _build(ClusterSettings, sections.get("cluster", {}), f"{path}: [cluster]")
    node = _build(NodeSettings, sections.get("node", {}), f"{path}: [node]")
    if head and not pools:
        raise SettingsError(f"{path}: the head needs a [pool:NAME] section with a group")
    groups = [pool.group for pool in pools.values()]
    for group in groups:
        if groups.count(group) > 1:
            raise SettingsError(f"{path}: two pools have group = {group}; give each its own")
    return Settings(path, cluster, pools, node)


SectionT = TypeVar("SectionT", bound=_Section)


def _build(model: type[SectionT], values: dict[str, str], where: str) -> SectionT:
    for key in values:
        if key not in model.model_fields:
            raise SettingsError(f"{where} unknown key '{key}'; {_suggest_key(key, model)}")
    try:
        # An empty value means the default.
        return model.model_validate({key: value for key, value in values.items() if value})
    except ValidationError as error:
        raise SettingsError(f"{where} {_explain(error.errors()[0], values)}") from None


def _suggest_key(key: str, model: type[_Section]) -> str:
    homes: dict[str, type[_Section]] = {
        "cluster": ClusterSettings,
        "pool:NAME": PoolSettings,
        "node": NodeSettings,
    }
    for section, other in homes.items():
        if key in other.model_fields:
            return f"it belongs in [{section}]"
    return nearest(key, model.model_fields)


def _explain(detail: Mapping[str, Any], values: dict[str, str]) -> str:
    key = detail["loc"][0]
    if detail["type"] == "missing":
        return f"{key} is required"
    return f"{key} = {values[key]!r}: {detail['msg'].removeprefix('Value error, ')}"

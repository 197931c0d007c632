"""Checks that a Slurm cluster is configured as nodectl needs."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from schedulers.checks import DiscoveredConfig, Finding, Timers
from schedulers.runner import CommandRunner
from schedulers.slurm.discovery import Installation, look_up
from schedulers.slurm.options import PoolOptions


def describe(found: Installation) -> DiscoveredConfig:
    conf = found.environment.get("SLURM_CONF")
    settings = {"scheduler_bin": str(found.programs)} | ({"slurm_conf": conf} if conf else {})
    places = [found.programs.parent / "sbin", found.programs, Path("/usr/sbin")]
    slurmd = next((place / "slurmd" for place in places if (place / "slurmd").exists()), "slurmd")
    words = [*(["env", f"SLURM_CONF={conf}"] if conf else []), str(slurmd)]
    # Without MaxNodeCount, Slurm allows only the nodes in slurm.conf, and no dynamic nodes.
    dynamic = not conf or look_up(Path(conf), "MaxNodeCount")
    master = conf and look_up(Path(conf), "(?:SlurmctldHost|ControlMachine)")
    master = master and master.removesuffix(")").rpartition("(")[2]
    command = shlex.join([*words, *(["-Z"] if dynamic else [])])
    return DiscoveredConfig(settings, command, f"{command} -D", master)


def diagnose(
    commands: CommandRunner, pools: Mapping[str, PoolOptions], timers: Timers
) -> Iterator[Finding]:
    config = dict(re.findall(r"(?m)^(\w+)\s+= (.*)$", commands.read("scontrol", "show", "config")))
    if os.geteuid() and not config.get("SlurmUser", "").endswith(f"({os.geteuid()})"):
        text = "this user is neither root nor SlurmUser, and so cannot change nodes"
        yield Finding("scheduler_rights", text, "run nodectl as root or as SlurmUser")
    listed = commands.read("scontrol", "-a", "-o", "show", "partition")
    partitions = re.findall(r"(?m)^PartitionName=(\S+)", listed)
    for pool, options in pools.items():
        for name in sorted(set(options.partitions) - set(partitions)):
            fix = f"correct partitions in [pool:{pool}]"
            yield Finding("scheduler_layout", f"there is no partition {name}", fix)
    if "NodeName=" not in commands.run("scontrol", "-a", "--future", "-o", "show", "node").stdout:
        text = "Slurm has no nodes, so sbatch may reject every job, and no node would be launched"
        fix = "add placeholders to slurm.conf: NodeName=placeholder[1-MAXSIZE] CPUs=N State=FUTURE"
        yield Finding("no_placeholder", text, fix, fatal=False)
    if config.get("SuspendProgram", "(null)") != "(null)":
        text = "Slurm's power saving is on, so both Slurm and nodectl would stop and start nodes"
        fix = "remove SuspendProgram and ResumeProgram from slurm.conf"
        yield Finding("power_saving", text, fix)
    if config.get("JobRequeue") == "0":
        text = "jobs are not requeueable by default, so they are lost with their node"
        fix = "if they can safely start again, set JobRequeue=1 in slurm.conf"
        yield Finding("not_rerunnable", text, fix, fatal=False)
    timeout = _number(config.get("SlurmdTimeout", ""))
    minimum = round(2 * timers.dead_after + 300)
    if 0 < timeout < minimum:
        text = (
            f"after SlurmdTimeout, {timeout} s, Slurm requeues an unreachable node's jobs before"
            " nodectl has confirmed that they are dead, so they can run twice"
        )
        fix = f"set SlurmdTimeout={minimum} in slurm.conf, or shorten dead_after"
        yield Finding("scheduler_requeues_first", text, fix, fatal=False)
    interval = _number(config.get("SchedulerParameters", "").partition("sched_interval=")[2]) or 60
    if timers.pending_grace < 2 * interval:
        text = f"pending_grace is less than twice Slurm's sched_interval of {interval} s"
        yield Finding("scheduler_interval", text, "raise pending_grace", fatal=False)


def _number(text: str) -> int:
    found = re.match(r"\d+", text)
    return int(found[0]) if found else 0

"""`nodectl doctor`."""

from collections.abc import Callable, Iterator
from pathlib import Path

from nodecore.errors import NodectlError
from nodecore.settings import load_settings
from nodectl.doctor.head import head_checks
from nodectl.doctor.node import looks_like_a_node, node_checks
from nodectl.output import Output
from schedulers.checks import Finding
from schedulers.model import SchedulerError
from sqswatcher.reconcile.adapters import Adapters


def doctor(config: Path, role: str | None, *, as_json: bool) -> None:
    role = role or ("node" if looks_like_a_node(load_settings(config, head=False)) else "head")
    adapters = Adapters(load_settings(config, head=role == "head"))
    out = Output(adapters.settings.cluster.name, as_json=as_json)
    out.headline(f"checking this machine as {'the head' if role == 'head' else 'a node'}")
    checks, findings = (head_checks if role == "head" else node_checks)(adapters), []
    for topic, (check, fix) in checks.items():
        found = list(_attempt(topic, check, fix))
        findings += [(topic, finding) for finding in found]
        if not found:
            out.line(f"{topic}: ok")
        for finding in found:
            out.line(f"{topic}: {_level(finding)}: {finding.text}")
            out.verbatim(f"Fix: {finding.fix}", indent=2)
    rows = [
        {"topic": topic, "level": _level(f), "reason_code": f.code, "reason": f.text, "fix": f.fix}
        for topic, f in findings
    ]
    out.data({"role": role, "topics": list(checks), "findings": rows})
    if failed := dict.fromkeys(topic for topic, finding in findings if finding.fatal):
        raise NodectlError(f"something must be fixed in: {', '.join(failed)}")


def _attempt(topic: str, check: Callable[[], Iterator[Finding]], fix: str) -> Iterator[Finding]:
    """A check that cannot be made is a finding, and holds up no other."""
    try:
        yield from check()
    except (NodectlError, SchedulerError, OSError) as error:
        yield Finding(f"{topic}_failed", str(error), fix)


def _level(finding: Finding) -> str:
    return "error" if finding.fatal else "warning"

"""`nodectl doctor`."""

from pathlib import Path

from nodecore.errors import NodectlError
from nodecore.settings import load_settings
from nodectl.local_checks import cron_checks, looks_like_a_node, node_checks
from nodectl.output import Output
from schedulers.checks import Finding
from sqswatcher.api.checks.head import head_checks


def doctor(config: Path, role: str | None, *, as_json: bool) -> None:
    role = role or ("node" if looks_like_a_node(load_settings(config, head=False)) else "head")
    settings = load_settings(config, head=role == "head")
    out = Output(settings.cluster.name, as_json=as_json)
    out.headline(f"checking this machine as {'the head' if role == 'head' else 'a node'}")
    checks = head_checks(settings, cron_checks()) if role == "head" else node_checks(settings)
    findings = []
    for check in checks:
        topic, found = check.topic, list(check.run())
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
    out.data({"role": role, "topics": [check.topic for check in checks], "findings": rows})
    if failed := dict.fromkeys(topic for topic, finding in findings if finding.fatal):
        raise NodectlError(f"these checks found errors: {', '.join(failed)}")


def _level(finding: Finding) -> str:
    return "error" if finding.fatal else "warning"

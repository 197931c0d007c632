"""Reports what became of each host that `add` or `remove` was given."""

from collections.abc import Mapping

from nodecore.errors import NodectlError
from nodectl.session import Session


def conclude(session: Session, verb: str, errors: Mapping[str, str | None]) -> None:
    hosts = [{"host": name, "error": error} for name, error in errors.items()]
    failed = [name for name, error in errors.items() if error]
    session.out.data({"dry_run": session.dry_run, "hosts": hosts})
    session.out.headline(f"{verb} {len(errors) - len(failed)} of {len(errors)}")
    for name, error in errors.items():
        session.out.line(f"{name}: {error or verb}")
    if failed:
        more = f" (and {len(failed) - 1} more)" if failed[1:] else ""
        raise NodectlError(f"{failed[0]}: {errors[failed[0]]}{more}")

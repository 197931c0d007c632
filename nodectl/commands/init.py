"""`nodectl init`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from nodecore.errors import NodectlError, SettingsError
from nodecore.settings import check_settings
from nodectl.deploy import discovery, parallelcluster
from nodectl.deploy.files import generate, placements
from nodectl.deploy.site import Site
from nodectl.output import Output
from nodectl.templating import render
from sqswatcher.api.discovery import find_group

_SOURCE = re.compile(r"/[^\n]*|git\+\w+://\S+|https?://\S+\.whl(\?\S*)?")


def init(
    given: Mapping[str, str | None],
    groups: Sequence[str],
    converting: Sequence[Path],
    folder: Path,
    *,
    force: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    site, unknown = discovery.discover(_site(given, groups, converting))
    files, out = generate(site), Output(site.name, as_json=as_json)
    changed = {name: text for name, text in files.items() if _read(folder / name) != text}
    if not force and (taken := [name for name in changed if os.path.lexists(folder / name)]):
        raise NodectlError(
            f"{folder} has other {', '.join(taken)}; nothing was written. Give --force"
        )
    if not dry_run:
        _write(folder, changed)
    steps = render("steps.txt", site=site, placed=placements(site, "head")).strip().split("\n\n")
    out.data({"dry_run": dry_run, "files": [str(folder / name) for name in files], "steps": steps})
    out.headline(f"{'would write' if dry_run else 'wrote'} {len(files)} files to {folder}")
    if unknown:
        out.warn(f"Note: {unknown}")
    out.line("What remains, as root and in that folder:")
    for number, step in enumerate(steps, start=1):
        what, *commands = step.splitlines()
        out.line("")
        out.line(f"{number}. {what}")
        for command in commands:
            out.verbatim(command, indent=5)


def _site(
    given: Mapping[str, str | None], groups: Sequence[str], converting: Sequence[Path]
) -> Site:
    values = parallelcluster.convert(converting) | {k: v for k, v in given.items() if v}
    values.setdefault(
        "region", os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION", "")
    )
    for key in ("name", "region", "source"):
        if not values.get(key):
            raise SettingsError(f"give --{key}")
    values["scheduler"] = (values.get("scheduler") or discovery.installed_scheduler()).lower()
    values.setdefault("queue", f"{values['name'].replace('.', '-')}-nodectl")
    if not _SOURCE.fullmatch(values["source"]):
        raise SettingsError(
            "--source must be the absolute path of a wheel or a folder of wheels, a wheel's URL,"
            " or a git URL that begins git+. A bare name would be looked for on PyPI"
        )
    for key, form in [("queue", r"[\w-]{1,75}"), ("proxy", r"https?://[^\s'\"\\$]+")]:
        if key in values and not re.fullmatch(form, values[key], re.ASCII):
            raise SettingsError(f"{values[key]!r} cannot be used as the {key}")
    cluster = {k: v for k, v in values.items() if k in ("name", "region", "scheduler", "ssh_user")}
    check_settings(Path("init"), {"cluster": cluster | {"queue": values["queue"]}}, head=False)
    if converting and not groups:
        groups = [find_group(values["name"], values["region"])]
    return Site(**values, groups=_pools(groups), converted=bool(converting))  # type: ignore[arg-type]


def _pools(groups: Sequence[str]) -> dict[str, str]:
    """Each is GROUP or POOL=GROUP."""
    if not groups:
        raise SettingsError("give --group, once for each Auto Scaling group")
    pools: dict[str, str] = {}
    for text in groups:
        pool, _, group = text.rpartition("=")
        pool = (pool or (group if groups[1:] else "compute")).lower()
        if not all(re.fullmatch(r"\w[\w.@+/-]*", word, re.ASCII) for word in (pool, group)):
            raise SettingsError(f"--group {text!r}: expected GROUP or POOL=GROUP, with no spaces")
        if pool in pools or group in pools.values():
            raise SettingsError(f"--group {text} repeats a pool or a group")
        pools[pool] = group
    return pools


def _read(path: Path) -> str | None:
    try:
        return path.read_text()
    except (OSError, UnicodeError):
        return None


def _write(folder: Path, files: Mapping[str, str]) -> None:
    try:
        # The source's URL, or a proxy's, may hold a password.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
    except OSError as error:
        raise NodectlError(f"cannot write {error.filename}: {error.strerror}") from None

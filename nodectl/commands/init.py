"""`nodectl init`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from nodecore.errors import NodectlError, SettingsError
from nodecore.settings import check_settings
from nodectl.deploy import discovery, parallelcluster
from nodectl.deploy.files import generate, installed_files
from nodectl.deploy.site import Site
from nodectl.output import Output
from nodectl.templating import render
from sqswatcher.api.discovery import find_group

_SOURCE = re.compile(r"/[^\n]*|git\+\w+://\S+|https?://\S+\.whl(\?\S*)?")
_FORMATS = {
    "queue": (r"[\w-]{1,75}", "an SQS queue name of up to 75 letters, digits, - and _"),
    "proxy": (r"https?://[^\s'\"\\$]+", "an http(s) URL with no spaces, quotes, \\ or $"),
}


def init(
    given: Mapping[str, str | None],
    groups: Sequence[str],
    converted_files: Sequence[Path],
    folder: Path,
    *,
    force: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    site, warning = discovery.discover(_site(given, groups, converted_files))
    files, out = generate(site), Output(site.name, as_json=as_json)
    changed = {name: text for name, text in files.items() if _read(folder / name) != text}
    if not force and (existing := [name for name in changed if os.path.lexists(folder / name)]):
        raise NodectlError(
            f"these files in {folder} differ from what init would write: {', '.join(existing)}."
            " Nothing was written. Give --force to overwrite them, or another folder with --out"
        )
    if not dry_run:
        _write(folder, changed)
    instructions = render("steps.txt", site=site, installed=installed_files(site, "head"))
    steps = instructions.strip().split("\n\n")
    out.data({"dry_run": dry_run, "files": [str(folder / name) for name in files], "steps": steps})
    out.headline(f"{'would write' if dry_run else 'wrote'} {len(files)} files to {folder}")
    if warning:
        out.warn(f"Note: {warning}")
    out.line("Next steps. Run the commands as root, in that folder:")
    for number, step in enumerate(steps, start=1):
        description, *commands = step.splitlines()
        out.line("")
        out.line(f"{number}. {description}")
        for command in commands:
            out.verbatim(command, indent=5)


def _site(
    given: Mapping[str, str | None], groups: Sequence[str], converted_files: Sequence[Path]
) -> Site:
    values = parallelcluster.convert(converted_files) | {k: v for k, v in given.items() if v}
    values.setdefault(
        "region", os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION", "")
    )
    for key in ("name", "region", "source"):
        if not values.get(key):
            raise SettingsError(f"--{key} is required")
    values["scheduler"] = (values.get("scheduler") or discovery.installed_scheduler()).lower()
    values.setdefault("queue", f"{values['name'].replace('.', '-')}-nodectl")
    if not _SOURCE.fullmatch(values["source"]):
        raise SettingsError(
            "--source must be the absolute path of a wheel or a folder of wheels, a wheel's URL,"
            " or a git URL that starts with git+. A bare name is refused, because pip would look"
            " for it on PyPI"
        )
    for key, (pattern, expected) in _FORMATS.items():
        if key in values and not re.fullmatch(pattern, values[key], re.ASCII):
            raise SettingsError(f"{values[key]!r} cannot be used as the {key}; expected {expected}")
    cluster = {k: v for k, v in values.items() if k in ("name", "region", "scheduler", "ssh_user")}
    check_settings(Path("init"), {"cluster": cluster | {"queue": values["queue"]}}, head=False)
    if converted_files and not groups:
        groups = [find_group(values["name"], values["region"])]
    return Site(**values, groups=_pools(groups), converted=bool(converted_files))  # type: ignore[arg-type]


def _pools(groups: Sequence[str]) -> dict[str, str]:
    """Map each pool to its group, from --group values of the form GROUP or POOL=GROUP."""
    if not groups:
        raise SettingsError("give --group, once for each Auto Scaling group")
    pools: dict[str, str] = {}
    for text in groups:
        pool, _, group = text.rpartition("=")
        pool = (pool or (group if groups[1:] else "compute")).lower()
        if not all(re.fullmatch(r"\w[\w.@+/-]*", name, re.ASCII) for name in (pool, group)):
            raise SettingsError(f"--group {text!r}: expected GROUP or POOL=GROUP, with no spaces")
        if pool in pools or group in pools.values():
            raise SettingsError(f"--group {text} repeats a pool or a group; give each only once")
        pools[pool] = group
    return pools


def _read(path: Path) -> str | None:
    try:
        return path.read_text()
    except (OSError, UnicodeError):
        return None


def _write(folder: Path, files: Mapping[str, str]) -> None:
    try:
        # The folder is private because the source URL or the proxy URL may contain a password.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).write_text(text)
    except OSError as error:
        raise NodectlError(f"cannot write {error.filename}: {error.strerror}") from None

"""The `nodectl` program's arguments.

Each command imports its own module, since loading SQLAlchemy and boto3 takes longer than most
commands' work, and --help needs neither.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nodecore.durations import parse_duration
from nodecore.program import (
    collect_garbage_less_often,
    config_option,
    reporting_errors,
    version_option,
)

if TYPE_CHECKING:
    from nodectl.session import Session

Words = tuple[str, ...]


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with reporting_errors():
            return super().invoke(ctx)


def _duration(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _session(*, as_json: bool, dry_run: bool = True) -> "Session":
    from nodectl.session import Session

    return Session(click.get_current_context().obj, as_json=as_json, dry_run=dry_run)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only say what would be done.")
hosts_argument = click.argument("hosts", nargs=-1, required=True, metavar="HOST...")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@config_option
@version_option
@click.pass_context
def main(context: click.Context, config: Path) -> None:
    """Inspect and steer the nodes of a cluster on AWS.

    A HOST is a short name, a full name, an instance id, a range such as 'ip-10-0-1-[10-20]' or a
    pattern such as 'ip-10-0-*'.
    """
    collect_garbage_less_often()
    context.obj = config


@main.command()
@click.option("--all", "with_gone", is_flag=True, help="Include nodes that are gone.")
@json_option
def status(with_gone: bool, as_json: bool) -> None:
    """Show every host, as the scheduler, EC2 and the ledger see it."""
    from nodectl.commands import status

    status.show(_session(as_json=as_json), with_gone=with_gone)


@main.command()
@json_option
def jobs(as_json: bool) -> None:
    """List the jobs: those that run, those that only seem to, and why the others wait."""
    from nodectl.commands import jobs

    jobs.show(_session(as_json=as_json))


@main.command()
@click.argument("subject", metavar="HOST_OR_JOB")
@json_option
def why(subject: str, as_json: bool) -> None:
    """Explain a host's or a job's state, and what happens next."""
    from nodectl.commands import explain, jobs

    explainer = jobs.why if jobs.JOB_ID.fullmatch(subject) else explain.why
    explainer(_session(as_json=as_json), subject)


@main.command()
@click.argument("host", required=False)
@click.option(
    "--limit", type=click.IntRange(1, 10**9), metavar="N", help="Only the latest N events."
)
@click.option("--jobs", is_flag=True, help="List the jobs that were requeued or deleted instead.")
@json_option
def history(host: str | None, limit: int | None, jobs: bool, as_json: bool) -> None:
    """List what happened and why, also to nodes that are gone."""
    from nodectl.commands import history

    (history.jobs if jobs else history.events)(_session(as_json=as_json), host, limit)


@main.command("reap-dead")
@click.argument("hosts", nargs=-1, metavar="[HOST]...")
@click.option("--no-requeue", is_flag=True, help="Delete the jobs, even rerunnable ones.")
@click.option("--quiet", is_flag=True, help="For cron: print only changes, and obey `pause`.")
@dry_run_option
@json_option
def reap_dead(hosts: Words, no_requeue: bool, quiet: bool, dry_run: bool, as_json: bool) -> None:
    """Clear dead hosts and their jobs from the scheduler, now.

    Naming hosts limits it to them, and permits reaping those that nodectl never knew. It never
    makes a reachable host dead.
    """
    from nodectl.commands import reap

    session = _session(as_json=as_json, dry_run=dry_run)
    reap.reap_dead(session, hosts, requeue=not no_requeue, quiet=quiet)


@main.command()
@hosts_argument
@click.option("--terminate", is_flag=True, help="Terminate each instance once it is empty.")
@click.option("--force", is_flag=True, help="Requeue or delete the jobs at once.")
@click.option("--deadline", callback=_duration, metavar="D", help="Force it after D, such as 2h.")
@click.option("--wait", is_flag=True, help="Return only when it is done.")
@dry_run_option
@json_option
def drain(
    hosts: Words,
    terminate: bool,
    force: bool,
    deadline: float | None,
    wait: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Take nodes out of service, and let their jobs finish."""
    if force and deadline is not None:
        raise click.UsageError("give --force or --deadline, not both")
    from nodectl.commands import steer

    session = _session(as_json=as_json, dry_run=dry_run)
    steer.drain(session, hosts, terminate=terminate, within=0 if force else deadline, wait=wait)


@main.command()
@hosts_argument
@dry_run_option
@json_option
def undrain(hosts: Words, dry_run: bool, as_json: bool) -> None:
    """Return drained nodes to service."""
    from nodectl.commands import steer

    steer.undrain(_session(as_json=as_json, dry_run=dry_run), hosts)


@main.command()
@hosts_argument
@click.option("--for", "seconds", callback=_duration, metavar="D", help="Release them after D.")
@click.option("--reason", metavar="TEXT", help="Shown by `status` and `why`.")
@dry_run_option
@json_option
def hold(
    hosts: Words, seconds: float | None, reason: str | None, dry_run: bool, as_json: bool
) -> None:
    """Keep nodes from being retired."""
    from nodectl.commands import steer

    steer.hold(_session(as_json=as_json, dry_run=dry_run), hosts, seconds=seconds, why=reason)


@main.command()
@hosts_argument
@dry_run_option
@json_option
def release(hosts: Words, dry_run: bool, as_json: bool) -> None:
    """End a hold."""
    from nodectl.commands import steer

    steer.release(_session(as_json=as_json, dry_run=dry_run), hosts)


@main.command()
@hosts_argument
@click.option(
    "--pool", metavar="NAME", help="Join with this pool's settings, if there are several."
)
@click.option("--slots", type=click.IntRange(1, 10**6), metavar="N", help="Instead of asking each.")
@dry_run_option
@json_option
def add(hosts: Words, pool: str | None, slots: int | None, dry_run: bool, as_json: bool) -> None:
    """Add static hosts to the scheduler. They are never reaped or terminated."""
    from nodectl.commands import adding

    adding.add(_session(as_json=as_json, dry_run=dry_run), hosts, pool, slots)


@main.command()
@hosts_argument
@click.option("--wait", is_flag=True, help="Wait for their jobs to end.")
@dry_run_option
@json_option
def remove(hosts: Words, wait: bool, dry_run: bool, as_json: bool) -> None:
    """Fence static hosts, and take those that are empty out of the scheduler."""
    from nodectl.commands import removing

    removing.remove(_session(as_json=as_json, dry_run=dry_run), hosts, wait=wait)


@main.command()
@click.option("--reason", metavar="TEXT", help="Shown by `status`.")
@dry_run_option
@json_option
def pause(reason: str | None, dry_run: bool, as_json: bool) -> None:
    """Stop all unattended action, until `resume`."""
    from nodectl.commands import pausing

    pausing.pause(_session(as_json=as_json, dry_run=dry_run), reason)


@main.command()
@dry_run_option
@json_option
def resume(dry_run: bool, as_json: bool) -> None:
    """Let unattended action go on: end a pause, close breakers, and retry launches now."""
    from nodectl.commands import pausing

    pausing.resume(_session(as_json=as_json, dry_run=dry_run))


@main.command()
@click.argument("action", type=click.Choice(["list", "retry", "drop"]), default="list")
@click.argument("ids", nargs=-1, type=int, metavar="[ID]...")
@click.option("--all", "everything", is_flag=True, help="Retry or drop every one.")
@dry_run_option
@json_option
def messages(
    action: str, ids: tuple[int, ...], everything: bool, dry_run: bool, as_json: bool
) -> None:
    """List, retry or drop the messages that were set aside."""
    if action != "list" and bool(ids) == everything:
        raise click.UsageError(f"give the ids to {action}, or --all")
    from nodectl.commands import messages

    if action == "list":
        messages.show(_session(as_json=as_json), ids)
    else:
        change = messages.retry if action == "retry" else messages.drop
        change(_session(as_json=as_json, dry_run=dry_run), ids)

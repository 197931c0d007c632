"""The commands that change the cluster."""

import click

from nodectl.cli.options import (
    Words,
    complete_host,
    dry_run_option,
    duration,
    hosts_argument,
    json_option,
    session,
)

commands = click.Group()


@commands.command("reap-dead")
@click.argument("hosts", nargs=-1, metavar="[HOST]...", shell_complete=complete_host)
@click.option("--no-requeue", is_flag=True, help="Delete the jobs, even rerunnable ones.")
@click.option("--quiet", is_flag=True, help="For cron: print only changes, and obey `pause`.")
@dry_run_option
@json_option
def reap_dead(hosts: Words, no_requeue: bool, quiet: bool, dry_run: bool, as_json: bool) -> None:
    """Clear dead hosts and their jobs from the scheduler, now.

    Naming hosts limits it to them, and permits reaping those that nodectl never knew. It never
    makes a reachable host dead.
    """
    from nodectl.commands.reap_dead import reap_dead

    run = session(as_json=as_json, dry_run=dry_run)
    reap_dead(run, hosts, requeue=not no_requeue, quiet=quiet)


@commands.command()
@hosts_argument
@click.option("--terminate", is_flag=True, help="Terminate each instance once it is empty.")
@click.option("--force", is_flag=True, help="Requeue or delete the jobs at once.")
@click.option("--deadline", callback=duration, metavar="D", help="Force it after D, such as 2h.")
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
    from nodectl.commands.drain import drain

    run = session(as_json=as_json, dry_run=dry_run)
    drain(run, hosts, terminate=terminate, within=0 if force else deadline, wait=wait)


@commands.command()
@hosts_argument
@dry_run_option
@json_option
def undrain(hosts: Words, dry_run: bool, as_json: bool) -> None:
    """Return drained nodes to service."""
    from nodectl.commands.drain import undrain

    undrain(session(as_json=as_json, dry_run=dry_run), hosts)


@commands.command()
@hosts_argument
@click.option("--for", "seconds", callback=duration, metavar="D", help="Release them after D.")
@click.option("--reason", metavar="TEXT", help="Shown by `status` and `why`.")
@dry_run_option
@json_option
def hold(
    hosts: Words, seconds: float | None, reason: str | None, dry_run: bool, as_json: bool
) -> None:
    """Keep nodes from being retired."""
    from nodectl.commands.hold import hold

    hold(session(as_json=as_json, dry_run=dry_run), hosts, seconds=seconds, why=reason)


@commands.command()
@hosts_argument
@dry_run_option
@json_option
def release(hosts: Words, dry_run: bool, as_json: bool) -> None:
    """End a hold."""
    from nodectl.commands.hold import release

    release(session(as_json=as_json, dry_run=dry_run), hosts)


@commands.command()
@hosts_argument
@click.option(
    "--pool", metavar="NAME", help="Join with this pool's settings, if there are several."
)
@click.option("--slots", type=click.IntRange(1, 10**6), metavar="N", help="Instead of asking each.")
@dry_run_option
@json_option
def add(hosts: Words, pool: str | None, slots: int | None, dry_run: bool, as_json: bool) -> None:
    """Add static hosts to the scheduler. They are never reaped or terminated."""
    from nodectl.commands import static_hosts

    static_hosts.add(session(as_json=as_json, dry_run=dry_run), hosts, pool, slots)


@commands.command()
@hosts_argument
@click.option("--wait", is_flag=True, help="Wait for their jobs to end.")
@dry_run_option
@json_option
def remove(hosts: Words, wait: bool, dry_run: bool, as_json: bool) -> None:
    """Fence static hosts, and take those that are empty out of the scheduler."""
    from nodectl.commands import static_hosts

    static_hosts.remove(session(as_json=as_json, dry_run=dry_run), hosts, wait=wait)


@commands.command()
@click.option("--reason", metavar="TEXT", help="Shown by `status`.")
@dry_run_option
@json_option
def pause(reason: str | None, dry_run: bool, as_json: bool) -> None:
    """Stop all unattended action, until `resume`."""
    from nodectl.commands.pause import pause

    pause(session(as_json=as_json, dry_run=dry_run), reason)


@commands.command()
@dry_run_option
@json_option
def resume(dry_run: bool, as_json: bool) -> None:
    """Let unattended action go on: end a pause, close breakers, and retry launches now."""
    from nodectl.commands.pause import resume

    resume(session(as_json=as_json, dry_run=dry_run))


@commands.command()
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
        messages.show(session(as_json=as_json), ids)
    else:
        change = messages.retry if action == "retry" else messages.drop
        change(session(as_json=as_json, dry_run=dry_run), ids)

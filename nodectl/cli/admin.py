"""The commands that set nodectl up, and look after it."""

from pathlib import Path

import click
from click.shell_completion import get_completion_class

from nodectl.cli.options import Words, dry_run_option, json_option, session

commands = click.Group()

_PATH = click.Path(path_type=Path, readable=False)


@commands.command()
@click.option("--name", help="The cluster's name.")
@click.option("--region", help="Default: $AWS_REGION.")
@click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="[POOL=]GROUP",
    help="Once for each Auto Scaling group.",
)
@click.option(
    "--source", help="What the machines install: a wheel, a folder of wheels or a git+ URL."
)
@click.option(
    "--scheduler",
    metavar="NAME",
    help="As in the settings, such as slurm. Default: the one installed here.",
)
@click.option("--queue", help="The SQS queue to create. Default: NAME-nodectl.")
@click.option(
    "--from",
    "first",
    type=_PATH,
    multiple=True,
    metavar="FILE...",
    help="ParallelCluster 2's sqswatcher.cfg, nodewatcher.cfg or jobwatcher.cfg.",
)
@click.argument("more", nargs=-1, type=_PATH, metavar="")
@click.option(
    "--out", type=_PATH, default="nodectl-setup", show_default=True, help="The folder to write to."
)
@click.option("--force", is_flag=True, help="Replace files that differ.")
@dry_run_option
@json_option
def init(
    groups: Words,
    first: tuple[Path, ...],
    more: tuple[Path, ...],
    out: Path,
    force: bool,
    dry_run: bool,
    as_json: bool,
    **given: str | None,
) -> None:
    """Write the settings, user data, units and CloudFormation template for a cluster."""
    if more and not first:
        raise click.UsageError(f"unexpected argument {more[0]}; did you mean --from?")
    from nodectl.commands import init

    init.init(given, groups, [*first, *more], out, force=force, dry_run=dry_run, as_json=as_json)


@commands.command()
@click.option(
    "--head", is_flag=True, help="Check this machine as the head, whatever it looks like."
)
@click.option("--node", is_flag=True, help="Check it as a compute node.")
@json_option
@click.pass_obj
def doctor(config: Path, head: bool, node: bool, as_json: bool) -> None:
    """Check the set-up, and say how to fix what is amiss."""
    if head and node:
        raise click.UsageError("give --head or --node, not both")
    from nodectl.commands import doctor

    doctor.doctor(config, "head" if head else "node" if node else None, as_json=as_json)


@commands.group()
def ledger() -> None:
    """Look after the ledger."""


@ledger.command()
@click.argument("file", type=_PATH)
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@dry_run_option
@json_option
def backup(file: Path, force: bool, dry_run: bool, as_json: bool) -> None:
    """Make a checked copy of the ledger. The daemon may go on running."""
    from nodectl.commands.ledger import backup

    backup(session(as_json=as_json), file, force=force, dry_run=dry_run)


@commands.command()
@click.argument("shell", type=click.Choice(["bash", "fish", "zsh"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that makes a shell complete commands, options and hosts."""
    if completer := get_completion_class(shell):
        click.echo(
            completer(context.find_root().command, {}, "nodectl", "_NODECTL_COMPLETE").source()
        )

"""The `nodectl` program's arguments.

Each command imports its own module, since loading SQLAlchemy and boto3 takes longer than most
commands' work, and --help needs neither.
"""

from pathlib import Path
from typing import Any

import click

from nodecore.cli import collect_garbage_less_often, config_option, reporting_errors, version_option
from nodectl.cli import admin, control, query
from nodectl.environment import adopt_environment


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        with reporting_errors():
            try:
                return super().invoke(ctx)
            except (TypeError, ValueError, AttributeError):
                # A damaged row can hold a value of the wrong type, which fails only when used.
                if session := ctx.meta.get("session"):
                    session.cluster.check_ledger()
                raise


@click.group(
    cls=_Commands,
    commands=[c for part in (control, query, admin) for c in part.commands.commands.values()],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@config_option
@version_option
@click.pass_context
def main(context: click.Context, config: Path) -> None:
    """Inspect and steer the nodes of a cluster on AWS.

    A HOST is a short name, a full name, an instance id, a range such as 'ip-10-0-1-[10-20]' or a
    pattern such as 'ip-10-0-*'.
    """
    collect_garbage_less_often()
    adopt_environment(config)
    context.obj = config

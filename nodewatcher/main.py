"""The `nodewatcher` program."""

from pathlib import Path

import click

from nodecore.cli import config_option, exit_on_sigterm, reporting_errors, version_option
from nodecore.logs import log_to_stderr


@click.command()
@config_option
@version_option
def main(config: Path) -> None:
    """Report this node's jobs, logins and hold file to the head. Runs on each compute node."""
    exit_on_sigterm()
    # These imports are slow. Deferring them keeps --help and an early SIGTERM fast.
    from nodecore.settings import load_settings
    from nodewatcher.service import watch

    with reporting_errors():
        settings = load_settings(config, head=False)
        log_to_stderr(settings.cluster.log_format)
        watch(settings)

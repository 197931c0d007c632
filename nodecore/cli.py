"""What the three programs have in common on the command line."""

import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from nodecore.errors import NodectlError
from nodecore.text import printable

DEFAULT_CONFIG = "/etc/nodectl/nodectl.cfg"

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    envvar="NODECTL_CONFIG",
    default=DEFAULT_CONFIG,
    help="The settings file. Default: $NODECTL_CONFIG, else /etc/nodectl/nodectl.cfg.",
)
version_option = click.version_option(package_name="nodectl")


def collect_garbage_less_often() -> None:
    """Loading boto3's models and SQLAlchemy makes very many objects, few of them garbage."""
    gc.set_threshold(50_000)


def exit_on_sigterm() -> None:
    """For the time before a daemon's own handler is in place."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn an expected error into one line and its exit status."""
    try:
        yield
    except NodectlError as error:
        failure = click.ClickException(printable(str(error)))
        failure.exit_code = error.exit_status  # type: ignore[misc]
        raise failure from None

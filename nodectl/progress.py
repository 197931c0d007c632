"""Shows the progress of `--wait` on stderr: a bar on a terminal, otherwise one line per step."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from nodecore.text import printable

Update = Callable[[int, str], None]
"""Takes the number of hosts that are done, and what one of the remaining hosts is waiting for."""


@contextmanager
def waiting(total: int) -> Iterator[Update]:
    if not sys.stderr.isatty():
        printed: set[int] = set()

        def update(done: int, text: str) -> None:
            if done not in printed:
                printed.add(done)
                click.echo(f"{done} of {total} done; {printable(text)}", err=True)

        yield update
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, color_system=None if os.environ.get("NO_COLOR") else "auto")
    columns = [progress.BarColumn(12), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()]
    columns.append(progress.TextColumn("{task.description}", markup=False))
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", total=total)
        width = max(20, console.width - 30)
        yield lambda done, text: bar.update(
            task, completed=done, description=printable(text)[:width]
        )

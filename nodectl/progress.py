"""How a `--wait` is going, on stderr: a bar on a terminal, and elsewhere a line for each step."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from nodecore.text import printable

Tell = Callable[[int, str], None]
"""Takes how many are done, and what one of the others waits for."""


@contextmanager
def waiting(total: int) -> Iterator[Tell]:
    if not sys.stderr.isatty():
        said: set[int] = set()

        def tell(done: int, text: str) -> None:
            if done not in said:
                said.add(done)
                click.echo(f"{done} of {total} done; {printable(text)}", err=True)

        yield tell
        return
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True, color_system=None if os.environ.get("NO_COLOR") else "auto")
    columns = [progress.BarColumn(12), progress.MofNCompleteColumn(), progress.TimeElapsedColumn()]
    columns.append(progress.TextColumn("{task.description}", markup=False))
    with progress.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", total=total)
        room = max(20, console.width - 30)
        yield lambda done, text: bar.update(
            task, completed=done, description=printable(text)[:room]
        )

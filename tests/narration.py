"""The demo's output. Every "ok" line is checked before it is printed."""

import click

from tests.lab.waiting import until


def chapter(title):
    click.secho(f"\n== {title}", bold=True)


def check(statement, condition, poll=0.2, timeout=60):
    try:
        until(condition, statement, timeout, poll)
    except TimeoutError:
        raise click.ClickException(f"check failed: {statement}") from None
    click.secho(f"ok: {statement}", fg="green")


def show(command, output):
    click.secho(f"$ {command}", fg="cyan")
    click.echo(output.rstrip())

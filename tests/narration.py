"""How the demo speaks. Every claim is checked before it is printed."""

import click

from tests.lab.waiting import until


def chapter(title):
    click.secho(f"\n== {title}", bold=True)


def check(claim, condition, poll=0.2, timeout=60):
    try:
        until(condition, claim, timeout, poll)
    except TimeoutError:
        raise click.ClickException(f"this did not come true: {claim}") from None
    click.secho(f"ok: {claim}", fg="green")


def show(command, output):
    click.secho(f"$ {command}", fg="cyan")
    click.echo(output.rstrip())

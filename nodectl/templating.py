"""Renders the Jinja templates in templates/."""

import json
import shlex
from functools import cache

import jinja2

from nodecore.text import printable


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nodectl"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"shell": shlex.quote, "json": json.dumps, "printable": printable}
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)

"""Filling in assets/templates. Every value is escaped for its template's language, unless it is marked `safe`."""

import re
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

import assets

_SPECIAL = re.compile(r"[\\`*\[\]|#~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=//)")


def _as_markdown(value: object) -> str:
    """Markdown that shows exactly `value`, even in a table."""
    if isinstance(value, Markup):
        return value
    one_line = " ".join(str(value).split())
    without_tags = one_line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _SPECIAL.sub(r"\\\g<0>", without_tags)


def _fenced(code: str, language: str) -> Markup:
    """The fence is longer than any run of backticks inside it, so the code can't end it."""
    fence = "`" * max(3, code.count("`") + 1)
    return Markup(f"{fence}{language}\n{code.rstrip()}\n{fence}")


def _environment(**escaping: Any) -> Environment:
    loader = FileSystemLoader(assets.FOLDER / "templates")
    return Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, **escaping)


_HTML = _environment(autoescape=True)
_MARKDOWN = _environment(finalize=_as_markdown)
_CODE = _environment()
_MARKDOWN.filters["fenced"] = _fenced


def render(name: str, /, **values: Any) -> str:
    """`name` is the template's without `.jinja`, such as card.md or table.html. Those in usage/ escape nothing."""
    environment = _CODE if name.startswith("usage/") else _MARKDOWN if name.endswith(".md") else _HTML
    return environment.get_template(f"{name}.jinja").render(values)

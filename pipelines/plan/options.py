"""What the front ends need to know of an option beyond its field: its choices, its default, and its names."""

import re
from typing import Any, Literal, get_args, get_origin

from pipelines.errors import Refused
from pipelines.plan.presets import PRESETS
from pipelines.spec import OPTIONS, RunSpec
from pipelines.stages import measures

_FLAG = re.compile(r"(?<![\w`-])--([a-z]+(?:-[a-z]+)*)")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def default(name: str) -> Any:
    return RunSpec.model_fields[name].default


def default_text(name: str) -> str:
    """As it would be typed."""
    value = default(name)
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if value is None or value is False:
        return ""
    return f"{value:g}" if isinstance(value, float) else str(value)


def choices(name: str) -> dict[str, str]:
    """Value -> its title. Empty if the option is not a choice."""
    if name == "precision":
        return {precision: precision for precision in PRESETS}
    if name == "measure":
        named = {measure.name: measure.title for measure in measures.available() if measure.name}
        return {measure: named[measure] for measure in (*default(name), *named)}
    kind = RunSpec.model_fields[name].annotation
    if get_origin(kind) is tuple:
        kind = get_args(kind)[0]
    return {value: value for value in get_args(kind)} if get_origin(kind) is Literal else {}


def check_names(spec: RunSpec) -> None:
    """The choices that a spec's own types don't know."""
    for name in ("precision", "measure"):
        for value in getattr(spec, name):
            if value not in choices(name):
                raise Refused(f"'{value}' is not a valid {name} value; choose from {', '.join(choices(name))}.")


def reworded(message: str, reader: Literal["page", "api"]) -> str:
    """Messages name options by their flags. The page knows them by their labels, and the API by their fields."""

    def renamed(found: re.Match[str]) -> str:
        name = found[1].replace("-", "_")
        if name not in OPTIONS:
            return found[0]
        return f"“{OPTIONS[name].label}”" if reader == "page" else name

    return _FLAG.sub(renamed, message)

"""What the front ends need to know of an option beyond its field: its choices, its default, and its names."""

import re
from typing import Any, Literal, get_args, get_origin

from pipelines import errors
from pipelines.errors import Refused
from pipelines.plan.presets import PRESETS
from pipelines.record import Record, Result
from pipelines.spec import AUTO, OPTIONS, RunSpec
from pipelines.stages import measures

Reader = Literal["page", "api"]
TOKEN_LABEL = "Token for a gated or private model"
MACHINE_LABEL = "What this machine can build, run and time"
_FLAG = re.compile(r"(?<![\w`-])--([a-z]+(?:-[a-z]+)*)")
_REMEDIES: dict[str, dict[Reader, str]] = {
    errors.SIGN_IN: {
        "page": f"give a token that may read it in “{TOKEN_LABEL}”, under the advanced settings",
        "api": "pass a token that may read it as hf_token",
    },
    errors.FREE_SPACE: {"page": "delete a run in Runs", "api": "delete a run on the page"},
    errors.ASK_DOCTOR: {"page": f"open “{MACHINE_LABEL}” in Build", "api": f"open “{MACHINE_LABEL}” on the page"},
    errors.LIST_OPTIONS: dict.fromkeys(("page", "api"), "see “Use via API” at the foot of the page"),
    errors.LIST_FAMILIES: {"page": "the “Model” field", "api": "the “Model” field on the page"},
    errors.LIST_RUNS: {"page": "the history in Runs", "api": "the history on the page"},
}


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
        return {AUTO: "Find the best build"} | {precision: precision for precision in PRESETS if precision != AUTO}
    if name == "measure":
        named = {measure.name: measure.title for measure in measures.available() if measure.name}
        return {measure: named[measure] for measure in (*default(name), *named)}
    kind = RunSpec.model_fields[name].annotation
    if get_origin(kind) is tuple:
        kind = get_args(kind)[0]
    return {value: value for value in get_args(kind)} if get_origin(kind) is Literal else {}


def applies(name: str, task: str) -> bool:
    """Whether the option means anything for a model of that task."""
    return name not in OPTIONS or OPTIONS[name].task in {None, task}


def check_names(spec: RunSpec) -> None:
    """The choices that a spec's own types don't know."""
    for name in ("precision", "measure"):
        for value in getattr(spec, name):
            if value not in choices(name):
                raise Refused(f"'{value}' is not a valid {name} value; choose from {', '.join(choices(name))}.")


def reworded(message: str, reader: Reader) -> str:
    """Messages name options by their flags. The page knows them by their labels, and the API by their fields."""

    def renamed(found: re.Match[str]) -> str:
        name = found[1].replace("-", "_")
        if name not in OPTIONS:
            return found[0]
        return f"“{OPTIONS[name].label}”" if reader == "page" else name

    for command, instead in _REMEDIES.items():
        message = message.replace(command, instead[reader])
    return _FLAG.sub(renamed, message)


def reworded_record(record: Record, reader: Reader) -> Record:
    """A copy whose notes and errors are for that reader."""

    def messages(part: Record | Result) -> dict[str, Any]:
        notes = [reworded(note, reader) for note in part.notes]
        return {"notes": notes, "error": part.error and reworded(part.error, reader)}

    results = []
    for result in record.results:
        checks = [
            check if check.passed else check.model_copy(update={"detail": reworded(check.detail, reader)})
            for check in result.checks
        ]
        results.append(result.model_copy(update=messages(result) | {"checks": checks}))
    return record.model_copy(update=messages(record) | {"baseline": results[0], "variants": results[1:]})

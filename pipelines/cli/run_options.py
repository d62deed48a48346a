"""`RunSpec`'s options as flags."""

from argparse import ArgumentParser, Namespace
from typing import Any

from pipelines.plan import options
from pipelines.spec import OPTIONS, RunSpec

_SECTIONS = {
    "build": "what to build",
    "measure": "what to measure",
    "data": "your own data",
    "judge": "how to judge; with --max-loss, exit 1 unless every variant is proven within it",
    "advanced": "how to run",
}


def add(parser: ArgumentParser) -> None:
    groups = {section: parser.add_argument_group(title) for section, title in _SECTIONS.items()}
    for name, option in OPTIONS.items():
        group, flag = groups[option.section], options.flag(name)
        if options.default(name) is False:
            group.add_argument(flag, help=_help(name), action="store_true", default=None)
        else:
            action = "append" if option.placeholder == "LIST" else "store"
            group.add_argument(flag, help=_help(name), metavar=option.placeholder, action=action)
    groups["advanced"].add_argument("--dry-run", action="store_true", help="Show the estimates and stop")
    groups["advanced"].add_argument("--json", action="store_true", help="Print the result record alone on stdout")


def _help(name: str) -> str:
    option = OPTIONS[name]
    text = f"{option.label}: {option.help}"
    if choices := options.choices(name):
        text += f". From {', '.join(choices)}"
    elif option.example:
        text += f", such as {option.example}"
    if default := options.default_text(name):
        text += f" (default: {default})"
    return text.replace("%", "%%")


def given(arguments: Namespace) -> dict[str, Any]:
    return {
        name: value for name, value in vars(arguments).items() if name in RunSpec.model_fields and value is not None
    }

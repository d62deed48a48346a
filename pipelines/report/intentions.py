"""What a request would build and measure, in words, before it is started."""

from pathlib import PurePath
from typing import Any

from pipelines.plan import options
from pipelines.plan.request import Outline
from pipelines.report import format
from pipelines.spec import AS_IS, OPTIONS, RunSpec

_IN_THE_SENTENCE = {"backend", "precision", "measure", "questions", "clips", "budget"}


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _measurements(spec: RunSpec, task: str) -> list[str]:
    bound = "an initial" if spec.budget else "up to"
    if task == "speech":
        return ["speed", f"word error rate on {bound} {spec.clips:,} clips"] if spec.measure else []
    asked = f"{bound} {spec.questions:,}" if spec.questions else "all"
    named = {"mmlu": f"accuracy on {asked} of your questions" if spec.mmlu else f"MMLU on {asked} questions"}
    named |= {"drift": "drift", "speed": "speed"}
    titles = options.choices("measure")
    own = ["replies to your examples"] if spec.examples else []
    return own + [named.get(name, titles[name]) for name in spec.measure] + list(spec.tasks)


def sentence(spec: RunSpec, outline: Outline) -> str:
    model, names = outline.source.name, [variant.name for variant in outline.variants]
    if not names:
        action = f"Builds nothing from {model}"
    elif outline.variants[0].precision == AS_IS:
        action = f"Checks {model} as it is"
    else:
        action = f"Builds and checks {_listed(names)} from {model}"
    measurements = _measurements(spec, outline.source.task)
    text = f"{action}, and measures {_listed(measurements or ['nothing'])}."
    if any(variant.search for variant in outline.variants):
        text += f" It searches for the smallest size that drifts by at most KL {spec.max_drift:g}."
    if spec.budget and measurements:
        text += f" It measures more until the pick is proven, within {format.duration(spec.budget)} in all."
    return text


def settings(spec: RunSpec, given: dict[str, Any]) -> list[str]:
    """Whatever else differs from its default, as it was given."""
    found = []
    for name, option in OPTIONS.items():
        if name in _IN_THE_SENTENCE or getattr(spec, name) == options.default(name):
            continue
        value = PurePath(given[name]).name if option.path else given[name]
        if isinstance(value, list):
            value = ", ".join(map(str, value))
        found.append(option.label if value is True else f"{option.label}: {value}")
    return found

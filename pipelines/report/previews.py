"""What was read from the user's files, for them to check before a run."""

from html import escape

from pipelines.record import Data

_TITLES = {
    "examples": "Examples",
    "questions": "Questions",
    "drift": "Drift text",
    "calibration": "Calibration text",
    "audio": "Clips",
}


def text(data: dict[str, Data]) -> list[str]:
    return [f"{_TITLES[role]} from {item.name}: {item.preview}" for role, item in data.items() if item.preview]


def html(data: dict[str, Data]) -> str:
    return "".join(f'<pre class="op-read">{escape(block)}</pre>' for block in text(data))

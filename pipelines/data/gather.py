"""Choosing and reading a run's questions and texts. A source that the user named is never swapped."""

import difflib
from collections import Counter
from pathlib import Path
from typing import Literal, NamedTuple

from pipelines import hub
from pipelines.data import builtin, files, question_files, subjects
from pipelines.data.questions import QuestionSet
from pipelines.errors import Refused
from pipelines.spec import RunSpec

_MIN_CHARACTERS = 2000
_KEPT_CHARACTERS = 8_000_000
_TEXT_COLUMNS = {"text", "content", "document", "sentence"}


class Gathered(NamedTuple):
    name: str
    content: str
    note: str | None = None
    available: int = 0


def questions(spec: RunSpec) -> Gathered:
    note = None
    if spec.mmlu:
        path = files.existing(spec.mmlu)
        found = question_files.read(path)
        is_mmlu = path.is_dir() and all(question.subject in subjects.mmlu() for question in found.test)
        name = "MMLU" if is_mmlu else path.name
    elif (test := _mmlu_file("test")) and (dev := _mmlu_file("dev")):
        name, found = "MMLU", QuestionSet(question_files.read_file(test), question_files.read_file(dev))
    else:
        name, found = "MMLU dev sample", builtin.questions()
        note = "cais/mmlu could not be reached, so the questions are the built-in MMLU dev sample."

    sizes = Counter(question.subject for question in found.test)
    for subject in spec.subjects:
        if subject not in sizes:
            nearest = difflib.get_close_matches(subject, sizes, 1, cutoff=0)[0]
            raise Refused(f"{name} has no subject '{subject}'; did you mean {nearest}?")
    examples = Counter(question.subject for question in found.dev)
    if short := [subject for subject in spec.subjects or sizes if examples[subject] < spec.shots]:
        raise Refused(
            f"{name} has {examples[short[0]]} worked examples for {short[0]}, too few for {spec.shots}-shot prompts; "
            "lower --shots, or give --mmlu a folder that has dev files."
        )
    return Gathered(name, found.dumps(), note, sum(sizes[subject] for subject in spec.subjects or sizes))


def _mmlu_file(split: str) -> Path | None:
    return hub.dataset_file("cais/mmlu", f"all/{split}-00000-of-00001.parquet")


def text(purpose: Literal["calibration", "drift"], name: str | None) -> Gathered:
    if name:
        path = files.existing(name)
        return Gathered(path.name, read_text(path))
    split = "train" if purpose == "calibration" else "test"
    if file := hub.dataset_file("Salesforce/wikitext", f"wikitext-2-raw-v1/{split}-00000-of-00001.parquet"):
        return Gathered(f"WikiText-2 {split}", read_text(file))
    label, content = (
        ("Python's reference manual", builtin.calibration_text())
        if purpose == "calibration"
        else ("lm-eval's worked MMLU solutions", builtin.drift_text())
    )
    return Gathered(label, content, f"WikiText could not be reached, so the {purpose} text is {label}.")


def read_text(path: Path) -> str:
    """A text file, a table with a `text` column, or a folder of .txt and .md files."""
    if path.is_dir():
        parts = [files.read_text(file) for file in sorted(path.iterdir()) if file.suffix.lower() in {".txt", ".md"}]
    elif path.suffix.lower() in set(files.TABLE_SUFFIXES) - {".txt"}:
        rows = files.read_rows(path, lambda cells: bool(_TEXT_COLUMNS.intersection(map(files.column_name, cells))))
        if not rows:
            raise Refused(f"{path.name} has no column called text; add that header, or save it as a .txt file.")
        column = next(index for index, cell in enumerate(rows[0][1]) if files.column_name(cell) in _TEXT_COLUMNS)
        parts = [files.cell_text(cells[column]) for _, cells in rows[1:] if len(cells) > column]
    else:
        parts = [files.read_text(path)]
    content = "\n".join(part.rstrip("\n") for part in parts)
    if len(content.strip()) < _MIN_CHARACTERS:
        raise Refused(
            f"{path.name} has under {_MIN_CHARACTERS:,} characters, too little to measure on; give a longer text."
        )
    return content[:_KEPT_CHARACTERS].rstrip()


def overlap(calibration: str, drift: str, windows: int) -> bool:
    """Whether most of the text that drift is measured on also stands in the calibration text."""
    seen, used = " ".join(calibration.split()), " ".join(drift[: 2000 * windows].split())
    pieces = [used[start : start + 120] for start in range(0, len(used) - 120, max(120, len(used) // 20))]
    return 2 * sum(piece in seen for piece in pieces) > len(pieces)

"""Reading questions from a file, or from a folder laid out as `cais/mmlu` or the original MMLU is."""

import ast
import json
import re
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase
from typing import Any, NamedTuple

from pipelines.data import files, subjects
from pipelines.data.questions import Question, QuestionSet
from pipelines.errors import Refused

_QUESTION = {"question", "questiontext", "prompt", "input"}
_ANSWER = {"answer", "correct", "correctanswer", "answerkey", "answerindex", "label", "target", "solution"}
_SUBJECT = {"subject", "topic", "category"}
_CHOICES = {"choices", "options"}
_CHOICE = re.compile(r"(?:choice|option|answer)?([a-z])|(?:choice|option|answer)(\d+)")
_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
_SPLIT = re.compile(r"(?:^|[_.-])(test|dev|val|validation|train)(?:$|[_.-])")


class _Row(NamedTuple):
    number: int
    subject: str
    question: str
    choices: list[str]
    answer: str


def read(path: Path) -> QuestionSet:
    if path.is_file():
        return QuestionSet(read_file(path), [])
    tables = [
        file
        for depth in ("*", "*/*", "*/*/*")
        for file in sorted(path.glob(depth))
        if file.suffix.lower() in set(files.TABLE_SUFFIXES) - {".txt"} and not file.name.startswith((".", "~"))
    ]
    tables = [file for file in tables if file.parent.name == "all"] or tables  # `all` repeats the subjects' folders.

    def split(file: Path) -> str | None:
        found = _SPLIT.findall(file.stem.lower()) or _SPLIT.findall(file.parent.name.lower() * (file.parent != path))
        return found[-1] if found else None

    test = [file for file in tables if split(file) == "test"] or [file for file in tables if not split(file)]
    if not test:
        raise Refused(f"{path.name} holds no question files; name a folder laid out like cais/mmlu, or a single file.")
    dev = [file for file in tables if split(file) == "dev"]
    return QuestionSet(*([question for file in group for question in read_file(file)] for group in (test, dev)))


def _is_header(cells: list[Any]) -> bool:
    names = set(map(files.column_name, cells))
    return bool(names & _QUESTION and names & _ANSWER)


def _is_headerless(cells: list[Any]) -> bool:
    texts = _trimmed(cells)
    return len(texts) == 6 and bool(re.fullmatch(r"[A-Da-d0-4]", texts[-1].strip()))


def _trimmed(cells: list[Any]) -> list[str]:
    texts = list(map(files.cell_text, cells))
    while texts and not texts[-1].strip():
        texts.pop()
    return texts


def read_file(path: Path) -> list[Question]:
    named = re.sub(r"_(test|dev|val)$", "", path.stem.lower())
    subject = next((name for name in (named, path.parent.name) if name in subjects.mmlu()), subjects.GENERAL)
    table = files.read_rows(path, _is_header)
    if not table and (table := files.read_rows(path, _is_headerless)):
        table.insert(0, (0, ["question", "a", "b", "c", "d", "answer"]))
    if len(table) < 2:
        raise Refused(f"{path.name} holds no questions; it needs the columns question, A, B, C, D and answer.")
    names = list(map(files.column_name, table[0][1]))
    rows = [_row(path, number, names, cells, subject) for number, cells in table[1:] if cells != table[0][1]]
    # The Hub's own layout counts from 0 by definition.
    from_zero = path.suffix.lower() == ".parquet" and "choices" in names and bool(_SPLIT.search(path.stem))
    answers = _answers(path, rows, from_zero)
    return [Question(row.subject, row.question, row.choices, answer) for row, answer in zip(rows, answers, strict=True)]


def _row(path: Path, number: int, names: list[str], cells: list[Any], subject: str) -> _Row:
    def refuse(problem: str) -> Refused:
        return Refused(f"{path.name}, row {number}: {problem}.")

    def pick(wanted: set[str]) -> Any:
        return next(
            (cell for name, cell in zip(names, cells, strict=False) if name in wanted and cell is not None), None
        )

    if len(_trimmed(cells)) > len(names):
        raise refuse("it has more cells than the header; put quotes round text that holds the separator")
    if (listed := pick(_CHOICES)) is not None:
        choices = _listed(listed)
    else:
        columns = [
            (found, cell) for name, cell in zip(names, cells, strict=False) if (found := _CHOICE.fullmatch(name))
        ]
        columns.sort(key=lambda column: ord(column[0][1]) if column[0][1] else int(column[0][2]))
        choices = [text.strip() for text in _trimmed([cell for _, cell in columns])]
    question, answer = files.cell_text(pick(_QUESTION)).strip(), files.cell_text(pick(_ANSWER)).strip()
    if not question or not answer:
        raise refuse(f"the {'answer' if question else 'question'} is empty; fill it in or delete the row")
    if not 2 <= len(choices) <= len(ascii_uppercase):
        raise refuse(f"it has {len(choices)} choices; give 2 to 26, in columns A, B, ... or as a list under choices")
    own = "_".join(files.cell_text(pick(_SUBJECT)).lower().split())
    return _Row(number, own or subject, question, choices, answer)


def _listed(cell: Any) -> list[str]:
    if isinstance(cell, str):
        # NumPy prints a list without commas, which Python would read as one long string.
        spaced = re.sub(r"""(['"])\s+(['"])""", r"\1, \2", cell.strip())
        for parse, text in ((json.loads, cell), (ast.literal_eval, spaced)):
            with suppress(ValueError, SyntaxError):
                return _listed(parsed) if isinstance(parsed := parse(text), list | dict) else []
    if isinstance(cell, dict):
        cell = cell.get("text", list(cell.values()))
    return list(map(files.cell_text, cell)) if isinstance(cell, list) else []


def _answers(path: Path, rows: list[_Row], from_zero: bool) -> list[int]:
    """Read the answers in the one way that fits every row."""

    def letter(row: _Row) -> int:
        return ascii_uppercase.index(found[1].upper()) if (found := _LETTER.fullmatch(row.answer)) else -1

    def number(row: _Row) -> int:
        return int(float(row.answer)) if re.fullmatch(r"\d{1,2}(\.0+)?", row.answer) else -9

    readings = {"letters": list(map(letter, rows)), "numbers from 0": list(map(number, rows))}
    if not from_zero:
        readings["numbers from 1"] = [number(row) - 1 for row in rows]
        readings["the choices' text"] = [
            row.choices.index(row.answer) if row.answer in row.choices else -1 for row in rows
        ]
    misfits = {
        name: [row for row, answer in zip(rows, answers, strict=True) if not 0 <= answer < len(row.choices)]
        for name, answers in readings.items()
    }
    fitting = [name for name in readings if not misfits[name]]
    if not fitting:
        likeliest = min(misfits, key=lambda name: len(misfits[name]))
        row = misfits[likeliest][0]
        raise Refused(
            f"{path.name}, row {row.number}: the answer '{row.answer}' is not one of its choices; write A, B, C, ..."
        )
    for other in fitting[1:] if fitting[0] != "letters" else []:
        for row, first, second in zip(rows, readings[fitting[0]], readings[other], strict=True):
            if first != second:
                raise Refused(
                    f"{path.name}, row {row.number}: the answer '{row.answer}' is ambiguous, since the "
                    "answers could be "
                    f"{fitting[0]} or {other}; write them as letters."
                )
    return readings[fitting[0]]

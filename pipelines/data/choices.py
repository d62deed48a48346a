"""A question's choices: in a column each, or as a list in one."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from pipelines.data import columns as naming
from pipelines.data.columns import Columns
from pipelines.data.tables import Row, Table, objects
from pipelines.errors import Refused

_SERIES = re.compile(r"(choice|option|opt|op|answer|ending|)([a-z]|\d{1,2})")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_TEXT_KEYS = ("text", "content", "value", "choice", "option")
_LABEL_KEYS = ("label", "key", "letter")
_LONGEST_LIST = 100_000  # Characters.


def series(names: Sequence[str]) -> list[list[tuple[int, int]]]:
    """Each run of columns such as A, B, C or `option 1`, `option 2`, as (place in the run, column)."""
    families = defaultdict(list)
    for column, name in enumerate(names):
        if found := _SERIES.fullmatch(naming.plain(name)):
            prefix, mark = found.groups()
            place = int(mark) if mark.isdigit() else ord(mark) - ord("a") + 1
            families[prefix, mark.isdigit()].append((place, column))
    runs = []
    for family in map(sorted, families.values()):
        run = family[:1]
        for place, column in family[1:]:
            if place - run[-1][0] <= 2:  # A lone Q or N far beyond the run is something else.
                run.append((place, column))
        if run[0][0] <= 2 and len(run) > 1:
            runs.append(run)
    return runs


def find(table: Table, columns: Columns, taken: Iterable[int | None] = ()) -> list[int]:
    """One column that holds lists, or a column for each choice."""
    others = set(taken)
    listed = columns.find_all("choices", table, others)
    if columns.is_given("choices") and listed:
        return listed
    runs = series(["" if column in others else name for column, name in enumerate(table.names)])
    rivals = [[column for _, column in run] for run in runs] + ([listed] if listed else [])
    if not rivals:
        raise naming.missing(table, "choices")
    if len(rivals) > 1:
        raise naming.tie(table, "choices", rivals)
    places = [place for run in runs for place, _ in run]
    if places and (places[0] > 1 or places != list(range(places[0], places[0] + len(places)))):
        raise Refused(
            f"{table.place} has the choices {', '.join(map(table.name, rivals[0]))}, of which one is missing or "
            "repeated; correct the header, or list them with --columns choices=FIRST+SECOND+THIRD."
        )
    return rivals[0]


def read(table: Table, row: Row, found: list[int]) -> tuple[list[str], list[str]]:
    """A row's choices, and their labels if they have any."""
    if len(found) > 1:
        texts = [table.text(row, column).strip() for column in found]
        while texts and not texts[-1]:
            texts.pop()
        return texts, []
    values, labels = _unpacked(table.cell(row, found[0]))
    texts = [table.as_text(row, found[0], value) for value in values]
    labels = [table.as_text(row, found[0], label).strip() for label in labels]
    if labels and (len(labels) != len(texts) or len(set(labels)) != len(labels)):
        raise table.refusal(row, "its choices don't have one label each; correct the labels")
    if labels and all(len(label) == 1 for label in labels):  # The order of an object's keys means nothing.
        return [text for _, text in sorted(zip(labels, texts, strict=True))], sorted(labels)
    return texts, labels


def _unpacked(cell: Any) -> tuple[list[Any], list[Any]]:
    if isinstance(cell, str):
        cell = parse_list(cell) if len(cell) < _LONGEST_LIST else None
    if isinstance(cell, dict):
        if isinstance(cell.get("text"), list):
            return cell["text"], cell["label"] if isinstance(cell.get("label"), list) else []
        given = {label: text for label, text in cell.items() if text is not None}  # Parquet pads with nulls.
        return list(given.values()), list(given)
    if not isinstance(cell, list | tuple):
        return [], []
    if all(isinstance(item, dict) for item in cell):
        text, label = (
            next((key for key in keys if all(key in item for item in cell)), None) for keys in (_TEXT_KEYS, _LABEL_KEYS)
        )
        if text:
            return [item[text] for item in cell], [item[label] for item in cell] if label else []
    return list(cell), []


def parse_list(cell: str) -> Any:
    """A list or object that JSON, Python or NumPy printed into a cell. None if it is neither."""
    with suppress(Refused):
        return objects.parse(cell, "")
    # NumPy prints a list without commas, which Python would read as one long string.
    strings = _QUOTED.findall(cell)
    if _QUOTED.sub("", cell).split() in (["[", "]"], ["[]"]):
        cell = f"[{', '.join(strings)}]"
    with (
        suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.literal_eval(cell.strip())
    return None

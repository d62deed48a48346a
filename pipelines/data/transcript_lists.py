"""The files that list clips with their transcripts: tables, and the plain lines of Kaldi, LibriSpeech and Sphinx."""

import functools
import re
import unicodedata
from collections.abc import Callable, Container
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pipelines.data import columns as naming
from pipelines.data import files, tables
from pipelines.data.columns import Columns
from pipelines.data.reading import Reading
from pipelines.data.tables import delimited
from pipelines.data.tables.table import too_long
from pipelines.errors import Refused

AUDIO_SUFFIXES = {
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".sph"),
    *(".m4a", ".aac", ".webm", ".mp4"),
}
_ENDING = re.compile(rf"(?:{'|'.join(map(re.escape, sorted(AUDIO_SUFFIXES)))})+$")
_SPHINX = re.compile(r"(.*)\(([^()]+)\)")
_NUMBER = re.compile(r"\s*\d+(?:[.,:]\d+)*\s*")
Key = tuple[str, ...]


class Entry(NamedTuple):
    name: str
    text: str
    has_header: bool


def key(name: str) -> Key:
    """A clip's folders and name, however its slashes, case, accents and ending were written."""
    path = _ENDING.sub("", unicodedata.normalize("NFC", name).strip().lower()).replace("\\", "/")
    return tuple(part for part in path.split("/") if part not in {"", ".", ".."}) or ("",)


def is_list(path: Path) -> bool:
    if path.suffix:
        return path.suffix.lower() in {*tables.SUFFIXES, ".txt", ".trans", ".transcription"}
    return path.name.lower() == "text" or "trans" in path.name.lower()


def read(path: Path, stems: Container[str], columns: Columns, reading: Reading) -> list[Entry]:
    """`stems` are the clips' names, by which the form of a list without a header is known."""

    def score(names: list[str]) -> int:
        return columns.has("clip", names) + columns.has("transcript", names)

    every = tables.read(path, tables.Heading(score), reading)
    if headed := [table for table in every if score(table.names) == 2]:
        reading.remark("Not read, having no transcripts", *(table.place for table in every if table not in headed))
        return [entry for table in headed for entry in _from_table(table, columns, reading)]
    if path.suffix.lower() in tables.SUFFIXES - {".csv", ".tsv"}:
        return _from_table(every[0], columns, reading) if every[0].names else []  # Reading it says what it lacks.
    entries = _from_lines(path, stems)
    top = every[0].names
    is_header = score(top) == 1 and not any(key(cell)[-1] in stems for cell in top)
    if is_header and len(top) > 1:
        return _from_table(every[0], columns, reading)
    return _checked(path, entries)


def _from_table(table: tables.Table, columns: Columns, reading: Reading) -> list[Entry]:
    text = columns.require("transcript", table)
    rows = table.all_rows()
    try:
        clip = columns.require("clip", table)
    except Refused:
        # Hub data sets have `file` and `audio`, or `path` and `audio`, which say the same.
        nested = [
            column for column in range(len(table.names)) if rows and isinstance(table.cell(rows[0], column), dict)
        ]
        clip = columns.require("clip", table, nested)
    naming.report(table, {"clip": clip, "transcript": text}, reading)
    entries = []
    for row in rows:
        cell = table.cell(row, clip)
        name = table.as_text(row, clip, cell.get("path") if isinstance(cell, dict) else cell)
        if table.cell(row, text) is not None:
            entries.append(Entry(name, " ".join(table.text(row, text).split()), True))
    return entries


class _Lines(NamedTuple):
    separator: str
    rows: list[list[str]]  # Each is a name, and whatever follows it.


def _sphinx(line: str) -> list[str]:
    found = _SPHINX.fullmatch(line)
    return [found[2], re.sub(r"</?s>", "", found[1])] if found else [line]


def _lines(path: Path) -> list[str]:
    lines = list(islice(filter(None, map(str.strip, files.Text(path).lines())), files.MAX_ROWS + 1))
    if len(lines) > files.MAX_ROWS:
        raise too_long(path.name)
    return lines


def _from_lines(path: Path, stems: Container[str]) -> _Lines:
    lines = _lines(path)
    if (path.parent / "wav.scp").is_file() and path.name == "text":
        return _kaldi(path, lines)
    forms: dict[str, Callable[[str], list[str]]] = {
        **{mark: functools.partial(delimited.split, separator=mark) for mark in "\t|;,"},
        " ": lambda line: line.split(maxsplit=1),
        "": _sphinx,
    }

    def matches(mark: str) -> int:
        return sum(len(cells) > 1 and key(cells[0])[-1] in stems for cells in map(forms[mark], likely))

    likely = lines[:: len(lines) // 20_000 + 1]
    separator = max(forms, key=matches)
    return _Lines(separator, list(map(forms[separator], lines)) if matches(separator) else [])


def _kaldi(path: Path, lines: list[str]) -> _Lines:
    """`text` names utterances, and `wav.scp` their files. A command there is searched for a file's name, never run."""
    if (path.parent / "segments").is_file():
        raise Refused(
            f"{path.parent.name} has a Kaldi segments file, so its transcripts are of parts of recordings; cut those "
            "into clips first (extract-segments)."
        )
    places = {}
    for utterance, *rest in (line.split(maxsplit=1) for line in _lines(path.parent / "wav.scp")):
        source = "".join(rest)
        words = source.split() if source.endswith("|") else [source]
        places[utterance] = next((word for word in words if _ENDING.search(word.lower())), utterance)
    rows = (line.split(maxsplit=1) for line in lines)
    return _Lines(" ", [[places.get(utterance, utterance), *rest] for utterance, *rest in rows])


def _checked(path: Path, lines: _Lines) -> list[Entry]:
    """Without a header, a third column can't be told from a transcript that holds the separator, but by its look."""
    separator, rows = lines
    wide = [cells for cells in rows if len(cells) > 2]
    if separator == "|":  # LJSpeech: the name, the text, and the text with numbers spelt out.
        is_doubtful = bool(wide) and all(_NUMBER.fullmatch(cells[-1]) for cells in wide)
        rows = [[cells[0], *cells[1:][-1:]] for cells in rows]
    elif separator == "\t":
        is_doubtful = bool(wide)
    else:
        has_numbers = any(all(_NUMBER.fullmatch(cells[column]) for cells in wide[-20:]) for column in (1, -1))
        is_unspaced = all(any(not cell.startswith(" ") for cell in cells[2:]) for cells in wide)
        is_doubtful = len(wide) == len(rows) > 0 and (has_numbers or is_unspaced)
    if is_doubtful:
        raise Refused(
            f"{path.name} has more than two columns and no header that says which is the transcript; give it a first "
            "line such as file,duration,text, or name its columns with --columns clip=NAME,transcript=NAME."
        )
    return [Entry(name, " ".join(separator.join(rest).split()), False) for name, *rest in rows]

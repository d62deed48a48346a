"""Text and tables as people really save them."""

import codecs
import csv
import io
import json
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from pipelines.errors import Refused

MAX_BYTES = 200_000_000
MAX_ROWS = 500_000
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".xlsx", ".parquet")
Row = tuple[int, list[Any]]  # Its number as an editor shows it, and its cells.
_BOMS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_HEADER_WITHIN = 30


def existing(name: str | Path) -> Path:
    path = Path(name).expanduser()
    try:
        found = path.exists()
    except (OSError, ValueError):
        found = False
    if not found:
        raise Refused(f"There is no file or folder at '{name}'; check the path.")
    return path.resolve()


def _bytes(path: Path, limit: int) -> bytes:
    if not path.is_file():
        raise Refused(f"'{path.name}' is not a file; name a file instead.")
    if (size := path.stat().st_size) > limit:
        raise Refused(
            f"{path.name} has {size / 1e6:,.0f} MB, above the limit of {limit / 1e6:,.0f} MB; use a part of it."
        )
    try:
        return path.read_bytes()
    except OSError as error:
        raise Refused(f"{path.name} can't be read ({error.strerror}); check its permissions.") from None


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """UTF-8, UTF-16 or Windows-1252, with any line ends."""
    data = _bytes(path, limit)
    encodings = [encoding for bom, encoding in _BOMS.items() if data.startswith(bom)][:1]
    if not encodings and data[:200].count(0) > len(data[:200]) // 4:
        encodings = ["utf-16-le" if data[1:200:2].count(0) > data[:200:2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8-sig", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    raise Refused(f"{path.name} is not a text file; save it as UTF-8 text.")


def read_settings(path: Path) -> dict[str, Any]:
    """A JSON or YAML file that holds one mapping."""
    text = read_text(path, 1_000_000)
    try:
        settings = json.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text)
    except json.JSONDecodeError as error:
        raise Refused(
            f"{path.name} is not valid JSON at line {error.lineno} ({error.msg}); correct it there."
        ) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise Refused(f"{path.name} is not valid YAML{place}; correct it there.") from None
    # A few YAML aliases can stand for billions of values, or for a mapping that contains itself.
    pending, seen = [settings], 0
    while pending:
        item, seen = pending.pop(), seen + 1
        pending += item.values() if isinstance(item, dict) else item if isinstance(item, list) else ()
        if seen + len(pending) > MAX_ROWS:
            raise Refused(f"{path.name} expands to more than {MAX_ROWS:,} values; write it without nested aliases.")
    if not isinstance(settings, dict):
        raise Refused(f"{path.name} must hold names with values; see docs/files.md for an example.")
    return settings


def cell_text(cell: Any) -> str:
    """A spreadsheet turns 4 into 4.0 and nothing into None; "None" and "NA" as text stay text."""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return "" if cell is None else str(cell)


def column_name(cell: Any) -> str:
    return "".join(character for character in cell_text(cell).lower() if character.isalnum())


def read_rows(path: Path, is_start: Callable[[list[Any]], bool]) -> list[Row]:
    """A table's rows from the first that `is_start` accepts, without blank ones. Empty if none is accepted."""
    suffix = path.suffix.lower()
    if suffix in {".xls", ".ods", ".numbers"}:
        raise Refused(f"{path.name} is in a format that can't be read; save it as .xlsx or .csv.")
    readers = {".parquet": _parquet, ".xlsx": _sheets, ".jsonl": _json, ".ndjson": _json, ".json": _json}
    for table in readers.get(suffix, _delimited)(path):
        rows = [(number, cells) for number, cells in table if any(cell_text(cell).strip() for cell in cells)]
        if len(rows) > MAX_ROWS:
            raise Refused(f"{path.name} has more than {MAX_ROWS:,} rows; use a part of it.")
        for index, (_, cells) in enumerate(rows[:_HEADER_WITHIN]):
            if is_start(cells):
                return rows[index:]
    return []


def _delimited(path: Path) -> Any:
    text = read_text(path)
    csv.field_size_limit(MAX_BYTES)
    for delimiter in ",;\t|":
        for spaced in (False, True) if f'{delimiter} "' not in text else (True, False):
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=spaced)
            yield [(reader.line_num, list(cells)) for cells in reader]


def _from_objects(objects: list[tuple[int, Any]], path: Path) -> Any:
    for number, item in objects:
        if not isinstance(item, dict):
            raise Refused(f"{path.name}, row {number}: expected an object with named fields; correct it.")
    names = list(dict.fromkeys(name for _, item in objects for name in item))
    yield [(0, names), *((number, [item.get(name) for name in names]) for number, item in objects)]


def _json(path: Path) -> Any:
    text = read_text(path)
    try:
        whole = json.loads(text)
        return _from_objects(list(enumerate(whole if isinstance(whole, list) else [whole], 1)), path)
    except json.JSONDecodeError:
        objects = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                objects.append((number, json.loads(line)))
        except json.JSONDecodeError as error:
            raise Refused(f"{path.name}, row {number}: not valid JSON ({error.msg}); correct it.") from None
    return _from_objects(objects, path)


def _parquet(path: Path) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(_bytes(path, MAX_BYTES)))
        if file.metadata.num_rows > MAX_ROWS:
            raise Refused(f"{path.name} has more than {MAX_ROWS:,} rows; use a part of it.")
        return _from_objects(list(enumerate(file.read().to_pylist(), 1)), path)
    except pa.ArrowException:
        raise Refused(f"{path.name} is not a whole Parquet file; save or download it again.") from None


def _sheets(path: Path) -> Any:
    import openpyxl

    try:
        data = io.BytesIO(_bytes(path, MAX_BYTES))
        if sum(member.file_size for member in zipfile.ZipFile(data).infolist()) > 5 * MAX_BYTES:
            raise Refused(f"{path.name} is too large once unpacked; save the sheet as .csv.")
        book = openpyxl.load_workbook(data, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError):
        raise Refused(f"{path.name} is not a whole .xlsx file; save it again.") from None
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs write a wrong size, which would cut the sheet short.
        yield [(number, [_shown(cell) for cell in cells]) for number, cells in enumerate(sheet.iter_rows(), 1)]


def _shown(cell: Any) -> Any:
    """Excel stores a typed 25% as 0.25."""
    if isinstance(cell.value, int | float) and (cell.number_format or "").endswith("%"):
        return f"{cell.value * 100:.10g}%"
    return cell.value

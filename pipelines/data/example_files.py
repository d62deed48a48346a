"""Reading a user's examples: conversations in any layout, a table of two columns, or a prompt on each line."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from pipelines.data import columns as naming
from pipelines.data import conversation_tables, conversations, files, tables, texts
from pipelines.data.columns import Columns
from pipelines.data.conversations import Conversation
from pipelines.data.reading import Reading
from pipelines.data.tables import Table
from pipelines.errors import Refused

KEPT_ROWS = 50_000
_ROW_NUMBERS = {"", "id", "idx", "index", "no", "number", "row", "uid", "uuid", "unnamed0"}
_NAME_WORDS = 3  # A cell with more is no column's name.


def read(path: Path, columns: Columns | None = None, reading: Reading | None = None) -> list[Conversation]:
    reading = reading or Reading()
    found: list[Conversation] = []
    size = 0
    with closing(_conversations(path, columns or Columns(), reading)) as rows:
        for conversation in rows:
            if len(found) == KEPT_ROWS or size > texts.KEPT_CHARACTERS:
                reading.remark("Read only as far as a run can use", f"the first {len(found):,} examples")
                break
            found.append(conversation)
            size += conversations.characters(conversation)
    if not found:
        raise Refused(f"{path.name} holds no examples; give a table with the columns prompt and reply, or messages.")
    return found


def _conversations(path: Path, columns: Columns, reading: Reading) -> Generator[Conversation, None, None]:
    if not path.is_dir():
        yield from _file(path, columns, reading, optional=False)
        return
    for file in files.within(path):
        shown = file.relative_to(path).as_posix()
        if file.suffix.lower() in tables.SUFFIXES:
            reading.take("Files", shown)
            # A data set's dataset_info.json is no fault.
            yield from _file(file, columns, reading, optional=file.suffix.lower() == ".json")
        else:
            reading.remark("Not read, being no tables", shown)


def _file(path: Path, columns: Columns, reading: Reading, *, optional: bool) -> Iterator[Conversation]:
    def score(names: list[str]) -> int:
        if columns.has("messages", names) or (columns.has("prompt", names) and columns.has("reply", names)):
            return 2
        return int(columns.has("prompt", names) or sum(bool(name.strip()) for name in names) > 1)

    if path.suffix.lower() == ".txt" and not _is_table(text := files.Text(path, reading), columns):
        reading.take("Layout", "a prompt on each line")
        yield from ([{"role": "user", "content": line.strip()}] for line in text.lines() if line.strip())
        return
    every = tables.read(path, tables.Heading(score), reading)
    wanted = [table for table in every if conversation_tables.are_in(table.names, columns)]
    if not wanted and not optional:
        wanted = [table for table in every if table.names]
    reading.remark("Not read, having no examples", *(table.place for table in every if table not in wanted))
    for table in wanted:
        if _is_pair(table, columns):
            yield from conversation_tables.read_as(table, _pair(table, columns, reading), reading)
        else:
            yield from conversation_tables.read(table, columns, reading)


def _is_table(text: files.Text, columns: Columns) -> bool:
    """Excel's "Unicode text" is a table whose name ends in .txt."""
    top = list(islice(filter(str.strip, text.lines()), 30))
    has_header = any(conversation_tables.are_in(re.split(r"[,;|]", line[:1000]), columns) for line in top[:1])
    return has_header or tables.is_json(text) or all("\t" in line for line in top)


def _content_columns(table: Table) -> list[int]:
    return [column for column, name in enumerate(table.names) if naming.plain(name) not in _ROW_NUMBERS]


def _is_pair(table: Table, columns: Columns) -> bool:
    """Two columns, row numbers aside, whose names leave open which is the prompt or which is the reply."""
    if len(_content_columns(table)) != 2 or columns.is_given("reply"):
        return False
    if any(columns.has(role, table.names) for role in ("messages", "system")):
        return False
    prompt = columns.find("prompt", table)
    return prompt is None or (prompt in _content_columns(table) and columns.find("input", table, [prompt]) is None)


def _pair(table: Table, columns: Columns, reading: Reading) -> dict[str, int | None]:
    first, second = _content_columns(table)
    prompt = columns.find("prompt", table)
    reply = columns.find("reply", table, [prompt])
    if prompt is None and reply is None and any(len(name.split()) > _NAME_WORDS for name in table.names):
        raise Refused(f"{table.place} seems to have no header; add the first line prompt,reply.")
    if prompt is None or reply is None:
        if prompt == second or reply == first or (prompt is None and reply is None and _has_labels_first(table)):
            first, second = second, first
        reading.remark("Of two columns, the prompt and the reply were guessed (see --columns)", table.place)
        return {"prompt": first, "reply": second}
    return {"prompt": prompt, "reply": reply}


def _has_labels_first(table: Table) -> bool:
    """As in `queue,ticket`: replies may repeat, and prompts hardly do."""
    rows = table.peek(200)
    first, second = (len({table.text(row, column) for row in rows}) for column in _content_columns(table))
    return 1 < first <= second / 2

"""Conversations in the usual layouts: `messages`, ShareGPT, Alpaca, and prompt with completion."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pipelines.data import columns as naming
from pipelines.data.choices import parse_list
from pipelines.data.columns import Columns
from pipelines.data.conversations import Conversation
from pipelines.data.reading import Reading, shortened
from pipelines.data.tables import Row, Table, objects

_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "bot", "model"], "assistant"),
    **dict.fromkeys(["tool", "function", "observation"], "tool"),
}


def are_in(names: Sequence[str], columns: Columns) -> bool:
    return columns.has("messages", names) or columns.has("prompt", names)


def read(table: Table, columns: Columns, reading: Reading) -> Iterator[Conversation]:
    messages = (
        None if columns.is_given("prompt") and columns.has("prompt", table.names) else columns.find("messages", table)
    )
    system = columns.find("system", table)
    prompt = extra = reply = None
    if messages is None:
        prompt = columns.require("prompt", table)
        reply = columns.find("reply", table, [prompt])
        extra = columns.find("input", table, [prompt, reply])
    roles = {"system": system, "messages": messages, "prompt": prompt, "input": extra, "reply": reply}
    return read_as(table, roles, reading)


def read_as(table: Table, roles: Mapping[str, int | None], reading: Reading) -> Iterator[Conversation]:
    system, messages, prompt, extra, reply = map(roles.get, ("system", "messages", "prompt", "input", "reply"))
    try:
        for row in table.rows:
            turns = _turns(table, row, system, "system", reading)
            turns += _turns(table, row, messages, None, reading) + _turns(table, row, prompt, "user", reading)
            if more := table.text(row, extra).strip():  # Alpaca's input belongs to its instruction.
                asked = [turns.pop()["content"]] if turns and turns[-1]["role"] == "user" else []
                turns.append({"role": "user", "content": "\n\n".join([*asked, more])})
            if not any(turn["role"] == "user" and turn["content"].strip() for turn in turns):
                raise table.refusal(row, "it has no prompt or user's turn; fill it in or delete the row")
            answer = _turns(table, row, reply, "assistant", reading)
            if reply is not None and not answer:
                reading.remark("Taken as prompts without a reply", f"{table.place} row {row[0]}")
            if any("\xa0" in turn["content"] for turn in turns + answer):
                reading.remark("Has no-break spaces, which a model reads differently from spaces", table.place)
            yield turns + answer
    finally:
        naming.report(table, roles, reading)


def _turns(table: Table, row: Row, column: int | None, role: str | None, reading: Reading) -> Conversation:
    """A cell's turns: a list of them, or text that `role` says."""
    cell = table.cell(row, column)
    if column is None or cell is None:
        return []
    if isinstance(cell, str) and not role:
        cell = parse_list(cell)
    is_listed_reply = role == "assistant" and isinstance(cell, list) and not (cell and objects.is_turn(cell[0]))
    if is_listed_reply or (role == "assistant" and isinstance(cell, dict)):
        return [{"role": "assistant", "content": table.as_text(row, column, objects.as_json(cell))}]
    if isinstance(cell, list):
        return [_turn(table, row, column, item, reading) for item in cell]
    if not role:
        raise table.refusal(row, f"'{table.name(column)}' is not a list of turns; give each a role and a content")
    text = table.text(row, column)
    return [{"role": role, "content": text}] if text.strip() else []


def _turn(table: Table, row: Row, column: int, item: Any, reading: Reading) -> dict[str, str]:
    keys = ("from", "value") if isinstance(item, dict) and "from" in item else ("role", "content")
    if not isinstance(item, dict) or keys[0] not in item or not (keys[1] in item or "tool_calls" in item):
        raise table.refusal(row, "a turn lacks its role or its content; give each both")
    speaker, content = table.as_text(row, column, item[keys[0]]), item.get(keys[1])
    if not (role := _ROLES.get(speaker.strip().lower())):
        raise table.refusal(row, f"the role '{shortened(speaker)}' is unknown; write system, user, assistant or tool")
    reading.remark("Fields of turns not used", *(str(key) for key in item if key not in keys and item[key] is not None))
    if isinstance(content, list):
        if not all(isinstance(part, dict) and part.get("type") == "text" for part in content):
            raise table.refusal(row, "a turn holds something other than text, such as an image; delete the row")
        return {"role": role, "content": "".join(table.as_text(row, column, part.get("text")) for part in content)}
    return {"role": role, "content": table.as_text(row, column, content)}

"""The questions in one table."""

import re
from string import ascii_uppercase

from pipelines.data import answer_keys, choices
from pipelines.data import columns as naming
from pipelines.data.columns import Columns
from pipelines.data.questions import Question
from pipelines.data.reading import Reading
from pipelines.data.tables import Heading, Table

# Two stray quotes make one valid cell of several rows. Such a cell holds what looks like the end of a row.
_ROW_END = re.compile(r"([,;\t|])(?:[^\n,;\t|]*\1){2}[A-Z0-9]\n")


def heading(columns: Columns) -> Heading:
    def score(cells: list[str]) -> int:
        named = columns.has("question", cells) + columns.has("answer", cells)
        if named < 2 and _is_original_mmlu(cells):
            return 0
        return 2 * named + bool(columns.has("choices", cells) or choices.series(cells))

    return Heading(score, _is_original_mmlu, ("question", *"ABCD", "answer"), implied_score=3)


def _is_original_mmlu(cells: list[str]) -> bool:
    return len(cells) >= 6 and not "".join(cells[6:]).strip() and bool(re.fullmatch(r"[A-Da-d0-4]", cells[5].strip()))


def holds_questions(table: Table, columns: Columns) -> bool:
    """Whether a table was meant to, so that a fault in it is an error and not a reason to pass it over."""
    return heading(columns).score(table.names) >= 3 or bool(_around_choices(table))


def _around_choices(table: Table) -> tuple[int, int] | None:
    """`Frage, A, B, C, D, Antwort`: the one column before the choices, and the one after."""
    last = len(table.names) - 1
    is_enclosed = [[column for _, column in run] for run in choices.series(table.names)] == [list(range(1, last))]
    return (0, last) if is_enclosed else None


def _question_and_answer(table: Table, columns: Columns) -> tuple[int, int]:
    question, answer = columns.find("question", table), columns.find("answer", table)
    if question is None and answer is None and (around := _around_choices(table)):
        return around
    if question is None or answer is None:
        raise naming.missing(table, "question" if question is None else "answer")
    return question, answer


def subject_name(text: str) -> str:
    return "_".join(text.lower().split())


def read(table: Table, subject: str, columns: Columns, reading: Reading, *, from_hub: bool = False) -> list[Question]:
    """`subject` is for rows that name none."""
    _question_and_answer(table, columns)  # Before reading on: it may be no table at all.
    rows = table.all_rows()
    question, answer = _question_and_answer(table, columns)
    options = choices.find(table, columns, [question, answer])
    context = columns.find("context", table, [question, answer, *options])
    topic = columns.find("subject", table, [question, answer, *options])

    keys, asked = [], []
    for row in rows:
        text, key = table.text(row, question).strip(), table.text(row, answer).strip()
        if not text or not key:
            raise table.refusal(row, f"the {'answer' if text else 'question'} is empty; fill it in or delete the row")
        texts, labels = choices.read(table, row, options)
        if not 2 <= len(texts) <= len(ascii_uppercase):
            raise table.refusal(
                row, f"it has {len(texts)} choices; give 2 to 26, in columns A, B, ... or as a list under choices"
            )
        passage, place = table.text(row, context).strip(), f"{table.place} row {row[0]}"
        if context is not None and not passage:
            reading.remark("Asked without a context", place)
        if not all(texts):
            reading.remark("Asked with an empty choice", place)
        if not from_hub and any("\xa0" in cell for cell in (text, *texts)):
            reading.remark("Asked with no-break spaces, which a model reads differently from spaces", place)
        if any("\n" in cell and _ROW_END.search(cell) for cell in (text, *texts)):
            reading.remark("A cell seems to hold another row, so check the quotes", place)
        keys.append(answer_keys.Keyed(row[0], texts, labels, key))
        asked.append((subject_name(table.text(row, topic)) or subject, f"{passage}\n\n{text}" if passage else text))

    roles = {"context": context, "question": question, "choices": options, "answer": answer, "subject": topic}
    naming.report(table, roles, reading)
    if columns.is_by_number() and not heading(Columns()).score(table.names):
        reading.remark("The first row was taken for a header (add one, if it is a question)", table.place)
    if not rows:
        return []
    # The Hub's class labels and HellaSwag count from 0 by definition.
    layout = naming.plain(table.names[options[0]])
    from_zero = (layout == "endings" or (from_hub and layout == "choices")) and keys[0].answer.isdigit()
    form, indices = answer_keys.read(table.place, keys, columns.answer_form() or ("from-0" if from_zero else None))
    reading.take("Answers", form)
    return [Question(*pair, key.choices, index) for pair, key, index in zip(asked, keys, indices, strict=True)]

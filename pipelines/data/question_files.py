"""Reading questions from a file or a folder: which files and sheets are asked, and of what subject they are."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from pipelines.data import files, question_tables, subjects, tables
from pipelines.data.columns import Columns
from pipelines.data.questions import Question, QuestionSet
from pipelines.data.reading import Reading, some
from pipelines.errors import Refused

_SPLITS = ("test", "dev", "val", "valid", "validation", "train", "auxiliary_train")
_WORD = "|".join(_SPLITS)
_SHARD = re.compile(rf"({_WORD})(?:[_.-]?\d[\w-]*)?")  # test, or test-00000-of-00001
_MARKED = re.compile(rf"(?P<name>.+?)[_. -](?P<split>{_WORD})|(?P<first>{_WORD})[_. -](?P<rest>.+)")
_MAY_BE_NOTES = {".txt", ".json"}  # A folder's README.txt or dataset_infos.json is no fault.


class _Source(NamedTuple):
    file: Path
    split: str | None
    name: str  # What its name says beyond the split.


def read(path: Path, columns: Columns | None = None, reading: Reading | None = None) -> QuestionSet:
    columns, reading = columns or Columns(), reading or Reading()
    if not path.is_dir():
        return QuestionSet(read_file(path, columns, reading), [])
    sources = _sources(path, reading)
    found: dict[str, list[Question]] = {"test": [], "dev": []}
    size = 0
    for file, split, name in sources:
        shown = file.relative_to(path).as_posix()
        if (split or "test") not in found:
            reading.remark("Not read, being of another split than test or dev", shown)
            continue
        size += file.stat().st_size if file.is_file() else 0
        if size > files.MAX_BYTES or sum(map(len, found.values())) > files.MAX_ROWS:
            raise Refused(
                f"{path.name} is above the limit of {files.MAX_BYTES / 1e6:.0f} MB or {files.MAX_ROWS:,} questions; "
                "use a part of it."
            )
        subject = _mmlu_subject(file) or (len(sources) > 1 and _own_subject(name)) or subjects.GENERAL
        if questions := _read(file, subject, columns, reading, optional=file.suffix.lower() in _MAY_BE_NOTES):
            reading.take("Worked examples from" if split == "dev" else "Files", shown)
            found[split or "test"] += questions
    if not found["test"]:
        others = some(source.file.name for source in sources)
        raise Refused(
            f"{path.name} holds no test questions{f', only {others}' if others else ''}; name a single file, or a "
            "folder laid out like cais/mmlu."
        )
    return QuestionSet(found["test"], found["dev"])


def read_file(path: Path, columns: Columns | None = None, reading: Reading | None = None) -> list[Question]:
    subject = _mmlu_subject(path) or subjects.GENERAL
    if path.parent.name.lower() in _SPLITS and (marked := _marked(path)) and marked.split == path.parent.name.lower():
        subject = _own_subject(marked.name) or subject
    return _read(path, subject, columns or Columns(), reading or Reading(), optional=False)


def _read(path: Path, subject: str, columns: Columns, reading: Reading, *, optional: bool) -> list[Question]:
    every = tables.read(path, question_tables.heading(columns), reading)
    wanted = [table for table in every if question_tables.holds_questions(table, columns)]
    if not wanted and not optional:
        wanted = [table for table in every if len(table.names) > 1][:1]  # Reading it says what it lacks.
    reading.remark("Not read, having no questions", *(table.place for table in every if table not in wanted))
    if any(table.part.lower() == "test" for table in wanted):
        others = [table for table in wanted if table.part.lower() in _SPLITS[1:]]
        reading.remark("Not read, being of another split than test", *(table.place for table in others))
        wanted = [table for table in wanted if table not in others]
    from_hub = path.suffix.lower() == ".parquet" and bool(_SHARD.fullmatch(path.stem) or _marked(path))
    questions = []
    for table in wanted:
        own = len(wanted) > 1 and _own_subject(table.part)
        questions += question_tables.read(table, own or subject, columns, reading, from_hub=from_hub)
        if len(every) > 1:
            reading.take("Parts", table.part)
    if not questions and not optional:
        raise Refused(f"{path.name} holds no questions; it needs the columns question, A, B, C, D and answer.")
    return questions


def _marked(file: Path) -> _Source | None:
    found = _MARKED.fullmatch(file.stem.lower())
    return _Source(file, found["split"] or found["first"], found["name"] or found["rest"]) if found else None


def _mmlu_subject(file: Path) -> str | None:
    names = ((_marked(file) or _Source(file, None, file.stem.lower())).name, file.parent.name)
    return next((name for name in names if name in subjects.mmlu()), None)


def _own_subject(name: str) -> str | None:
    """The subject goes into the prompt, so `Sheet1` and `part-2` make none."""
    return None if re.search(r"\d", name) else question_tables.subject_name(name) or None


def _sources(folder: Path, reading: Reading) -> list[_Source]:
    present = files.within(folder)
    readable = [file for file in present if file.suffix.lower() in {*tables.SUFFIXES, ".txt"}]
    unread = sorted(set(present) - set(readable))
    reading.remark("Not read, being no tables", *(file.relative_to(folder).as_posix() for file in unread))
    whole = [file for file in readable if file.parent.name == "all" and _SHARD.fullmatch(file.stem)]
    if whole:  # On the Hub, `all` repeats the subjects' folders.
        repeated = sorted({file.relative_to(folder).parts[0] for file in set(readable) - set(whole)})
        reading.remark("Not read, since the folder 'all' stands for them", *repeated)
        readable = whole

    # `law_test.csv` is a split beside `law_dev.csv`, or among files that all name one. `unit_test.csv` alone is not.
    marks = {file: _marked(file) for file in readable}
    splits = defaultdict(set)
    for source in filter(None, marks.values()):
        splits[source.name].add(source.split)
    all_marked = all(
        mark or _SHARD.fullmatch(file.stem.lower()) or file.suffix.lower() in _MAY_BE_NOTES
        for file, mark in marks.items()
    )
    sources = []
    for file, mark in marks.items():
        parents = [part.lower() for part in file.relative_to(folder).parts[:-1]]
        inside = next((part for part in reversed(parents) if part in _SPLITS), None)
        if shard := _SHARD.fullmatch(file.stem.lower()):
            names = [part for part in parents if part not in {*_SPLITS, "all", "data"}]
            sources.append(_Source(file, inside or shard[1], names[-1] if names else ""))
        elif mark and (mark.split == inside if inside else all_marked or len(splits[mark.name]) > 1):
            sources.append(mark)
        else:
            sources.append(_Source(file, inside, file.stem))
    return sources

"""Limits act while reading. Each file here is broken beyond the limit, which shows that nothing read that far."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipelines.data import files, gather, question_files, texts
from pipelines.errors import Refused
from tests.data.saving import save


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.xlsx", "a.parquet"])
def test_too_many_rows_are_refused_before_the_rest_is_read(name, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ROWS", 50)
    row = {"question": "Q?", "A": "x", "B": "y", "answer": "A"}
    contents = {
        "a.csv": "question,A,B,answer\n" + "Q?,x,y,A\n" * 100 + '"broken',
        "a.jsonl": f"{json.dumps(row)}\n" * 300 + "broken",
        "a.json": [row] * 300 + ["broken"],
        "a.xlsx": {"S": [list(row)] + [list(row.values())] * 100},
    }
    if name in contents:
        save(tmp_path / name, contents[name])
    else:
        pq.write_table(pa.Table.from_pylist([row] * 100), tmp_path / name)
    with pytest.raises(Refused, match="more than 50 rows"):
        question_files.read(tmp_path / name)


def test_prose_given_as_questions_is_refused_by_its_beginning(tmp_path):
    path = save(tmp_path / "novel.txt", "It was late, and the press was still.\n" * 20_000 + "\0")
    with pytest.raises(Refused, match="no column called question"):
        question_files.read(path)


def test_texts_are_read_only_as_far_as_they_are_used(tmp_path, monkeypatch):
    monkeypatch.setattr(texts, "KEPT_CHARACTERS", 3000)
    save(tmp_path / "folder" / "1.txt", "word " * 10_000 + "\0")
    save(tmp_path / "folder" / "2.txt", b"\0\xff")
    save(tmp_path / "a.jsonl", '{"text": "word word"}\n' * 1000 + "broken")
    for name in ("folder", "a.jsonl"):
        found = gather.text("drift", str(tmp_path / name))
        assert 2990 < len(found.content) <= 3000
        assert "the first 3,000 characters" in found.note


def test_a_folder_of_questions_has_the_limit_of_one_file(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 100)
    for number in range(5):
        save(tmp_path / f"{number}.csv", "question,A,B,answer\nQ?,x,y,A\n")
    with pytest.raises(Refused, match="above the limit"):
        question_files.read(tmp_path)


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
@pytest.mark.parametrize(
    ("value", "message"),
    [('"\\ud83d"', "half of a character"), ("[" * 2000 + "]" * 2000, "nested"), ("[" * 200 + "]" * 200, "nested")],
    ids=["surrogate", "2000 deep", "200 deep"],
)
def test_settings_that_nothing_could_carry_are_refused(name, value, message, tmp_path):
    with pytest.raises(Refused, match=message):
        files.read_settings(save(tmp_path / name, f'{{"model": {value}}}'))

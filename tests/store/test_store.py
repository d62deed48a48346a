import json
import sqlite3
from pathlib import Path

import pytest

from pipelines.errors import Refused
from pipelines.report import documents
from pipelines.service import runs
from pipelines.spec import RunSpec
from pipelines.store import cleaning
from pipelines.store.archive import Archive
from pipelines.store.artifacts import artifact_of
from pipelines.store.database import Store

RELEASED = sorted((Path(__file__).parent / "released_stores").iterdir())


def is_within(old, new):
    """Later releases may add keys, but neither drop nor change any."""
    if isinstance(old, dict):
        return all(key == "path" or is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


@pytest.mark.parametrize("dump", RELEASED, ids=lambda path: path.stem)
def test_a_store_of_every_release_opens_whole(dump, tmp_path):
    with sqlite3.connect(tmp_path / "runs.sqlite") as database:
        database.executescript(dump.read_text())
        written = [json.loads(row[0]) for row in database.execute("SELECT record FROM runs ORDER BY number DESC")]
    store = Store(tmp_path)
    records = [store.get(summary.id) for summary in store.summaries()]

    assert len(records) == len(written) > 0
    assert all(is_within(old, record.model_dump(mode="json")) for old, record in zip(written, records, strict=True))
    assert records[0].variants[0].path.startswith(str(tmp_path))
    assert "cpu-int8" in documents.render("md", records)


def test_a_newer_store_is_left_alone(tmp_path):
    with sqlite3.connect(tmp_path / "runs.sqlite") as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(Refused, match="newer Olive Press"):
        Store(tmp_path)


def test_deleting_and_cleaning_spare_what_is_in_use(home, checkpoint):
    import threading

    store = Store(home)
    first = store.get(store.resolve("latest"))
    proposal = runs.propose(store, RunSpec(model=str(checkpoint("llama")), precision="int8", measure="none"), None)
    lock = runs.start(store, proposal)
    with pytest.raises(Refused, match="still going"):
        cleaning.delete(store, proposal.record.id)
    second = runs.carry_out(store, proposal.record.id, lock, None, threading.Event())
    assert all(step.reused for step in second.steps)

    cache = dict(cleaning.usage(store)[0])["Cache that cleaning frees"]
    assert cleaning.clean(store) == cache > 1_000_000
    assert all(Path(variant.path, "model.onnx.data").is_file() for variant in first.variants)

    assert cleaning.delete(store, first.id) > first.variants[1].size_bytes
    assert [Path(variant.path).exists() for variant in first.variants] == [True, False]
    cleaning.delete(store, second.id)
    assert not [*(home / "stages").iterdir(), *(home / "inputs").iterdir(), *(home / "answers").iterdir()]
    assert (checkpoint("llama") / "model.safetensors").is_file()


def test_results_outlive_the_store_in_an_archive(home, tmp_path):
    store, fresh = Store(home), Store(tmp_path / "after restart")
    record = store.get(store.resolve("latest"))
    Archive(tmp_path / "mount", store).keep(record.id)
    Archive(tmp_path / "mount", fresh).restore()
    restored = fresh.get(record.id)
    assert restored.variants[0].mmlu == record.variants[0].mmlu
    with pytest.raises(Refused, match="gone from the store"):
        artifact_of(restored, restored.variants[0])


@pytest.mark.parametrize("dump", RELEASED, ids=lambda path: path.stem)
def test_cleaning_a_store_of_every_release_keeps_its_artifacts(dump, tmp_path):
    with sqlite3.connect(tmp_path / "runs.sqlite") as database:
        database.executescript(dump.read_text())
        written = [json.loads(row[0]) for row in database.execute("SELECT record FROM runs")]
    folders = {"stages/olive-of-no-run", *(f"stages/{step['key']}" for run in written for step in run["steps"])}
    for folder in folders:
        (tmp_path / folder / "model").mkdir(parents=True)
    store = Store(tmp_path)
    cleaning.clean(store)

    records = [store.load(summary.id) for summary in store.summaries()]
    built = [(record, variant) for record in records for variant in record.variants if variant.status == "done"]
    assert built
    assert all(artifact_of(*pair).is_dir() for pair in built)
    assert not (tmp_path / "stages/olive-of-no-run").exists()
    for record in records:
        cleaning.delete(store, record.id)
    assert not list((tmp_path / "stages").iterdir())

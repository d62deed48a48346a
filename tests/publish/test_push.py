import io
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from huggingface_hub import ModelCard

from pipelines.errors import Failed, Refused
from pipelines.publish import commit, push
from pipelines.store.database import Store
from tests import product
from tests.stand_in import DROP, TOKENS


@pytest.fixture
def record(home):
    store = Store(home)
    return store.get(store.resolve("latest"))


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)


def send(record, variants=1, repo="alice/model", user="alice", **options):
    where = commit.Destination.checked(repo, TOKENS.get(user, "hf_unknown"), **options)
    return push.push(record, record.variants[-variants:], where, lambda *_: None)


def run_snippet(card, folder):
    code = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip()


def test_the_cli_pushes_a_variant_whose_card_is_true_and_runs(record, home, hub, tmp_path):
    done = product.cli(
        home, "push", "latest", "--variant", "cpu-q4_k_m", "--repo", "grove/model", HF_TOKEN=TOKENS["alice"]
    )
    assert done.stdout.strip() == f"{hub.url}/grove/model", done.stderr
    repo, variant = hub.repos["grove/model"], record.variants[1]

    assert (len(repo.commits), repo.private) == (2, False)
    assert all(repo.files[name] == Path(variant.path, name).read_bytes() for name in variant.files)
    assert not any(
        str(home).encode() in data or record.source.location.encode() in data for data in repo.files.values()
    )
    card = ModelCard(repo.files["README.md"].decode())
    assert (card.data.license, card.data.library_name) == ("apache-2.0", "onnxruntime-genai")
    assert card.data.eval_results[0].metric_value == round(100 * variant.mmlu.accuracy, 2)
    assert "24 of 281 questions" in card.data.eval_results[0].dataset_name
    assert "not a GGUF" in card.text
    run_snippet(card.text, tmp_path)


def test_several_variants_become_folders(record, hub, tmp_path):
    send(record, variants=2, private=True)
    repo = hub.repos["alice/model"]
    assert repo.private
    assert {"cpu-int8/genai_config.json", "cpu-q4_k_m/model.onnx.data", "config.json", "olive-press.svg"} <= set(
        repo.files
    )
    repo.private = False
    run_snippet(repo.files["README.md"].decode(), tmp_path)


def test_a_pushed_build_can_be_measured_from_the_hub(record, hub, bench, checkpoint):
    send(record, variants=2)
    with pytest.raises(Refused, match="such as alice/model/cpu-int8"):
        bench.run("alice/model")
    measured = bench.run("alice/model/cpu-int8", source=str(checkpoint("llama")))
    assert measured.variants[0].size_bytes == record.variants[0].size_bytes


def test_whispers_snippet_runs(checkpoint, bench, hub, tmp_path):
    import soundfile

    soundfile.write(tmp_path / "speech.wav", [0.1, -0.1] * 8000, 16000)
    send(bench.run(checkpoint("whisper"), precision="int8"))
    run_snippet(hub.repos["alice/model"].files["README.md"].decode(), tmp_path)


def test_it_asks_before_replacing_and_sends_nothing_twice(record, hub):
    send(record)
    hub.requests.clear()
    send(record)
    assert not [line for line, _ in hub.requests if not line.startswith("GET")]

    record.variants.reverse()
    with pytest.raises(commit.WouldReplace, match=r"README\.md"):
        send(record)
    assert "/discussions/1" in send(record, user="bob", pull_request=True)
    assert len(hub.repos["alice/model"].commits) == 2
    with pytest.raises(Refused, match="exists and is public"):
        send(record, replace=True, private=True)
    send(record, replace=True)
    assert json.loads(hub.repos["alice/model"].files[push.EVIDENCE])["variants"][0]["precision"] == "int8"


@pytest.mark.parametrize("step", ["repos/create", "PUT /lfs", "/commit/"])
@pytest.mark.parametrize(
    ("status", "message"),
    [
        (401, "did not accept"),
        (402, "paid plan"),
        (403, "may not write"),
        (429, "limiting"),
        (503, "having trouble"),
        (DROP, "was lost"),
    ],
)
def test_a_fault_is_explained_and_leaves_nothing(step, status, message, record, hub):
    hub.fail(step, status)
    with pytest.raises(Failed, match=message) as failure:
        send(record)
    assert TOKENS["alice"] not in str(failure.value)
    assert hub.repos == {}


@pytest.mark.parametrize("status", [429, 500, DROP])
def test_a_passing_fault_is_retried(status, record, hub):
    for step in ("repos/create", "PUT /lfs", "/commit/"):
        hub.fail(step, status, times=2)
    send(record)
    assert "model.onnx.data" in hub.repos["alice/model"].files


@pytest.mark.parametrize(("user", "message"), [("stranger", "did not accept"), ("reader", "may not write")])
def test_a_wrong_token(user, message, record, hub):
    with pytest.raises(Failed, match=message):
        send(record, user=user)


def test_hashes_are_verified_afterwards(record, hub):
    hub.corrupt_commits = True
    with pytest.raises(Failed, match="differs from the file that was sent"):
        send(record)


def test_only_what_was_checked_gets_out(record, hub):
    with (Path(record.variants[1].path) / "model.onnx.data").open("r+b") as file:
        file.write(b"rot")
    with pytest.raises(Refused, match="changed since it was checked"):
        send(record)
    record.variants[1].status = "failed"
    with pytest.raises(Refused, match="passed its checks"):
        send(record)
    assert not hub.requests


def test_the_zip_is_the_artifact(record):
    variant = record.variants[0]
    archive = zipfile.ZipFile(io.BytesIO(b"".join(push.zipped(record, variant))))
    assert {name: archive.read(f"cpu-int8/{name}") for name in variant.files} == {
        name: Path(variant.path, name).read_bytes() for name in variant.files
    }

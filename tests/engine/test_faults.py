"""Each fault is really caused, in real processes. Afterwards: a true status, no orphan, nothing half made."""

import json
import os
import resource
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from gradio_client import Client

from pipelines.engine import sizing
from pipelines.plan import stages
from pipelines.service import runs
from pipelines.spec import RunSpec
from pipelines.store import stage_cache
from pipelines.store.database import Store
from tests import product, stand_in

QUICK = ["--precision", "int4-rtn", "--measure", "none", "--json"]


def assert_tidy(home):
    product.wait_for(lambda: not product.workers(home), 10)
    assert all(stage_cache.outcome(folder) for folder in (home / "stages").iterdir())


def worker_of(home, kind):
    return product.wait_for(lambda: product.workers(home, f"{kind}-"), every=0.02)[0]


def latest(home):
    store = Store(home)
    return store.get(store.resolve("latest"))


@pytest.mark.parametrize(("sign", "cause"), [(signal.SIGKILL, "lack of memory"), (signal.SIGSEGV, "crashed (SIGSEGV)")])
def test_a_dead_worker_costs_one_variant(sign, cause, home, checkpoint):
    process = product.start(home, "run", checkpoint("llama"), *QUICK, "--precision", "int8")
    worker_of(home, "olive").send_signal(sign)
    done = product.finish(process)

    record = product.record(done)
    assert (done.returncode, record["status"]) == (1, "failed")
    assert [variant["status"] for variant in record["variants"]] == ["failed", "done"]
    assert cause in record["variants"][0]["error"]
    assert record["variants"][0]["path"] is None
    assert not list((home / "tmp").iterdir())
    assert_tidy(home)


def test_a_kill_in_every_stage_then_resume_gives_the_same_scores(finished, checkpoint, tmp_path):
    home, expected = tmp_path, json.loads((finished / "stdout.json").read_text())
    options = ["--precision", "q4_k_m", "--questions", "24", "--drift-windows", "2", "--prompt-lengths", "8"]
    process, killed, finished_at = product.start(home, "run", checkpoint("llama"), *options), set(), {}

    def kill_once_per_kind():
        for worker in product.workers(home):
            kind = Path(worker.info["cmdline"][-1]).name.split("-")[0]
            if kind not in killed:
                killed.add(kind)
                worker.kill()
        return process.poll() is not None

    while True:
        product.wait_for(kill_once_per_kind, every=0.02)
        product.finish(process)
        assert_tidy(home)
        for folder in (home / "stages").iterdir():  # Nothing that was finished is done again.
            assert finished_at.setdefault(folder.name, folder.stat().st_ino) == folder.stat().st_ino
        if (record := latest(home)).status == "done":
            break
        assert "was killed" in record.error
        process = product.start(home, "resume", "latest")

    assert killed >= {
        "source",
        "olive",
        "reference",
        "export_check",
        "check",
        "mmlu",
        "drift_reference",
        "drift",
        "speed",
    }
    ours, theirs = record.variants[0], expected["variants"][1]
    assert (ours.mmlu.chosen, ours.drift.kl, ours.files) == (
        theirs["mmlu"]["chosen"],
        theirs["drift"]["kl"],
        theirs["files"],
    )


def test_running_out_of_memory(checkpoint, tmp_path):
    """RoPE tables for this many positions take terabytes. The limit keeps the system from even trying."""
    source = shutil.copytree(checkpoint("llama"), tmp_path / "endless")
    config = json.loads((source / "config.json").read_text()) | {"max_position_embeddings": 2**40}
    (source / "config.json").write_text(json.dumps(config))
    process = product.start(tmp_path / "home", "run", source, *QUICK, "--force")
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (8 << 30, 8 << 30))
    assert "ran out of memory" in product.record(product.finish(process))["variants"][0]["error"]
    assert_tidy(tmp_path / "home")


def test_a_hung_stage_is_stopped(home, checkpoint):
    process = product.start(home, "run", checkpoint("llama"), *QUICK, OLIVE_PRESS_STALL_SECONDS="3")
    worker_of(home, "olive").suspend()
    assert "stopped as hung" in product.record(product.finish(process))["variants"][0]["error"]
    assert_tidy(home)


@pytest.mark.parametrize(
    ("how", "status"), [("ctrl-c", "interrupted"), ("kill", "interrupted"), ("cancel", "cancelled")]
)
def test_stopping_a_run(how, status, home, checkpoint):
    process = product.start(home, "run", checkpoint("llama"), *QUICK)
    worker = worker_of(home, "olive")
    if how == "cancel":
        worker.suspend()  # So that the run can't finish first.
        assert product.cli(home, "cancel", "latest").returncode == 0
    else:
        os.killpg(process.pid, signal.SIGINT if how == "ctrl-c" else signal.SIGKILL)
    done = product.finish(process)

    assert done.returncode == (-signal.SIGKILL if how == "kill" else 1)
    assert "Traceback" not in done.stderr
    record = latest(home)
    assert (record.status, record.variants[0].status) == (status, status)
    assert_tidy(home)


def test_a_killed_server_takes_its_run_up_again(home, checkpoint):
    with product.server(home) as server:
        run = Client(server.url, verbose=False).predict(
            str(checkpoint("llama")), "cpu", "int4-rtn", "none", api_name="/submit"
        )
        worker_of(home, "olive")
        server.kill()
    assert_tidy(home)
    assert latest(home).status == "interrupted"
    with product.server(home) as server:
        client = Client(server.url, verbose=False)
        product.wait_for(lambda: client.predict(run, api_name="/status")["status"] == "done", every=1)
        assert client.predict(run, api_name="/result")["variants"][0]["size_bytes"] > 0


def test_two_processes_share_a_store_and_never_overlap(home, checkpoint):
    options, most = ["--precision", "int4-rtn", "--measure", "speed", "--prompt-lengths", "8", "--json"], 0
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(product.cli, home, "run", checkpoint("llama"), *options) for _ in range(2)]
        while wait(runs, timeout=0.05).not_done:
            alive = [worker for worker in product.workers(home) if worker.is_running()]
            most = max(most, len({worker.info["cmdline"][-1] for worker in alive}))
    records = [product.record(run.result()) for run in runs]
    assert [record["status"] for record in records] == ["done", "done"]
    assert records[0]["variants"][0]["path"] == records[1]["variants"][0]["path"]
    assert sum(Store(home).log_tail(record["id"], 10**6).count("== Quantize") for record in records) == 1
    assert most == 1


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1200k", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)


def test_a_full_disk(small_disk, checkpoint):
    options = ["run", checkpoint("llama"), "--precision", "fp32", "--measure", "none"]
    refused = product.cli(small_disk, *options)
    assert (refused.returncode, "of disk" in refused.stderr) == (2, True)

    done = product.cli(small_disk, *options, "--force")
    assert done.returncode == 1
    assert "disk is full" in latest(small_disk).variants[0].error
    assert_tidy(small_disk)


def test_a_download_cut_short_is_never_used(hub, checkpoint, tmp_path):
    hub.host("alice/tiny", checkpoint("llama"), private=True)
    hub.cut_short["model.safetensors"] = 100
    variables = {"HF_HUB_CACHE": str(tmp_path / "cache"), "HF_TOKEN": stand_in.TOKENS["alice"]}
    home = tmp_path / "home"
    done = product.cli(home, "run", "alice/tiny", *QUICK, **variables)
    assert "model.safetensors could not be downloaded" in product.record(done)["variants"][0]["error"]
    assert not list((home / "stages").iterdir())

    hub.cut_short["model.safetensors"] = 1
    process = product.start(home, "resume", "latest", **variables)
    worker = worker_of(home, "olive")
    assert stand_in.TOKENS["alice"] not in str(worker.environ()) + str(worker.cmdline())
    assert worker.environ()["ORT_DISABLE_TELEMETRY"] == worker.environ()["CI"] == "1"
    process.terminate()
    product.finish(process)
    weights = next(home.glob("stages/source-*/model/model.safetensors"))
    assert weights.read_bytes() == (checkpoint("llama") / "model.safetensors").read_bytes()
    assert not [
        path for path in home.rglob("*") if path.is_file() and stand_in.TOKENS["alice"].encode() in path.read_bytes()
    ]


def test_a_changed_source_or_artifact_is_never_reused(home, checkpoint, tmp_path):
    store = Store(home)
    record = latest(home)

    def to_do(record):
        return {stage.label for stage, done in sizing.outline(store, stages.plan(record).wanted()).values() if not done}

    assert to_do(record) == set()
    with (Path(record.variants[0].path) / "model.onnx.data").open("r+b") as file:
        file.truncate(1000)
    assert to_do(record) == {"Quantize cpu-int8"}
    resumed = runs.carry_out(store, record.id, runs.reopen(store, record.id), None, threading.Event())
    redone = {step.label.split()[0].strip(":") for step in resumed.steps if not step.reused}
    assert (resumed.status, redone) == ("done", {"Quantize", "Check", "MMLU", "Drift", "Speed"})

    source = shutil.copytree(checkpoint("llama"), tmp_path / "source")
    proposal = runs.propose(store, RunSpec(model=str(source), measure="none"), None)
    runs.start(store, proposal).release()
    before = {stage.key for stage in stages.plan(proposal.record).wanted()}
    weights, stat = source / "model.safetensors", (source / "model.safetensors").stat()
    weights.write_bytes(weights.read_bytes()[:-2] + b"\1\1")
    os.utime(weights, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    runs.reopen(store, proposal.record.id).release()
    assert not before & {stage.key for stage in stages.plan(store.load(proposal.record.id)).wanted()}

"""The product as users start it: real processes."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]


def start(home, *arguments, app=ROOT / "app.py", **variables):
    return subprocess.Popen(
        [sys.executable, app, *map(str, arguments)],
        env=os.environ | {"OLIVE_PRESS_HOME": str(home)} | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=500)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def cli(home, *arguments, **variables):
    return finish(start(home, *arguments, **variables))


def record(done):
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def wait_for(condition, seconds=200, every=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(every)
    return found


def workers(home, kind=""):
    """The stage processes at work in the store `home`. Each works in a folder that is named for its kind."""
    found = []
    for process in psutil.process_iter(["cwd", "status"]):
        folder = Path(process.info["cwd"] or "/")
        is_ours = folder.is_relative_to(Path(home, "tmp")) and folder.name.startswith("scratch")
        if is_ours and folder.parent.name.startswith(kind) and process.info["status"] != psutil.STATUS_ZOMBIE:
            process.folder = folder.parent
            found.append(process)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def server(home, **options):
    port = free_port()
    process = start(home, "--host", "127.0.0.1", "--port", port, **options)
    process.url = f"http://127.0.0.1:{port}"

    def is_up():
        assert process.poll() is None, process.stderr.read()
        with contextlib.suppress(OSError), urllib.request.urlopen(process.url, timeout=5):
            return process.stdout.readline()

    try:
        wait_for(is_up, 120, 0.2)
        yield process
    finally:
        process.send_signal(signal.SIGTERM)
        print(finish(process).stderr)

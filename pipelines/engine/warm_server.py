"""A process that has imported what stages need, and forks one for each: `python -m pipelines.engine.warm_server FD`.

Each byte on its socket carries a connection, over which comes one request: to be a worker, or a server of more imports.
It ends when its socket is closed, and a worker is killed when its connection is.
"""

import gc
import importlib
import json
import os
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import psutil

from pipelines.engine import worker


def serve(control: socket.socket, *, is_warm: bool) -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system reaps what ends.
    while True:
        try:
            _, (descriptor,), _, _ = socket.recv_fds(control, 1, 1)
        except (OSError, ValueError):
            os._exit(0)
        if os.fork() == 0:
            try:
                control.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _answer(Connection(descriptor), is_warm)
            finally:
                os._exit(1)
        os.close(descriptor)


def _answer(connection: Connection, is_warm: bool) -> None:
    request = json.loads(connection.recv_bytes())
    if "modules" not in request:
        _keep(connection, request)
    if is_warm:
        preload(request["modules"])
        if not is_safe_to_fork():
            os.set_inheritable(connection.fileno(), True)
            os.execv(
                sys.executable, [sys.executable, "-P", "-u", "-m", __spec__.name, str(connection.fileno()), "cold"]
            )
    serve(socket.socket(fileno=connection.fileno()), is_warm=is_warm)


def preload(modules: list[str]) -> None:
    worker.hide_torchao()
    gc.disable()  # Collections find nothing while libraries load, and cost a second.
    for module in modules:
        with suppress(Exception):  # The stage that needs it will meet the same error, and report it.
            importlib.import_module(module)
    gc.freeze()  # Or every worker's first collection would copy every page.
    gc.enable()


def is_safe_to_fork() -> bool:
    """A child gets none of the other threads, whatever locks they held, and can't use a driver that was opened."""
    process = psutil.Process()
    with suppress(OSError):
        if any("/dev/nvidia" in str(path.readlink()) for path in Path("/proc/self/fd").iterdir() if path.exists()):
            return False
    return bool(process.num_threads() == 1)


def _keep(connection: Connection, request: dict[str, Any]) -> NoReturn:
    """Fork the worker, and send its process id and then its exit status."""
    if (child := os.fork()) == 0:
        connection.close()
        _become_worker(Path(request["folder"]), request["environment"], request["niceness"])

    def kill() -> None:
        for send in (os.killpg, os.kill):  # It may not have a group of its own yet.
            with suppress(OSError):
                send(child, signal.SIGKILL)

    def kill_when_abandoned() -> None:
        with suppress(EOFError, OSError):
            connection.recv_bytes()
        kill()

    threading.Thread(target=kill_when_abandoned, daemon=True).start()
    with suppress(OSError):
        connection.send_bytes(str(child).encode())
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with suppress(OSError):
        os.killpg(child, signal.SIGKILL)  # Whatever it had started.
    connection.send_bytes(str(status).encode())
    os._exit(0)


def _become_worker(folder: Path, environment: dict[str, str], niceness: int) -> NoReturn:
    try:
        os.setsid()
        with (folder / "log.txt").open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        os.chdir(folder / "scratch")
        os.environ.clear()
        os.environ.update(environment)
        with suppress(OSError):
            os.nice(niceness)
            # Linux shares the cores between sessions first, and the worker has one of its own.
            Path("/proc/self/autogroup").write_text(str(niceness))
        worker.main(folder)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    # macOS's own libraries can't be used after a fork, so there each worker imports for itself.
    serve(socket.socket(fileno=int(sys.argv[1])), is_warm=sys.platform == "linux" and "cold" not in sys.argv)

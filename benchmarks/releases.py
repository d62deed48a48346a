"""Running this checkout, or an earlier release from its history, as a user would."""

import compileall
import io
import os
import subprocess
import sys
import tarfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.harness import APP


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_bytes: int  # Of the command's own process.
    stdout: str


@dataclass(frozen=True)
class Release:
    name: str
    root: Path

    @classmethod
    def at(cls, name: str, commit: str, folder: Path) -> "Release":
        """It runs on the packages that are installed now."""
        archive = subprocess.run(["git", "archive", commit], cwd=APP.parent, capture_output=True, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        compileall.compile_dir(folder, quiet=1)
        return cls(name, folder)

    def python(self, home: Path, *arguments: object) -> subprocess.Popen[str]:
        variables = os.environ | {"OLIVE_PRESS_HOME": str(home), "PYTHONPATH": str(self.root)}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.root, env=variables, stdout=subprocess.PIPE, text=True)

    def cli(self, home: Path, *arguments: object, watch: Callable[[psutil.Process], None] | None = None) -> Finished:
        """`watch` is shown the process twice a second."""
        started, process, ended = time.perf_counter(), self.python(home, "app.py", *arguments), threading.Event()

        def keep_watching() -> None:
            while watch and not ended.wait(0.5):
                watch(psutil.Process(process.pid))

        watcher = threading.Thread(target=keep_watching)
        watcher.start()
        stdout = process.stdout.read()
        seconds = time.perf_counter() - started
        ended.set()
        watcher.join()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        return Finished(seconds, usage.ru_maxrss * 1024, stdout)


CURRENT = Release("now", APP.parent)

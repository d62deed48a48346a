"""Refusing an unknown lm-eval task before the run starts. Listing them is heavy, so a child process does it."""

import difflib
import functools
import json
import subprocess
import sys
from collections.abc import Sequence

from pipelines.engine.warm import child_environment
from pipelines.errors import Refused

_LIST = """
import json, sys
from lm_eval.tasks import TaskManager
print(json.dumps(TaskManager(include_path=sys.argv[1] or None).all_tasks))
"""


@functools.cache
def _built_in() -> list[str]:
    return _listed("")


def _listed(task_path: str) -> list[str]:
    done = subprocess.run(
        [sys.executable, "-c", _LIST, task_path], capture_output=True, text=True, env=child_environment({})
    )
    if done.returncode:
        raise Refused(f"lm-eval could not list its tasks ({done.stderr.strip().splitlines()[-1]}); check --task-path.")
    return list(json.loads(done.stdout.splitlines()[-1]))


def ensure_known(tasks: Sequence[str], task_path: str | None) -> None:
    known = _listed(task_path) if task_path else _built_in()
    for task in tasks:
        if task not in known:
            nearest = difflib.get_close_matches(task, known, 1, cutoff=0)[0]
            raise Refused(f"lm-eval has no task '{task}'; did you mean {nearest}?")

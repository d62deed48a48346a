"""Finished stages. One is there whole, with the files it wrote, or it is not there at all."""

import json
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipelines.plan.stages import Stage

RESULT = "result.json"


def seal(folder: Path, outcome: dict[str, Any]) -> None:
    """Record a stage's outcome with the size and time of each file, by which later damage is noticed."""
    files = {path.relative_to(folder).as_posix(): _mark(path) for path in folder.rglob("*") if path.is_file()}
    partial = folder / f"{RESULT}.partial"
    partial.write_text(json.dumps(outcome | {"id": secrets.token_hex(8), "files": files}), encoding="utf-8")
    partial.replace(folder / RESULT)


def _mark(path: Path) -> list[int]:
    stat = path.stat()
    return [stat.st_size, int(stat.st_mtime)]


def outcome(folder: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        found: dict[str, Any] = json.loads((folder / RESULT).read_text(encoding="utf-8"))
        if all(_mark(folder / name) == mark for name, mark in found["files"].items()):
            return found
    return None


def current(stages: Path, stage: Stage) -> dict[str, Any] | None:
    """A stage's outcome, unless it checked or measured a model that has been built again since."""
    found, model = outcome(stages / stage.key), stage.inputs.get("model")
    if found and stage.kind != "olive" and isinstance(model, Stage) and model.kind == "olive":
        built = outcome(stages / model.key)
        if built and built["id"] != found["model_id"]:
            return None
    return found


def discard(folder: Path) -> None:
    """The result goes first, so that a half-deleted stage never looks whole. Links are not followed."""
    if folder.is_symlink() or folder.is_file():
        folder.unlink()
    elif folder.exists():
        (folder / RESULT).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)

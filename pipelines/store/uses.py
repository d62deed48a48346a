"""Which of the store's folders a run uses, and for what. The database keeps this, so cleaning reads no record."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pipelines.record import Record
from pipelines.stages.base import Stage, data_path, stage_path

Role = Literal["artifact", "evidence", "cache"]
Uses = dict[str, Role]
_WITHIN = re.compile(r".*/((?:stages/(?:olive|source)-[0-9a-f]{20}/model)|(?:uploads/[0-9a-f]{16}/[^/]+))")
_CACHES_IN_FORMAT_1 = ("olive-", "drift_reference-", "reference-", "source-")


def within_store(path: str | None) -> str | None:
    """The part of an artifact's or an upload's path that stays the same when the store is moved."""
    found = _WITHIN.fullmatch(path or "")
    return found[1] if found else None


def _entries(paths: Iterable[str | None], role: Role) -> Uses:
    return {inner.rpartition("/")[0]: role for path in paths if (inner := within_store(path))}


def _named(given: Iterable[str | None], data: Iterable[str], artifacts: Iterable[str | None]) -> Uses:
    inputs: Uses = dict.fromkeys(map(data_path, data), "evidence")
    return inputs | _entries(given, "evidence") | _entries(artifacts, "artifact")


def of_record(record: Record) -> Uses:
    fingerprints = (data.fingerprint for data in record.data.values())
    return _named([record.source.location, record.spec.audio], fingerprints, (v.path for v in record.variants))


def of_stages(stages: Iterable[Stage[Any]]) -> Uses:
    uses: Uses = {}
    for stage in stages:
        for path, disposable in ({stage_path(stage.key): stage.disposable} | stage.side_folders).items():
            uses[path] = "cache" if disposable else "evidence"
    return uses


def of_format_1(
    steps: list[dict[str, Any]], given: list[str | None], data: list[str], artifacts: list[str | None]
) -> Uses:
    """Format 1 told what a run used by its steps' keys."""
    uses: Uses = {}
    for key in (step["key"] for step in steps):
        uses[stage_path(key)] = "cache" if key.startswith(_CACHES_IN_FORMAT_1) else "evidence"
        if key.startswith(("olive-", "source-")):
            uses[f"answers/{key}"] = "evidence"
    return uses | _named(given, data, artifacts)


def rebase(record: Record, home: Path) -> None:
    """Point the record's paths into this store, which may have been moved or copied since they were written."""
    for result in record.results:
        if result.path:
            result.path = str(home.joinpath(*Path(result.path).parts[-3:]))

    def moved(path: str | None) -> str | None:
        inner = within_store(path)
        return str(home / inner) if inner and (home / inner).exists() else None

    if location := moved(record.source.location):
        record.source.location = location
    if audio := moved(record.spec.audio):
        record.spec = record.spec.model_copy(update={"audio": audio})

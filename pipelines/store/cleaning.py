"""What takes the store's space, and freeing it without touching what a run still uses."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from pipelines.errors import Refused
from pipelines.record import ACTIVE, Record
from pipelines.store import stage_cache
from pipelines.store.database import Store

_STRAY_S = 24 * 3600


class Usage(NamedTuple):
    kind: str
    bytes: int


def size_of(path: Path) -> int:
    """Links count as themselves: what they point at is outside the store."""
    total = 0
    for folder, _, names in (
        [(str(path.parent), [], [path.name])] if not path.is_dir() or path.is_symlink() else os.walk(path)
    ):
        for name in names:
            try:
                total += os.lstat(os.path.join(folder, name)).st_size  # noqa: PTH118
            except FileNotFoundError:
                continue
    return total


def _artifacts(record: Record) -> set[str]:
    return {f"stages/{Path(variant.path).parent.name}" for variant in record.variants if variant.path}


def _touched(store: Store, record: Record) -> set[str]:
    """Everything the run made or reused, as paths within the store."""
    keys = {step.key for step in record.steps}
    paths = {f"{folder}/{key}" for key in keys for folder in ("stages", "answers")} | _artifacts(record)
    if (source := Path(record.source.location)).is_relative_to(store.home / "stages"):  # An earlier run's variant.
        paths.add(f"stages/{source.parent.name}")
    if record.spec.audio:
        paths.add(f"uploads/{Path(record.spec.audio).parent.name}")
    return paths | {f"inputs/{data.fingerprint}" for data in record.data.values()}


def _is_cache(path: str, record: Record) -> bool:
    """Float exports and the baseline's logits are large, and only speed up later runs."""
    made_again = ("stages/olive-", "stages/drift_reference-", "stages/reference-", "stages/source-")
    is_source = Path(record.source.location).parent.name == Path(path).name
    return path.startswith(made_again) and path not in _artifacts(record) and not is_source


def _records(store: Store) -> list[Record]:
    return [store.load(summary.id) for summary in store.summaries()]


def _entries(store: Store) -> set[str]:
    return {
        f"{folder}/{path.name}"
        for folder in ("stages", "answers", "inputs", "uploads")
        for path in (store.home / folder).iterdir()
    }


def _kept(store: Store, records: list[Record]) -> set[str]:
    return {
        path
        for record in records
        for path in _touched(store, record)
        if record.status in (*ACTIVE, "interrupted") or not _is_cache(path, record)
    }


def usage(store: Store) -> tuple[list[Usage], dict[str, int]]:
    """Bytes by kind, and the artifacts' bytes by run. An artifact that two runs share counts for both."""
    records = _records(store)
    sizes = {path: size_of(store.home / path) for path in _entries(store)}
    artifacts, kept = {path for record in records for path in _artifacts(record)}, _kept(store, records)
    kinds = [
        Usage("Artifacts", sum(size for path, size in sizes.items() if path in artifacts)),
        Usage(
            "Questions, answers and measurements", sum(size for path, size in sizes.items() if path in kept - artifacts)
        ),
        Usage("Cache that cleaning frees", sum(size for path, size in sizes.items() if path not in kept)),
        Usage("Work in progress", size_of(store.home / "tmp")),
        Usage("Records and logs", size_of(store.home / "runs") + size_of(store.home / "runs.sqlite")),
    ]
    return kinds, {record.id: sum(sizes.get(path, 0) for path in _artifacts(record)) for record in records}


def _remove(store: Store, paths: set[str]) -> int:
    freed = 0
    for path in paths:
        with store.lock(Path(path).name):
            freed += size_of(store.home / path)
            stage_cache.discard(store.home / path)
    return freed


def delete(store: Store, run_id: str) -> int:
    """Delete a run and whatever only it used. Returns the bytes freed."""
    if not (lock := store.claim(run_id, wait_s=0.5)):
        raise Refused(f"Run {run_id} is still going; cancel it first.")
    try:
        with store.lock("cleaning"):
            own = _touched(store, store.load(run_id))
            store.remove(run_id)
            store.log_path(run_id).unlink(missing_ok=True)
            stage_cache.discard(store.home / "tmp" / run_id)
            others = {path for record in _records(store) for path in _touched(store, record)}
            return _remove(store, (own - others) & _entries(store))
    finally:
        lock.release()


def clean(store: Store) -> int:
    """Free what no run needs. Every artifact and every answer of a listed run stays."""
    with store.lock("cleaning"):
        records = _records(store)
        running = {record.id for record in records if record.status in ACTIVE}
        known = {record.id for record in records}
        strays = {
            f"tmp/{path.name}"
            for path in (store.home / "tmp").iterdir()
            if path.name not in running and (path.name in known or time.time() - path.lstat().st_mtime > _STRAY_S)
        }
        return _remove(store, (_entries(store) - _kept(store, records)) | strays)

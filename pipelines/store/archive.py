"""Keeping finished runs' records in a mounted folder, where the store itself is lost at every restart.

A mount's file locks can't be trusted with SQLite, so this is one plain file per run.
"""

import json
import logging
from pathlib import Path

from pipelines.record import ACTIVE, Record
from pipelines.store.database import Store

logger = logging.getLogger(__name__)


class Archive:
    def __init__(self, folder: Path, store: Store) -> None:
        self._folder, self._store = folder, store
        folder.mkdir(parents=True, exist_ok=True)

    def keep(self, run_id: str) -> None:
        summary = self._store.summary(run_id)
        if summary and summary.status not in (*ACTIVE, "interrupted"):
            partial = self._folder / f"{run_id}.partial"
            entry = {"owner": summary.owner, "record": self._store.load(run_id).model_dump(mode="json")}
            partial.write_text(json.dumps(entry), encoding="utf-8")
            partial.replace(self._folder / f"{run_id}.json")

    def forget(self, run_id: str) -> None:
        (self._folder / f"{run_id}.json").unlink(missing_ok=True)

    def restore(self) -> None:
        found = []
        for path in self._folder.glob("*.json"):
            try:
                entry = json.loads(path.read_text(encoding="utf-8"))
                found.append((Record.model_validate(entry["record"]), entry["owner"]))
            except (ValueError, KeyError, TypeError):
                logger.warning("%s is not a run's record, and was left alone.", path.name)
        for record, owner in sorted(found, key=lambda pair: pair[0].created):
            if not self._store.summary(record.id):
                self._store.add(record, {}, owner=owner, unattended=True)

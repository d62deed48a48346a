"""The store: one folder with SQLite for runs and the queue, and plain files for everything large."""

import difflib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
from filelock import FileLock, Timeout

from pipelines.errors import Refused
from pipelines.record import ACTIVE, Record, Status

# Never edit one that has been released; add the next. The position is SQLite's user_version.
MIGRATIONS = (
    (
        """CREATE TABLE runs (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            owner TEXT,
            created TEXT NOT NULL,
            status TEXT NOT NULL,
            model TEXT NOT NULL,
            variants TEXT NOT NULL,
            unattended INTEGER NOT NULL,
            cancel INTEGER NOT NULL DEFAULT 0,
            version INTEGER NOT NULL DEFAULT 0,
            record TEXT NOT NULL)""",
        "CREATE INDEX runs_by_status ON runs (status)",
        "CREATE INDEX runs_by_owner ON runs (owner, number)",
    ),
)
_SUMMARY = "SELECT id, owner, created, status, model, variants, unattended, version FROM runs"


class Summary(NamedTuple):
    id: str
    owner: str | None
    created: str
    status: Status
    model: str
    variants: str
    unattended: bool  # A server's queue runs it, and takes it up again after a restart.
    version: int


def default_home() -> Path:
    return Path(os.environ.get("OLIVE_PRESS_HOME") or platformdirs.user_data_dir("olive-press")).expanduser()


class Store:
    def __init__(self, home: Path | None = None) -> None:
        self.home = (home or default_home()).resolve()
        try:
            for name in ("runs", "stages", "inputs", "answers", "uploads", "locks", "tmp"):
                (self.home / name).mkdir(parents=True, exist_ok=True)
            self._migrate()
        except (OSError, sqlite3.DatabaseError) as error:
            raise Refused(
                f"The store at {self.home} can't be opened ({error}); set OLIVE_PRESS_HOME to a usable folder."
            ) from None

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.home / "runs.sqlite", timeout=60)) as connection, connection:
            yield connection

    def _rows(self, statement: str, *values: Any) -> list[Any]:
        with self._database() as database:
            return database.execute(statement, values).fetchall()

    def _migrate(self) -> None:
        if self._rows("PRAGMA user_version")[0][0] == len(MIGRATIONS):
            return
        with self.lock("migration"), self._database() as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > len(MIGRATIONS):
                raise Refused(f"The store at {self.home} was written by a newer Olive Press; upgrade this one.")
            database.execute("BEGIN IMMEDIATE")
            for statements in MIGRATIONS[version:]:
                for statement in statements:
                    database.execute(statement)
            database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def lock(self, name: str) -> FileLock:
        """The system releases it when its process dies, however that happens."""
        return FileLock(self.home / "locks" / name, thread_local=False)

    def claim(self, run_id: str, wait_s: float = 0) -> FileLock | None:
        """The lock that whoever carries out a run holds, if it is free."""
        lock = self.lock(f"run-{run_id}")
        try:
            lock.acquire(timeout=wait_s)
        except Timeout:
            return None
        return lock

    def add(
        self, record: Record, contents: dict[str, str], *, owner: str | None = None, unattended: bool = False
    ) -> None:
        with self.lock("cleaning"):
            for fingerprint, content in contents.items():
                partial = self.home / "tmp" / f"{record.id}.input"
                partial.write_bytes(content.encode())
                partial.replace(self.home / "inputs" / fingerprint)
            names = ", ".join(variant.name for variant in record.variants)
            values = (record.id, owner, record.created, record.status, record.source.name, names, unattended)
            columns = "id, owner, created, status, model, variants, unattended, record"
            self._rows(
                f"INSERT INTO runs ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *values, record.model_dump_json()
            )

    def save(self, record: Record) -> None:
        statement = "UPDATE runs SET status = ?, record = ?, version = version + 1 WHERE id = ?"
        self._rows(statement, record.status, record.model_dump_json(), record.id)

    def requeue(self, record: Record, *, unattended: bool) -> None:
        record.status, record.error, record.finished = "queued", None, None
        self._rows("UPDATE runs SET cancel = 0, unattended = ? WHERE id = ?", unattended, record.id)
        self.save(record)

    def remove(self, run_id: str) -> None:
        self._rows("DELETE FROM runs WHERE id = ?", run_id)

    def summary(self, run_id: str) -> Summary | None:
        return next(map(Summary._make, self._rows(f"{_SUMMARY} WHERE id = ?", run_id)), None)

    def summaries(self, *, owner: str | None = None, limit: int = -1) -> list[Summary]:
        """Newest first. Everyone's, unless `owner` is given."""
        self.notice_interruptions()
        rows = self._rows(f"{_SUMMARY} WHERE ? IS NULL OR owner = ? ORDER BY number DESC LIMIT ?", owner, owner, limit)
        return list(map(Summary._make, rows))

    def active(self) -> list[Summary]:
        """Oldest first."""
        return list(map(Summary._make, self._rows(f"{_SUMMARY} WHERE status IN (?, ?) ORDER BY number", *ACTIVE)))

    def waiting(self) -> list[Summary]:
        """What a server should take up, oldest first."""
        self.notice_interruptions()
        rows = self._rows(f"{_SUMMARY} WHERE status IN ('queued', 'interrupted') AND unattended ORDER BY number")
        return list(map(Summary._make, rows))

    def resolve(self, name: str) -> str:
        """A run's id from the id itself, a unique beginning of it, or `latest`."""
        name, ids = name.strip(), [row[0] for row in self._rows("SELECT id FROM runs ORDER BY number DESC")]
        matches = ids[:1] if name == "latest" else [run_id for run_id in ids if name and run_id.startswith(name)]
        if len(matches) == 1:
            return str(matches[0])
        nearest = matches or difflib.get_close_matches(name, ids, 1, cutoff=0.8)
        hint = f"did you mean {nearest[0]}?" if nearest else "`olive-press list` shows the ids."
        raise Refused(f"'{name}' names {'several runs' if matches else 'no run'}; {hint}")

    def load(self, run_id: str) -> Record:
        rows = self._rows("SELECT record FROM runs WHERE id = ?", run_id)
        if not rows:
            raise Refused(f"There is no run {run_id}; it may have been deleted.")
        record = Record.model_validate_json(rows[0][0])
        for result in record.results:  # The store may have been moved since.
            if result.path:
                result.path = str(self.home.joinpath(*Path(result.path).parts[-3:]))
        return record

    def get(self, run_id: str) -> Record:
        """A record with its true status."""
        self.notice_interruptions()
        return self.load(run_id)

    def notice_interruptions(self) -> None:
        """A run that says it is running, and whose lock nobody holds, has lost its process."""
        for summary in self.active():
            if (summary.status == "running" or not summary.unattended) and (lock := self.claim(summary.id)):
                with suppress(Refused, sqlite3.OperationalError):
                    record = self.load(summary.id)
                    if record.status == summary.status:
                        stop(record, "interrupted", "The process that ran it was stopped; resume it to go on.")
                        self.save(record)
                lock.release()

    def request_cancel(self, run_id: str) -> None:
        self._rows("UPDATE runs SET cancel = 1 WHERE id = ?", run_id)

    def cancel_requested(self, run_id: str) -> bool:
        return self._rows("SELECT cancel FROM runs WHERE id = ?", run_id) != [(0,)]

    def log_path(self, run_id: str) -> Path:
        return self.home / "runs" / f"{run_id}.log"

    def log_tail(self, run_id: str, size: int = 20_000) -> str:
        with suppress(FileNotFoundError), self.log_path(run_id).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read().decode(errors="replace")
        return ""


def stop(record: Record, status: Status, reason: str | None) -> None:
    """End a run early, leaving nothing in it that claims to be queued or running."""
    record.status, record.error = status, reason
    for part in (*record.results, *record.steps):
        if part.status in ACTIVE:  # type: ignore[attr-defined]
            part.status = status  # type: ignore[attr-defined]

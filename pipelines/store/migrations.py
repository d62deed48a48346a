"""The database's formats. Never edit a released migration; add the next. Its position is SQLite's user_version."""

import json
import sqlite3

from pipelines.store import uses


def _runs(database: sqlite3.Connection) -> None:
    database.execute(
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
            record TEXT NOT NULL)"""
    )
    database.execute("CREATE INDEX runs_by_status ON runs (status)")
    database.execute("CREATE INDEX runs_by_owner ON runs (owner, number)")


def index_uses(database: sqlite3.Connection, schema: str = "main") -> None:
    database.execute(
        f"CREATE TABLE {schema}.uses (run TEXT, path TEXT, role TEXT NOT NULL, PRIMARY KEY (run, path)) WITHOUT ROWID"
    )
    for run_id, text in database.execute("SELECT id, record FROM runs"):
        record = json.loads(text)
        found = uses.of_format_1(
            record["steps"],
            [record["source"]["location"], record["spec"]["audio"]],
            [data["fingerprint"] for data in record["data"].values()],
            [variant["path"] for variant in record["variants"]],
        )
        database.executemany("INSERT INTO uses VALUES (?, ?, ?)", [(run_id, *use) for use in found.items()])


MIGRATIONS = (_runs, index_uses)

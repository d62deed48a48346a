"""File locks, by which processes share a store. The system releases one when its process dies, however that happens."""

import fcntl
from pathlib import Path

from filelock import FileLock, Timeout


def at(path: Path) -> FileLock:
    return FileLock(path, thread_local=False)


def take(lock: FileLock, wait_s: float = 0) -> bool:
    try:
        lock.acquire(timeout=wait_s)
    except Timeout:
        return False
    return True


def is_held(path: Path) -> bool:
    """It writes nothing, so it works in a store that is read-only or full."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    return False

"""The two ways things go wrong. Each message gives the cause and the remedy."""

import errno
import sqlite3

DISK_FULL = "The disk is full; free some space (`olive-press clean` or `delete`) and try again, or resume the run."
READ_ONLY = "The store can't be written; make it writable, or set OLIVE_PRESS_HOME to a copy that is."
OUT_OF_MEMORY = "close other programs, or choose a smaller model or a lower effort, and resume the run."


class Refused(Exception):  # noqa: N818
    """The input can't be used, and nothing was started. The CLI exits with 2."""


class Failed(Exception):  # noqa: N818
    """Something went wrong while running. The CLI exits with 1."""


def is_disk_full(error: BaseException) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
    # Native libraries pass the system's words on in errors of their own.
    return getattr(error, "errno", None) in {errno.ENOSPC, errno.EDQUOT} or "No space left on device" in str(error)


def explain(error: BaseException) -> str:
    """Any error as a message."""
    text = str(error)
    if is_disk_full(error):
        return DISK_FULL
    if isinstance(error, MemoryError) or any(
        sign in text for sign in ("allocate memory", "bad_alloc", "out of memory")
    ):
        return f"It ran out of memory; {OUT_OF_MEMORY}"
    return text if isinstance(error, Failed | Refused) else f"{type(error).__name__}: {text}"

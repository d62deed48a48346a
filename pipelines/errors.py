"""The two ways things go wrong. Each message gives the cause and the remedy."""

import errno
import sqlite3

# Remedies that need a terminal. The page and the API have words of their own for them.
SIGN_IN = "sign in with `hf auth login` or set HF_TOKEN"
FREE_SPACE = "free some space (`olive-press clean` or `delete`)"
ASK_DOCTOR = "run `olive-press doctor`"
LIST_OPTIONS = "see `olive-press run --help`"
LIST_FAMILIES = "`olive-press catalog`"
LIST_RUNS = "`olive-press list`"

DISK_FULL = f"The disk is full; {FREE_SPACE} and try again, or resume the run."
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

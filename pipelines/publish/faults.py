"""The Hub's faults during a push: which are worth another try, and what each means."""

import re
import time
from collections.abc import Callable
from typing import TypeVar

import httpx2

from pipelines import hub, privacy
from pipelines.publish.destination import Destination

T = TypeVar("T")
# The client wraps a failed transfer in a RuntimeError or ValueError, and Xet's own errors are mostly OSErrors.
FAULTS = (httpx2.HTTPError, OSError, RuntimeError, ValueError)
TRIES = 4
_LONGEST_WAIT_S = 60
_XET_STATUS = re.compile(r"HTTP status \w+ error \((\d{3})")


def is_passing(error: httpx2.HTTPError) -> bool:
    status = hub.status_of(error)
    return not status or status in {408, 429} or status >= 500


def pause(error: httpx2.HTTPError, attempt: int) -> None:
    asked = getattr(getattr(error, "response", None), "headers", {}).get("Retry-After", "")
    time.sleep(min(int(asked) if asked.isdigit() else 2**attempt, _LONGEST_WAIT_S))


def retrying(action: Callable[[], T]) -> T:
    """The client retries transfers, but not creating a repository or listing it."""
    for attempt in range(TRIES - 1):
        try:
            return action()
        except httpx2.HTTPError as error:
            if not is_passing(error):
                raise
            pause(error, attempt)
    return action()


def _forbidden(where: Destination) -> str:
    if where.pull_request:
        return f"The token may not open a pull request on {where.repo} (403); use one with write access."
    if where.token.startswith("hf_oauth_"):
        return (
            f"Your sign-in may not write to {where.repo} (403), only to repositories that this Space made for you; "
            "give a token with write access there, or open a pull request."
        )
    return f"The token may not write to {where.repo} (403); use one with write access there, or open a pull request."


def explain(error: BaseException, where: Destination) -> str:
    cause = error
    while cause.__cause__ and not hub.status_of(cause) and not isinstance(cause, httpx2.TransportError):
        cause = cause.__cause__
    status = hub.status_of(cause)
    if in_text := _XET_STATUS.search(str(cause)):
        status = int(in_text[1])
    known = {
        401: "The Hub did not accept the token (401); sign in again, or make a new token with write access.",
        402: "The Hub wants a paid plan or more storage for this (402); see the account's billing settings.",
        403: _forbidden(where),
        404: f"The token can't see {where.repo} (404); check the name, or use a token with access there.",
        412: f"Someone changed {where.repo} during the push (412); push again.",
        429: "The Hub is limiting requests (429); wait a few minutes and push again.",
    }
    if status in known:
        return known[status]
    if status and status >= 500:
        return f"The Hub is having trouble ({status}); push again later."
    if not status and isinstance(cause, httpx2.TransportError | ConnectionError | TimeoutError):
        return "The connection to the Hub was lost; check it and push again."
    return privacy.redact(f"The upload failed: {' '.join(str(error).split()).rstrip('.')}.", [where.token])

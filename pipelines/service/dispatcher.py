"""The server's queue. It lives in the store, so closing a tab or restarting the server loses nothing."""

import logging
import threading
import time
from collections.abc import Callable

from pipelines.engine import warm
from pipelines.service import runs
from pipelines.store.database import Store, Summary

logger = logging.getLogger(__name__)
_WARM_S = 600  # After this long without a run, the warm servers' memory is given back.


class Dispatcher:
    def __init__(self, store: Store, machine_token: Callable[[], str | None]) -> None:
        self._store, self._machine_token = store, machine_token
        self.tokens: dict[str, str] = {}  # A visitor's, by run, in memory only.
        self.after_run: Callable[[str], None] = lambda run_id: None
        self._stop, self._wake = threading.Event(), threading.Event()
        self._busy_at = time.monotonic()
        self._threads = [threading.Thread(target=self._serve, daemon=True) for _ in range(runs.at_once())]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def wake(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stop.set()
        self._wake.set()
        for thread in self._threads:
            thread.join(10)

    def _serve(self) -> None:
        while not self._stop.is_set():
            try:
                if any(map(self._take, self._store.waiting())):
                    continue
                self._cool_when_idle()
            except Exception:  # Such as a full disk. The queue must outlive it.
                logger.exception("The queue could not go on; trying again.")
            self._wake.wait(2)
            self._wake.clear()

    def _cool_when_idle(self) -> None:
        if self._store.active():
            self._busy_at = time.monotonic()
        elif time.monotonic() - self._busy_at > _WARM_S:
            warm.stop()

    def _take(self, summary: Summary) -> bool:
        if self._stop.is_set() or not (lock := self._store.claim(summary.id)):
            return False
        current = self._store.summary(summary.id)
        if not current or current.status not in {"queued", "interrupted"}:
            lock.release()
            return False
        token = self.tokens.pop(summary.id, None if summary.owner else self._machine_token())
        runs.carry_out(self._store, summary.id, lock, token, self._stop)
        self._busy_at = time.monotonic()
        self.after_run(summary.id)
        return True

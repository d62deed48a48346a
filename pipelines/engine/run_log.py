"""A run's log. Stages overlap, so it says whose lines follow whenever that changes."""

from contextlib import suppress
from pathlib import Path

from pipelines import privacy


class RunLog:
    def __init__(self, path: Path, token: str | None) -> None:
        self._path, self._token = path, token
        self._speaker: str | None = None

    def redact(self, text: str) -> str:
        return privacy.redact(text, [self._token])

    def begin(self, label: str) -> None:
        self._speaker = label
        self._append(f"\n== {label}\n")

    def write(self, label: str, text: str) -> None:
        if text and label != self._speaker:
            self._speaker, text = label, f"\n-- {label}, continued\n{text}"
        if text:
            self._append(text)

    def _append(self, text: str) -> None:
        with suppress(OSError), self._path.open("a", encoding="utf-8") as file:
            file.write(self.redact(text))

"""Calibration results on disk, so that a model's other backends and sizes need not calibrate again."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor


class CalibrationCache:
    """The folder belongs to one source model and one text. Losing it costs only time."""

    def __init__(self, folder: Path | None, *settings: object) -> None:
        self._folder, self._settings = folder, settings

    def _path(self, key: tuple[object, ...]) -> Path | None:
        return self._folder and self._folder / hashlib.sha256(repr((self._settings, key)).encode()).hexdigest()[:32]

    def get(self, *key: object, device: torch.device) -> list[Tensor] | None:
        if path := self._path(key):
            with suppress(OSError, RuntimeError, EOFError):
                return list(torch.load(path, map_location=device, weights_only=True))
        return None

    def put(self, *key: object, tensors: list[Tensor]) -> None:
        if path := self._path(key):
            with suppress(OSError, RuntimeError):
                path.parent.mkdir(parents=True, exist_ok=True)
                torch.save(tensors, partial := path.with_suffix(f".{os.getpid()}"))
                partial.replace(path)

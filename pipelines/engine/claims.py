"""Sharing the machine among all processes that use a store.

A claim is a held lock whose file name says what it takes, so it needs no room on the disk and dies with its process.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil
from filelock import FileLock

from pipelines import machine
from pipelines.engine import packing
from pipelines.engine.packing import Demand, Room
from pipelines.store import locks
from pipelines.store.database import Store

# Stages overlap within this share of the memory, so a run peaks no higher than this or its largest stage.
_OVERLAP_SHARE = 0.25


@dataclass(frozen=True)
class Claim:
    cores: int
    gpu: str | None
    held: list[FileLock]

    def release(self) -> None:
        for lock in self.held:
            lock.release()
        Path(self.held[0].lock_file).unlink(missing_ok=True)


def any_held(store: Store) -> bool:
    return any(map(locks.is_held, (store.home / "locks").glob("claim_*")))


class Claims:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._door = store.lock("door")

    def grant(self, ready: Sequence[Demand], *, is_busy: bool) -> dict[int, Claim]:
        """Whoever has nothing running and finds no room stays at the door, so that nobody can overtake it for ever."""
        if not ready or not (self._door.is_locked or locks.take(self._door)):
            return {}
        room, gpus = self._room()
        granted = {}
        for index, cores in packing.choose(ready, room).items():
            demand, timing = ready[index], self._store.lock("timing")
            if demand.alone and not locks.take(timing):  # Someone is chatting with a build.
                break
            gpu = gpus.pop(0) if demand.gpu and gpus else None
            memory = machine.memory_bytes() if demand.alone else int(demand.memory_bytes)
            lock = self._store.lock(f"claim_{cores}_{memory}_{gpu or ''}_{secrets.token_hex(4)}")
            lock.acquire()
            granted[index] = Claim(cores, gpu, [lock, timing] if demand.alone else [lock])
        if granted or is_busy:
            self.leave()
        return granted

    def leave(self) -> None:
        self._door.release()

    def _room(self) -> tuple[Room, list[str]]:
        cores, gpus, claimed = machine.cores(), [gpu["index"] for gpu in machine.gpus()], list[int]()
        for path in (self._store.home / "locks").glob("claim_*"):
            if not locks.is_held(path):
                path.unlink(missing_ok=True)
                continue
            _, taken, memory, gpu, _ = path.name.split("_")
            cores -= int(taken)
            gpus = [index for index in gpus if index != gpu]
            claimed.append(int(memory))
        spare = min(_OVERLAP_SHARE * machine.memory_bytes(), psutil.virtual_memory().available) - sum(claimed)
        return Room(max(cores, 0), spare, len(gpus), is_idle=not claimed), gpus

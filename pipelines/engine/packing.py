"""Which of the stages that are ready start now, and with how many cores. It touches nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

_BRIEF_S = 40  # Up to this, little is lost by running on too few cores.


@dataclass(frozen=True)
class Demand:
    memory_bytes: float
    seconds: float
    parallel: bool = True
    alone: bool = False
    gpu: bool = False


@dataclass(frozen=True)
class Room:
    """What running stages have left of the machine."""

    cores: int
    memory_bytes: float  # For overlapping. A stage that needs more runs by itself.
    gpus: int
    is_idle: bool


def choose(ready: Sequence[Demand], room: Room) -> dict[int, int]:
    """An index of `ready`, which is in order of urgency -> its cores.

    Two stages on a core each do more than one after the other on both, since no thread waits for another.
    """
    overlapping = [index for index, demand in enumerate(ready) if not demand.alone]
    if not overlapping:
        return {0: room.cores} if ready and room.is_idle else {}
    chosen: dict[int, int] = {}
    memory, gpus, greedy = room.memory_bytes, room.gpus, _wanting_all_cores(ready, overlapping, room)
    for index in overlapping:
        demand, is_first = ready[index], room.is_idle and not chosen
        if index in greedy:
            return {index: room.cores} if is_first else _spread(chosen, ready, room.cores)
        fits = demand.memory_bytes <= memory and (gpus > 0 or not demand.gpu)
        if len(chosen) < room.cores and (is_first or fits):
            chosen[index] = 1
            memory, gpus = memory - demand.memory_bytes, gpus - demand.gpu
    return _spread(chosen, ready, room.cores)


def _wanting_all_cores(ready: Sequence[Demand], overlapping: list[int], room: Room) -> set[int]:
    """A stage keeps the cores that it starts with, so a long one would leave the rest idle when its company ends.

    The longest is settled first, since one that waits for all cores is no company for the others.
    """
    greedy: set[int] = set()
    for index in sorted(overlapping, key=lambda index: -ready[index].seconds):
        demand, others = ready[index], [ready[other] for other in overlapping if other not in {index, *greedy}]
        company = [other for other in others if other.memory_bytes + demand.memory_bytes <= room.memory_bytes]
        if demand.parallel and demand.seconds > _BRIEF_S + 2 * sum(other.seconds for other in company):
            greedy.add(index)
    return greedy


def _spread(chosen: dict[int, int], ready: Sequence[Demand], cores: int) -> dict[int, int]:
    """Give each spare core to the stage that would otherwise end last."""
    growing = [index for index in chosen if ready[index].parallel]
    while growing and sum(chosen.values()) < cores:
        chosen[max(growing, key=lambda index: ready[index].seconds / chosen[index])] += 1
    return chosen

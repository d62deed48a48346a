"""Choosing each matrix's format."""

import re
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Option = TypeVar("Option")
_STEPS = 100_000


def cheapest(choices: Mapping[Item, Mapping[Option, tuple[int, float]]], budget: int) -> dict[Item, Option]:
    """One option per item, with costs within `budget` and the least total loss. A choice is (cost, loss)."""
    floors = {item: min(cost for cost, _ in options.values()) for item, options in choices.items()}
    spare = budget - sum(floors.values())
    if spare < 0:
        raise ValueError(f"The budget of {budget} is below the least possible cost, {budget - spare}.")
    unit = max(1, -(-spare // _STEPS))
    best = np.zeros(spare // unit + 1)
    steps = []
    for item, options in choices.items():
        units = [-(-(cost - floors[item]) // unit) for cost, _ in options.values()]
        table = np.full((len(options), len(best)), np.inf)
        for row, used, (_, loss) in zip(table, units, options.values(), strict=True):
            row[used:] = best[: max(0, len(best) - used)] + loss
        steps.append((item, units, table.argmin(0).astype(np.uint8)))
        best = table.min(0)
    chosen, left = {}, len(best) - 1
    for item, units, picks in reversed(steps):
        chosen[item] = list(choices[item])[picks[left]]
        left -= units[picks[left]]
    return chosen


def raised_by_position(name: str, layers: int) -> bool:
    """The rule `k_quant_mixed`: QKV and down_proj in the outer eighths and in every third layer between."""
    found = re.search(r"layers\.(\d+)\..*\b(qkv|q|k|v|down)_proj$", name)
    if not found:
        return False
    layer = int(found[1])
    return layer < layers / 8 or layer >= 7 * layers / 8 or (layer - layers // 8) % 3 == 2

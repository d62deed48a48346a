"""Choosing each matrix's format."""

import re
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

import numpy as np

Item = TypeVar("Item")
Option = TypeVar("Option")
_STEPS = 100_000
_TRADES = 2


class Allocation(Generic[Item, Option]):
    """One option per item, with the least total loss at each total cost. A choice is (cost, loss)."""

    def __init__(self, choices: Mapping[Item, Mapping[Option, tuple[int, float]]]) -> None:
        self._choices = choices
        costs = {item: [cost for cost, _ in options.values()] for item, options in choices.items()}
        self.least = sum(map(min, costs.values()))
        self._unit = max(1, -(-(sum(map(max, costs.values())) - self.least) // _STEPS))
        self._units = {item: [-(-(cost - min(own)) // self._unit) for cost in own] for item, own in costs.items()}
        self._losses = np.zeros(sum(map(max, self._units.values())) + 1)
        self._picks = {}
        for item, options in choices.items():
            table = np.full((len(options), len(self._losses)), np.inf)
            for row, used, (_, loss) in zip(table, self._units[item], options.values(), strict=True):
                row[used:] = self._losses[: len(row) - used] + loss
            self._picks[item], self._losses = table.argmin(0).astype(np.uint8), table.min(0)

    def within(self, budget: int) -> dict[Item, Option]:
        if budget < self.least:
            raise ValueError(f"The budget of {budget} is below the least possible cost, {self.least}.")
        chosen, left = {}, min((budget - self.least) // self._unit, len(self._losses) - 1)
        for item, picks in reversed(self._picks.items()):
            chosen[item] = list(self._choices[item])[picks[left]]
            left -= self._units[item][picks[left]]
        return chosen

    def curve(self, points: int) -> list[tuple[int, float]]:
        """The least loss at evenly spaced budgets, up to that beyond which nothing is gained."""
        steps = np.unique(np.linspace(0, self._losses.argmin(), points).astype(int))
        return [(self.least + int(step) * self._unit, float(self._losses[step])) for step in steps]


def trading_time(
    choices: Mapping[Item, Mapping[Option, tuple[int, float]]],
    chosen: dict[Item, Option],
    budget: int,
    time: Callable[[Item, Option], float],
    weight: float,
) -> dict[Item, Option]:
    """From the choice with the least loss, towards that with the least loss × time ** weight."""
    for _ in range(_TRADES):
        loss = sum(choices[item][option][1] for item, option in chosen.items())
        price = weight * loss / sum(time(item, option) for item, option in chosen.items())
        priced = {
            item: {option: (cost, own + price * time(item, option)) for option, (cost, own) in options.items()}
            for item, options in choices.items()
        }
        chosen = Allocation(priced).within(budget)
    return chosen


def raised_without_data(name: str, layers: int, *, few_values: bool) -> bool:
    """The values and down_proj in the outer eighths, and the values everywhere if heads share them.

    llama.cpp's Q4_K_M gives the same two kinds 6 bits in half of the layers, which costs as many bytes.
    """
    found = re.search(r"layers\.(\d+)\..*\b(qkv|v|down)_proj$", name)
    if not found:
        return False
    return (few_values and found[2] != "down") or not layers / 8 <= int(found[1]) < 7 * layers / 8


def raised_by_position(name: str, layers: int) -> bool:
    """The rule `k_quant_mixed`: QKV and down_proj in the outer eighths and in every third layer between."""
    found = re.search(r"layers\.(\d+)\..*\b(qkv|q|k|v|down)_proj$", name)
    if not found:
        return False
    layer = int(found[1])
    return layer < layers / 8 or layer >= 7 * layers / 8 or (layer - layers // 8) % 3 == 2

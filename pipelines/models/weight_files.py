"""Which of a folder's files are the model's weights."""

import re
from collections import defaultdict
from dataclasses import dataclass

from pipelines.data import files as reading
from pipelines.errors import Refused
from pipelines.models.locate import Place

_SHARD = re.compile(r"([^/]+)-(\d+)-of-(\d+)\.(safetensors|bin)")
_STEMS = {"safetensors": "model", "bin": "pytorch_model"}
_NOT_THE_MODEL = ("adapter", "consolidated", "optimizer")


@dataclass(frozen=True)
class Chosen:
    names: list[str]
    needs_index: bool = False  # transformers would not find them as they lie.
    note: str | None = None


def has_weights(place: Place) -> bool:
    return any(re.fullmatch(r"model[^/]*\.safetensors|pytorch_model[^/]*\.bin", name) for name in place.files)


def choose(place: Place) -> Chosen:
    for suffix in _STEMS:
        if chosen := _as_saved(place, suffix) or _shards(place, suffix):
            return chosen
    others = [name for name in place.files if re.fullmatch(r"[^/]+\.safetensors", name)]
    others = [name for name in others if not name.startswith(_NOT_THE_MODEL)]
    if len(others) == 1:
        return Chosen(others, True, f"{place.name} has no model.safetensors, so {others[0]} was used.")
    if others:
        raise Refused(f"{place.name} holds {others[0]} and {others[1]}; rename the one to build to model.safetensors.")
    raise Refused(f"{place.name} has no weights (model.safetensors); save the model with `save_pretrained`.")


def _as_saved(place: Place, suffix: str) -> Chosen | None:
    single = f"{_STEMS[suffix]}.{suffix}"
    index = f"{single}.index.json"
    if single in place.files:
        if any(_SHARD.fullmatch(name) and name.endswith(suffix) for name in place.files):
            return Chosen([single], note=f"{place.name} holds shards beside {single}; they were left out.")
        return Chosen([single])
    if index not in place.files:
        return None
    # A mixture of experts lists tens of thousands of tensors, so the index is searched and not parsed.
    names = sorted(set(re.findall(rf'"([^"]+\.{suffix})"', reading.read_text(place.fetch(index)))))
    missing = [name for name in names if name not in place.files or "/" in name]
    if missing and not _shards(place, suffix):
        raise _lacks(place, missing[0])
    return Chosen(names) if names and not missing else None


def _shards(place: Place, suffix: str) -> Chosen | None:
    series = defaultdict[tuple[str, str], set[int]](set)
    for found in filter(None, map(_SHARD.fullmatch, place.files)):
        if found[4] == suffix and not found[1].startswith(_NOT_THE_MODEL):
            series[found[1], found[3]].add(int(found[2]))
    if not series:
        return None
    if len(series) > 1:
        raise Refused(f"{place.name} holds the shards of more than one save, and no index; remove the older ones.")
    [((stem, total), numbers)] = series.items()
    if len(numbers) < int(total):
        gap = min(set(range(1, len(numbers) + 2)) - numbers)
        raise _lacks(place, f"{stem}-{gap:0{len(total)}}-of-{total}.{suffix}")
    names = sorted(name for name in place.files if name.startswith(f"{stem}-") and name.endswith(f"{total}.{suffix}"))
    return Chosen(names, True, f"{place.name} has no index that fits its {len(names)} shards, so one was made.")


def _lacks(place: Place, name: str) -> Refused:
    return Refused(f"{place.name} lacks the weights file {name}; copy or download it again.")

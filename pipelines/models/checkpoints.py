"""The checkpoints that a trainer leaves in its output folder."""

import re
from pathlib import Path

from pipelines.errors import Refused
from pipelines.models.locate import Place

_CHECKPOINT = re.compile(r"(checkpoint[-_]?(\d+))/(?:adapter_)?config\.json")


class HoldsCheckpoints(Refused):
    """`choices` are what to name instead, the newest first."""

    def __init__(self, name: str, choices: list[str]) -> None:
        super().__init__(f"'{name}' holds checkpoints and no final model; name one: the newest is {choices[0]}")
        self.choices = choices


def under(place: Place) -> list[str]:
    if place.on_hub:
        names = list(place.files)
    else:
        folder = Path(place.location)
        names = [path.relative_to(folder).as_posix() for path in folder.glob("checkpoint*/*config.json")]
    steps = {found[1]: int(found[2]) for found in map(_CHECKPOINT.fullmatch, names) if found}
    parent = "/".join(filter(None, (place.location, place.subfolder)))
    return [f"{parent}/{name}" for name in sorted(steps, key=steps.__getitem__, reverse=True)]

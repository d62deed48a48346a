"""The model families that can be built, and the models offered by name."""

import functools
from typing import Literal

import yaml
from pydantic import BaseModel

import assets


class Family(BaseModel, frozen=True):
    title: str
    exporter: str
    task: Literal["text", "speech"] = "text"
    also: tuple[str, ...] = ()
    real: tuple[str, ...] = ()


class Entry(BaseModel, frozen=True):
    id: str
    family: str
    selection: str = "kld_gradient"
    chat_template: bool = False  # It scores near chance without one.


class Catalog(BaseModel, frozen=True):
    families: dict[str, Family]
    models: tuple[Entry, ...]

    def family_of(self, model_type: str) -> str | None:
        return next((name for name, family in self.families.items() if model_type in (name, *family.also)), None)

    def entry(self, model: str) -> Entry | None:
        return next((entry for entry in self.models if entry.id.lower() == model.lower()), None)


@functools.cache
def load() -> Catalog:
    return Catalog.model_validate(yaml.safe_load((assets.FOLDER / "catalog.yaml").read_text(encoding="utf-8")))

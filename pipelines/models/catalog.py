"""The model families that can be built, and the models offered by name."""

import functools
from typing import Any, Literal

import yaml
from pydantic import BaseModel

import assets


class Family(BaseModel, frozen=True):
    title: str
    exporter: str
    task: Literal["text", "speech"] = "text"
    tested: bool = True
    also: tuple[str, ...] = ()  # Further model types.
    only: dict[str, tuple[Any, ...]] = {}  # Config key -> the values that it, or each of its items, must have.
    real: tuple[str, ...] = ()  # Real weights that have been built and checked.
    tied: bool = False  # What transformers assumes when config.json doesn't say.
    defaults: dict[str, int] = {}  # Likewise, for sizes.
    rope_tables: int = 1
    keeps_media: bool = False  # Its vision and audio parts are exported too.
    routes_experts: bool = False  # Its export runs only the experts that a token is sent to.
    plain_layers: bool = True  # Every layer is attention and one gated MLP, so that the config gives its size.
    stock_int4: bool = True  # The exporter can read what Olive's own GPTQ and RTN passes make of it.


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

"""Whether a tokenizer fits a model's embedding table, from its files alone."""

import json
import re
from typing import Any

from pipelines.data import files as reading
from pipelines.errors import Refused
from pipelines.models.diagnosis import Draft
from pipelines.models.locate import Place

VOCABULARIES = {"tokenizer.json", "tokenizer.model", "vocab.json"}
TOKENIZER_FILE = re.compile(r"(tokenizer|vocab|merges|added_tokens|special_tokens_map|chat_template)[^/]*")
_REMEDY = "call `model.resize_token_embeddings(len(tokenizer))` before training, and save the embeddings too"


def _read(place: Place, name: str) -> dict[str, Any]:
    if name not in place.files:
        return {}
    if place.files[name] > reading.MAX_BYTES:
        raise Refused(f"{name} in {place.name} is too large to be a tokenizer's; save the tokenizer again.")
    return dict(json.loads(reading.read_text(place.fetch(name))))


def _tokens(place: Place, settings: dict[str, Any]) -> tuple[int, dict[str, int]]:
    """The size of the learned vocabulary (0 if only SentencePiece can tell), and the added tokens' numbers."""
    tokenizer = _read(place, "tokenizer.json")
    learned = tokenizer["model"]["vocab"] if tokenizer else _read(place, "vocab.json")
    added = {token: int(number) for token, number in _read(place, "added_tokens.json").items()}
    added |= {token["content"]: int(number) for number, token in settings.get("added_tokens_decoder", {}).items()}
    added |= {token["content"]: int(token["id"]) for token in tokenizer.get("added_tokens", [])}
    return len(learned), added


def _in_use(place: Place, settings: dict[str, Any]) -> str:
    """Text that holds every added token which an ordinary conversation needs."""
    template = str(settings.get("chat_template") or "")
    if "chat_template.jinja" in place.files:
        template = reading.read_text(place.fetch("chat_template.jinja"))
    roles = {"bos_token", "eos_token", *re.findall(r"\w+_token\b", template)}
    return " ".join([template, *(str(settings.get(role) or "") for role in roles)])


def check(draft: Draft, place: Place) -> None:
    """`place` holds the tokenizer."""
    if not VOCABULARIES & set(place.files):
        raise Refused(f"{place.name} has no tokenizer; save it into the same folder with `tokenizer.save_pretrained`.")
    if "tokenizer.json" not in place.files:
        draft.mend("tokenizer", f"{place.name} has no tokenizer.json, which the runtime needs, so one was made.")
    try:
        settings = _read(place, "tokenizer_config.json")
        learned, added = _tokens(place, settings)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Refused(f"{place.name}'s tokenizer files are cut short or damaged; save or copy them again.") from None
    rows = draft.text.get("vocab_size")
    if not isinstance(rows, int):
        return
    if learned > rows:
        raise Refused(
            f"{place.name}'s tokenizer has {learned} tokens and the model has embeddings for {rows}; "
            f"use the model's own tokenizer, or {_REMEDY}."
        )
    beyond = [token for token, number in added.items() if number >= rows]
    in_use = _in_use(place, settings) if beyond else ""
    if needed := [token for token in beyond if token in in_use]:
        raise Refused(
            f"{place.name}'s chat template or stop token uses {needed[0]!r} (token {added[needed[0]]}), but the model "
            f"has embeddings for only {rows} tokens; {_REMEDY}."
        )
    if beyond:
        draft.notes.append(
            f"{len(beyond)} of the tokenizer's tokens, such as {beyond[0]!r}, have no embedding; "
            "a text that holds one will fail, as it does in the source."
        )

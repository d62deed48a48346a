"""The base model and the licence that a card states: the source's, or else those that its publisher gives."""

import re
from typing import Any

from pipelines.errors import Refused
from pipelines.models.locate import HUB_ID
from pipelines.record import Record, Source
from pipelines.spec import clean_model


def base_model(origin: Source) -> str | None:
    return origin.name if origin.on_hub and not origin.base else origin.base_model


def licence_of(record: Record) -> dict[str, Any]:
    return dict((record.original or record.source).licence or record.source.licence)


def lineage(origin: Source, *, quantized: bool) -> dict[str, str]:
    """For the card's metadata. A build of a fine-tune is no quantization of the model that was tuned."""
    if not (base := base_model(origin)):
        return {}
    if base != origin.name:
        return {"base_model": base, "base_model_relation": "finetune"}
    return {"base_model": base, "base_model_relation": "quantized"} if quantized else {"base_model": base}


def stating(record: Record, base: str | None, licence: str | None) -> Record:
    """The record, with what its source leaves unsaid."""
    origin, given = record.original or record.source, dict[str, Any]()
    if base := clean_model(base or ""):
        if not HUB_ID.fullmatch(base):
            raise Refused(f"'{base}' is not a Hub id; write the base model as owner/name.")
        _ensure_unstated(origin, "base model", base_model(origin), base)
        given["base_model"] = base
    if licence := (licence or "").strip().lower():
        if not re.fullmatch(r"[a-z0-9][a-z0-9.-]*", licence):
            raise Refused(f"'{licence}' is not a licence's id on the Hub; write it like apache-2.0, mit or llama3.1.")
        stated = licence_of(record)
        _ensure_unstated(origin, "licence", stated.get("license"), licence)
        given["licence"] = stated | {"license": licence}
    return record.model_copy(update={"original" if record.original else "source": origin.model_copy(update=given)})


def _ensure_unstated(origin: Source, what: str, stated: Any, given: str) -> None:
    if stated and str(stated).lower() != given.lower():
        raise Refused(f"The card inherits the {what} {stated} from {origin.name}; leave out {given}.")

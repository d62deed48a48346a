"""A build of an earlier run as the model of a new one, named as RUN/VARIANT or by its folder in the store."""

import hashlib
import re
from pathlib import Path

from pipelines.errors import Refused
from pipelines.models import locate
from pipelines.models.source import Rights, inspect
from pipelines.record import Record, Result, Source
from pipelines.store import uses
from pipelines.store.artifacts import artifact_of, variant_of
from pipelines.store.database import Store

_RUN_AND_VARIANT = re.compile(r"(\d{6}-[0-9a-f]+|latest)[/:]([\w-]+)")


def find(store: Store, model: str) -> Source | None:
    if not (found := _named(store, model)):
        return None
    record, variant = found
    folder = artifact_of(record, variant)
    for name, digest in variant.files.items():
        if _sha256(folder / name) != digest:
            raise Refused(f"{name} of {variant.name} has changed since it was checked; resume run {record.id} first.")
    source = inspect(locate.in_folder(folder), Rights(trust_remote_code=record.spec.trust_remote_code))
    # Its folder's name says nothing, and its licence is still the source's.
    inherited = record.source.model_dump(include={"name", "gated", "licence", "base_model"})
    revision = locate.content_revision(folder, source.files)
    return source.model_copy(update=inherited | {"checked": True, "revision": revision})


def _named(store: Store, model: str) -> tuple[Record, Result] | None:
    if found := _RUN_AND_VARIANT.fullmatch(model):
        record = store.get(store.resolve(found[1]))
        return record, variant_of(record, found[2])
    inner = uses.within_store(model.rstrip("/"))
    if not inner or Path(model).expanduser().resolve() != store.home / inner:
        return None
    users = (run for run, _, path, role in store.all_uses() if role == "artifact" and f"{path}/model" == inner)
    for record in map(store.load, users):
        for variant in record.variants:
            if variant.status == "done" and variant.path == str(store.home / inner):
                return record, variant
    return None


def _sha256(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

"""Publishing variants that passed their checks, byte for byte as they were checked."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from pipelines.errors import Refused
from pipelines.publish import card, card_plot, commit, web_page
from pipelines.publish.destination import Destination
from pipelines.publish.remote import Remote, Tree
from pipelines.record import Record, Result
from pipelines.store import examples
from pipelines.store.artifacts import artifact_of

EVIDENCE = "olive-press.json"
_FOUNDRY = "inference_model.json"  # Foundry Local looks for this.


def checked_files(record: Record, variant: Result) -> dict[str, Path]:
    folder = artifact_of(record, variant)
    for name, expected in variant.files.items():
        try:
            with (folder / name).open("rb") as file:
                same = hashlib.file_digest(file, "sha256").hexdigest() == expected
        except FileNotFoundError:
            same = False
        if not same:
            raise Refused(
                f"{name} of {variant.name} has changed since it was checked; resume the run to build it again."
            )
    return {name: folder / name for name in variant.files}


def default_name(record: Record) -> str:
    return "-".join([*re.findall(r"[A-Za-z0-9]+(?:[._][A-Za-z0-9]+)*", record.source.name.rpartition("/")[2]), "onnx"])


def prefix_of(variant: str, count: int) -> str:
    """One variant lies at the root; several each get a self-contained folder."""
    return f"{variant}/" if count > 1 else ""


def _places(name: str, prefix: str) -> set[str]:
    """The Hub looks for the config and the licence at the root."""
    if name == "config.json" or name.upper().startswith(("LICEN", "NOTICE")):
        return {prefix + name, name}
    return {prefix + name}


def contents(record: Record, variants: Sequence[Result], repo: str) -> dict[str, Path | bytes]:
    files: dict[str, Path | bytes] = {}
    for variant in variants:
        prefix = prefix_of(variant.name, len(variants))
        for name, path in checked_files(record, variant).items():
            files |= dict.fromkeys(_places(name, prefix), path)
        title = repo.rpartition("/")[2]
        if prefix:
            title += f"-{variant.name}"
        files[prefix + _FOUNDRY] = json.dumps({"Name": title}).encode()
        if variant.web:
            files[prefix + web_page.FILE] = web_page.html(record, variant).encode()
    evidence = examples.portable(record)
    evidence.steps, evidence.picks, evidence.error, evidence.recommendation = [], [], None, None
    evidence.variants = [
        variant for variant in evidence.variants if variant.name in {chosen.name for chosen in variants}
    ]
    return files | {
        "README.md": card.text(record, repo, variants).encode(),
        card.PLOT: card_plot.svg(card.shown(record, variants)).encode(),
        EVIDENCE: evidence.model_dump_json(indent=1).encode(),
    }


def is_restricted(record: Record) -> bool:
    """What is made from a gated or private model is private unless the user says otherwise."""
    return record.source.gated or bool(record.original and record.original.gated)


class _Evidence(BaseModel):
    """As much of a pushed record, of any version, as tells which files came with it."""

    variants: list[Result]


def files_of(evidence: bytes) -> set[str]:
    """The files that came with a pushed or exported record."""
    try:
        variants = _Evidence.model_validate_json(evidence).variants
    except ValidationError:  # Someone else's file of that name, which makes nothing ours.
        return set()
    names = set[str]()
    for variant in variants:
        for name in (*variant.files, _FOUNDRY, *([web_page.FILE] if variant.web else [])):
            names |= _places(name, prefix_of(variant.name, len(variants)))
    return names


def _pushed_before(remote: Remote, tree: Tree) -> set[str]:
    return files_of(remote.read(EVIDENCE, tree.revision)) if EVIDENCE in tree.files else set()


def push(record: Record, variants: Sequence[Result], where: Destination, report: commit.Report) -> commit.Outcome:
    title = f"Add {', '.join(variant.name for variant in variants)}"
    return commit.commit(where, contents(record, variants, where.repo), title, report, _pushed_before)


class _Pipe(io.RawIOBase):
    """Can't seek, which makes `zipfile` write sizes after each file and so lets the archive be streamed."""

    def __init__(self) -> None:
        self.blocks: list[bytes] = []

    def write(self, data: Any) -> int:
        self.blocks.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        data, self.blocks = b"".join(self.blocks), []
        return data


def zipped(record: Record, variant: Result) -> Iterator[bytes]:
    return as_zip(checked_files(record, variant), variant.name)


def as_zip(files: Mapping[str, Path | bytes], folder: str) -> Iterator[bytes]:
    """A megabyte at a time. Weights hardly compress, so they are stored."""
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, content in files.items():
            if isinstance(content, bytes):
                archive.writestr(f"{folder}/{name}", content)
                continue
            entry = zipfile.ZipInfo.from_file(content, f"{folder}/{name}")
            with content.open("rb") as source, archive.open(entry, "w") as target:
                while block := source.read(1 << 20):
                    target.write(block)
                    yield pipe.drain()
    yield pipe.drain()

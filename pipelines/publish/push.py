"""Publishing variants that passed their checks, byte for byte as they were checked."""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pipelines.errors import Refused
from pipelines.models import layout
from pipelines.publish import card, card_plot, commit
from pipelines.record import Record, Result
from pipelines.store import examples
from pipelines.store.artifacts import artifact_of

EVIDENCE = "olive-press.json"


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


def contents(record: Record, variants: Sequence[Result], repo: str) -> dict[str, Path | bytes]:
    """One variant lies at the root; several each get a self-contained folder."""
    files: dict[str, Path | bytes] = {}
    for variant in variants:
        prefix = f"{variant.name}/" if len(variants) > 1 else ""
        for name, path in checked_files(record, variant).items():
            files[prefix + name] = path
            if name == "config.json" or name.upper().startswith(("LICEN", "NOTICE")):
                files[name] = path
        name = repo.rpartition("/")[2]
        if prefix:
            name += f"-{variant.name}"
        files[f"{prefix}inference_model.json"] = json.dumps({"Name": name}).encode()  # Foundry Local looks for this.
    evidence = examples.portable(record)
    evidence.steps, evidence.error, evidence.recommendation = [], None, None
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


def push(record: Record, variants: Sequence[Result], where: commit.Destination, report: commit.Report) -> str:
    files = contents(record, variants, where.repo)
    folders = {Path(name).parent for name in files}

    def is_stale(name: str) -> bool:
        """An earlier model's graphs beside this one's would be mistaken for it."""
        return Path(name).parent in folders and (
            layout.is_weights(Path(name)) or Path(name).name == layout.GENAI_CONFIG
        )

    return commit.commit(where, files, f"Add {', '.join(variant.name for variant in variants)}", report, is_stale)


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
    """An artifact as a zip, a megabyte at a time. Weights hardly compress, so they are stored."""
    files = checked_files(record, variant)

    def blocks() -> Iterator[bytes]:
        pipe = _Pipe()
        with zipfile.ZipFile(pipe, "w") as archive:
            for name, path in files.items():
                with (
                    path.open("rb") as source,
                    archive.open(zipfile.ZipInfo.from_file(path, f"{variant.name}/{name}"), "w") as target,
                ):
                    while block := source.read(1 << 20):
                        target.write(block)
                        yield pipe.drain()
        yield pipe.drain()

    return blocks()

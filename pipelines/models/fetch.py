"""Bringing a source model into the store: whole, and exactly the revision that was inspected."""

import hashlib
import re
import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

from pipelines import progress
from pipelines.errors import Failed
from pipelines.record import Source


def _is_sound(path: Path, size: int) -> bool:
    """The cache names a large file after its SHA-256."""
    if size and path.stat().st_size != size:
        return False
    if not re.fullmatch(r"[0-9a-f]{64}", expected := path.resolve().name):
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == expected


def _download(source: Source, name: str, size: int, token: str | None) -> Path:
    problem = "it arrived cut short or damaged"
    for again in (False, True):
        try:
            file = hf_hub_download(
                source.location,
                name,
                subfolder=source.subfolder or None,
                revision=source.revision,
                token=token or False,
                force_download=again,
            )
        except Exception as error:  # The client has already retried whatever it thinks worth retrying.
            if getattr(error, "errno", None):
                raise
            problem = (str(error) or type(error).__name__).splitlines()[0]
            continue
        if _is_sound(Path(file), size):
            return Path(file)
    raise Failed(f"{name} could not be downloaded ({problem}); check the connection and resume the run.")


def run(source: Source, output: Path, *, copies: bool, token: str | None) -> None:
    done = 0
    for name, size in source.files.items():
        file = _download(source, name, size, token) if source.on_hub else Path(source.location, name)
        target = output / name
        target.parent.mkdir(parents=True, exist_ok=True)
        if copies:
            shutil.copyfile(file, target)
        else:
            target.symlink_to(file.resolve())
        done += size
        progress.reach(done / max(1, sum(source.files.values())))

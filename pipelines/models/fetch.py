"""The stage that brings a source model into the store: whole, and exactly the revision that was inspected."""

import hashlib
import re
import shutil
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from pipelines import progress
from pipelines.errors import Failed
from pipelines.job import Job
from pipelines.models import locate


def _is_sound(path: Path, size: int) -> bool:
    """The cache names a large file after its SHA-256."""
    if size and path.stat().st_size != size:
        return False
    if not re.fullmatch(r"[0-9a-f]{64}", expected := path.resolve().name):
        return True
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == expected


def _download(job: Job, name: str, size: int) -> Path:
    options, problem = job.options, "it arrived cut short or damaged"
    for again in (False, True):
        try:
            file = hf_hub_download(
                options["location"],
                name,
                subfolder=options["subfolder"] or None,
                revision=options["revision"],
                token=job.token or False,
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


def run(job: Job) -> dict[str, Any]:
    options, done = job.options, 0
    folder = Path(options["location"])
    if not options["on_hub"] and locate.in_folder(folder).revision != options["revision"]:
        raise Failed(f"{folder.name} has changed since the run was started; resume it to use the new files.")
    for name, size in options["files"].items():
        file = _download(job, name, size) if options["on_hub"] else folder / name
        target = job.output / "model" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        # onnxruntime refuses weights behind a link, and a cluster's nodes can't follow one out of the store.
        if options["copy"] or options["format"] == "onnx":
            shutil.copyfile(file, target)
        else:
            target.symlink_to(file.resolve())
        done += size
        progress.reach(done / max(1, sum(options["files"].values())))
    return {}

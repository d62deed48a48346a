"""Where a model lives: a folder or a Hub repository, listed without fetching its weights."""

import hashlib
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, snapshot_download

from pipelines import hub
from pipelines.errors import Refused

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)((?:/[\w.-]+)*)(?:@([\w./-]+))?")
_HASHED_BYTES = 1 << 20


@dataclass(frozen=True)
class Place:
    name: str
    location: str
    on_hub: bool
    revision: str
    files: dict[str, int]
    fetch: Callable[[str], Path] = field(repr=False)
    subfolder: str = ""
    gated: bool = False


def locate(model: str, token: hub.Token, *, local_paths: bool = True) -> Place:
    path = Path(model).expanduser() if local_paths and len(model) < 1000 and "\0" not in model else None
    if path and path.exists():
        return in_folder(path.resolve() if path.is_dir() else path.absolute().parent)
    found = _HUB_NAME.fullmatch(model)
    if not found or ".." in model:
        if not local_paths:
            raise Refused(f"'{model}' is not a Hub id, and this server opens no folders; write it as owner/name.")
        raise Refused(f"'{model}' is neither a folder nor a Hub id; check the path, or write the id as owner/name.")
    return _on_hub(found[1], found[2].strip("/"), found[3], token)


def in_folder(folder: Path) -> Place:
    """The revision changes with any file. Large files count by size and times, which no edit leaves alone."""
    depths = ("*", "*/*.onnx*") if (folder / "genai_config.json").is_file() else ("*",)
    paths = sorted(p for depth in depths for p in folder.glob(depth) if p.is_file() and not p.name.startswith("."))
    files, marks = {}, list[Any]()
    for path in paths:
        name, stat = path.relative_to(folder).as_posix(), path.stat()
        files[name] = stat.st_size
        small = stat.st_size < _HASHED_BYTES
        mark = hashlib.sha256(path.read_bytes()).hexdigest() if small else (stat.st_mtime_ns, stat.st_ctime_ns)
        marks.append((name, stat.st_size, mark))
    revision = "local-" + hashlib.sha256(json.dumps(marks).encode()).hexdigest()[:16]
    return Place(folder.name, str(folder), False, revision, files, folder.joinpath)


def _on_hub(repo: str, subfolder: str, revision: str | None, token: hub.Token) -> Place:
    prefix = f"{subfolder}/" if subfolder else ""
    try:
        info = HfApi().model_info(repo, revision=revision, files_metadata=True, token=token, timeout=hub.TIMEOUT_S)
    except Exception as error:
        if hub.status_of(error) is None and (place := _cached(repo, subfolder, revision)):
            return place
        raise _refusal(repo, error) from None

    def fetch(name: str) -> Path:
        try:
            if info.gated:  # The cache would serve another user's download without asking.
                HfApi().auth_check(repo, token=token)
            return Path(hf_hub_download(repo, prefix + name, revision=info.sha, token=token))
        except Exception as error:
            raise _refusal(repo, error) from None

    def size(name: str) -> int:
        """A mirror may list files without their sizes. Only the weights' matter."""
        if not name.endswith((".safetensors", ".bin", ".onnx", "data")) or "/" in name.removeprefix(prefix):
            return 0
        try:
            return (
                get_hf_file_metadata(hf_hub_url(repo, name, revision=info.sha), token=token, timeout=hub.TIMEOUT_S).size
                or 0
            )
        except Exception:  # If it is needed, downloading it will say what is wrong.
            return 0

    listed = [file for file in info.siblings or [] if file.rfilename.startswith(prefix)]
    files = {file.rfilename.removeprefix(prefix): file.size or size(file.rfilename) for file in listed}
    return Place(info.id, repo, True, str(info.sha), files, fetch, subfolder, bool(info.gated or info.private))


def _cached(repo: str, subfolder: str, revision: str | None) -> Place | None:
    try:
        snapshot = Path(snapshot_download(repo, revision=revision, local_files_only=True, allow_patterns="config.json"))
    except (OSError, ValueError):
        return None
    folder = snapshot / subfolder
    files = {path.relative_to(folder).as_posix(): path.stat().st_size for path in folder.rglob("*") if path.is_file()}
    # Whether it is gated can't be known offline, so assume that it is.
    return Place(repo, repo, True, snapshot.name, files, folder.joinpath, subfolder, gated=True)


def _refusal(repo: str, error: Exception) -> Refused:
    status = hub.status_of(error)
    if isinstance(error, errors.GatedRepoError):
        return Refused(
            f"{repo} is gated; accept its terms on the Hub, then sign in with `hf auth login` or set HF_TOKEN."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return Refused(f"{repo} has no such revision; check what follows the @.")
    if status in {401, 403, 404} or isinstance(error, errors.HFValidationError):
        return Refused(
            f"The Hub has no model {repo} that you may read; check the spelling, or sign in with `hf auth login`."
        )
    cause = f"it answered {status}" if status else type(error).__name__
    return Refused(f"The Hub could not be asked for {repo} ({cause}); try again, or name a local folder.")

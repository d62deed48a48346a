"""Several models in one request. Each becomes a run; the store lets them share whatever is the same."""

from pathlib import Path
from typing import Any

from pipelines.data import files
from pipelines.errors import Refused
from pipelines.spec import PATH_OPTIONS, RunSpec

MAX_MODELS = 100
_SINGULAR = {"models": "model", "backends": "backend", "precisions": "precision", "measures": "measure"}


def _options(mapping: dict[Any, Any], folder: Path) -> dict[str, Any]:
    """Keys in any case or spelling; paths count from the file's own folder."""
    names = {key: str(key).strip().lower().replace("-", "_").replace(" ", "_") for key in mapping}
    options = {_SINGULAR.get(names[key], names[key]): value for key, value in mapping.items() if value is not None}
    for name in PATH_OPTIONS:
        if name in options:
            options[name] = str(folder / Path(str(options[name]).strip()).expanduser())
    if "base" in options and (folder / str(options["base"]).strip()).is_dir():
        options["base"] = str(folder / str(options["base"]).strip())
    return options


def read(path: Path) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Each model with its own options, and the options for all of them."""
    common = _options(files.read_settings(path), path.parent)
    listed = common.pop("model", [])
    models = [
        _options(m, path.parent) if isinstance(m, dict) else {"model": m}
        for m in (listed if isinstance(listed, list) else [listed])
    ]
    for entry in models:
        name = entry["model"] = str(entry.get("model") or "").strip()
        if name and (path.parent / name).is_dir():
            entry["model"] = str(path.parent / name)
    return models, common


def check_count(models: int) -> None:
    if not 0 < models <= MAX_MODELS:
        remedy = "split it up" if models else "name a Hub id or folder, or list them under `models`"
        raise Refused(f"A request takes 1 to {MAX_MODELS} models, not {models}; {remedy}.")


def specs(models: list[str], path: Path | None, options: dict[str, Any]) -> list[RunSpec]:
    """`options` come from the command line, and win over the file's."""
    entries, common = read(path) if path else ([], {})
    entries += [{"model": model} for model in models]
    check_count(len(entries))
    return [RunSpec.parse(**common | entry | options) for entry in entries]

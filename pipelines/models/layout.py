"""The files of an onnxruntime-genai folder, read without loading anything."""

import json
import re
from pathlib import Path
from typing import Any

GENAI_CONFIG = "genai_config.json"


def read_config(folder: Path) -> dict[str, Any]:
    config: dict[str, Any] = json.loads((folder / GENAI_CONFIG).read_text(encoding="utf-8-sig"))
    return config


def write_config(folder: Path, config: dict[str, Any]) -> None:
    (folder / GENAI_CONFIG).write_text(json.dumps(config, indent=4), encoding="utf-8")


def graph_files(config: dict[str, Any]) -> dict[str, str]:
    """Part (decoder, encoder, embedding, vision, speech) -> its file, relative to the folder."""
    parts = config["model"].items()
    return {part: entry["filename"] for part, entry in parts if isinstance(entry, dict) and entry.get("filename")}


def backend_of(config: dict[str, Any]) -> str:
    providers = config["model"]["decoder"].get("session_options", {}).get("provider_options") or [{"cpu": {}}]
    return str(next(iter(providers[0]))).lower()


def is_weights(path: Path) -> bool:
    return bool(re.fullmatch(r"\.(onnx|data|onnx_data(_\d+)?)", path.suffix))


def weight_bytes(folder: Path) -> int:
    """The graphs and their weights; the tokenizer and the configs are left out."""
    return sum(path.stat().st_size for path in folder.rglob("*") if is_weights(path))

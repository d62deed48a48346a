"""The settings that Transformers.js reads, in the files where it looks for them."""

import json
import re
from pathlib import Path
from typing import Any

from pipelines.models import layout, web

_ENGLISH_ONLY_VOCABULARY = 51864
_WHISPER_AUDIO = {
    "processor_class": "WhisperProcessor",
    "feature_extractor_type": "WhisperFeatureExtractor",
    "sampling_rate": 16000,
    "chunk_length": 30,
    "n_samples": 480000,
    "nb_max_frames": 3000,
    "n_fft": 400,
    "hop_length": 160,
}


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text(encoding="utf-8-sig"))) if path.is_file() else {}


def _update(path: Path, values: dict[str, Any]) -> None:
    path.write_text(json.dumps(_read(path) | values, indent=2, ensure_ascii=False), encoding="utf-8")


def _as_exported(config: dict[str, Any]) -> dict[str, Any]:
    """Transformers.js goes by config.json for which graphs to ask for, and which layers have a cache."""
    if "text_config" in config:  # Only that part was exported.
        config = {name: value for name, value in config["text_config"].items() if name != "architectures"}
    if config.get("model_type") == "granitemoehybrid":  # It doesn't know transformers 5's name for these layers.
        return config | {"layer_types": ["attention"] * config["num_hidden_layers"]}
    return config


def write(folder: Path, settings: dict[str, Any]) -> None:
    model = layout.read_config(folder)["model"]
    config = _as_exported(_read(folder / "config.json"))
    (folder / "config.json").unlink(missing_ok=True)
    _update(folder / "config.json", config | {web.SETTINGS: settings})
    _update(folder / "generation_config.json", {"eos_token_id": model["eos_token_id"]})
    if model["type"] == "whisper":
        _for_whisper(folder)
        return
    template, tokenizer = folder / "chat_template.jinja", folder / "tokenizer_config.json"
    if template.is_file():  # The text pipeline doesn't read that file.
        _update(tokenizer, {"chat_template": template.read_text(encoding="utf-8")})
    if not _read(tokenizer).get("pad_token"):  # The pipeline always pads, even a batch of one.
        _update(tokenizer, {"pad_token": _read(tokenizer).get("eos_token")})


def _for_whisper(folder: Path) -> None:
    config, generation = _read(folder / "config.json"), folder / "generation_config.json"
    _update(folder / "preprocessor_config.json", _WHISPER_AUDIO | {"feature_size": config["num_mel_bins"]})
    ids = {token["content"]: token["id"] for token in _read(folder / "tokenizer.json")["added_tokens"]}
    # Many fine-tunes were saved without these, and would start from a prompt that they have never seen.
    prompt = {
        "is_multilingual": config["vocab_size"] != _ENGLISH_ONLY_VOCABULARY,
        "lang_to_id": {token: number for token, number in ids.items() if re.fullmatch(r"<\|[a-z]{2,3}\|>", token)},
        "task_to_id": {task: ids[f"<|{task}|>"] for task in ("transcribe", "translate") if f"<|{task}|>" in ids},
        "no_timestamps_token_id": ids["<|notimestamps|>"],
        "max_length": config["max_target_positions"],
    }
    _update(generation, prompt | _read(generation))

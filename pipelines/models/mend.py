"""Making a plain checkpoint of one that inspection found fault with. Weights are linked unless they must change."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import safe_open
from transformers.models.auto import modeling_auto

from pipelines import progress
from pipelines.models import checkpoint_files, fast_tokenizer, tensor_names
from pipelines.record import Source


def mend(source: Source, folder: Path, output: Path, *, trust_remote_code: bool = False) -> None:
    """`folder` holds the source's files."""
    output.mkdir(parents=True, exist_ok=True)
    for name in source.files:
        if not checkpoint_files.is_weights(name):
            shutil.copyfile(folder / name, output / name)

    config = dict(source.config)
    if "architecture" in source.mends:
        config["architectures"] = [_generative_class(source)]
    checkpoint_files.write_json(output / "config.json", config)

    files = [folder / name for name in source.files if name.endswith((".safetensors", ".bin"))]
    if "tensors" in source.mends or ("index" in source.mends and files[0].suffix == ".bin"):
        checkpoint_files.write_tensors(_renamed(files), output)
    elif "index" in source.mends:
        _link_with_index(files, output)
    else:
        for name in filter(checkpoint_files.is_weights, source.files):
            checkpoint_files.link(folder / name, output / name)

    if "tokenizer" in source.mends:
        fast_tokenizer.write(output, trust_remote_code=trust_remote_code)


def _generative_class(source: Source) -> str:
    if source.task == "speech":
        return str(modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES[source.config["model_type"]])
    return str(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[source.config["model_type"]])


def names_in(file: Path) -> list[str]:
    if file.suffix == ".bin":
        return list(torch.load(file, map_location="meta", weights_only=True))
    with safe_open(file, "pt") as stored:
        return list(stored.keys())


def tensors_in(file: Path) -> Iterator[tuple[str, torch.Tensor]]:
    """One at a time. A memory map would keep every page resident, so safetensors are read."""
    if file.suffix == ".bin":
        yield from torch.load(file, map_location="cpu", weights_only=True).items()
        return
    with safe_open(file, "pt", backend="pread") as stored:
        for name in stored.offset_keys():
            yield name, stored.get_tensor(name)


def _renamed(files: list[Path]) -> Iterator[tuple[str, torch.Tensor]]:
    names = tensor_names.plain([name for file in files for name in names_in(file)])
    stored = (item for file in files for item in tensors_in(file))
    for done, (name, tensor) in enumerate(stored):
        progress.reach(done / len(names))
        yield names[name], tensor


def _link_with_index(files: list[Path], output: Path) -> None:
    index: dict[str, str] = {}
    for number, file in enumerate(files, 1):
        name = f"model-{number:05}.safetensors"
        checkpoint_files.link(file, output / name)
        index |= dict.fromkeys(names_in(file), name)
    checkpoint_files.write_index(output, index)

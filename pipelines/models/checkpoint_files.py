"""Writing a plain checkpoint folder in little memory."""

import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

_SHARD_BYTES = 1 << 27


def is_weights(name: str) -> bool:
    return name.endswith((".safetensors", ".bin", ".index.json"))


def link(file: Path, target: Path) -> None:
    """Without a copy, and so that `target` outlives the folder that `file` was fetched into."""
    if file.is_symlink():
        target.symlink_to(file.resolve())
        return
    try:
        os.link(file, target)
    except OSError:  # Another file system, or one without hard links.
        shutil.copyfile(file, target)


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2), encoding="utf-8")


def write_index(output: Path, files: dict[str, str]) -> None:
    """`files` says where each tensor is."""
    size = sum((output / name).stat().st_size for name in set(files.values()))
    write_json(output / "model.safetensors.index.json", {"metadata": {"total_size": size}, "weight_map": files})


def write_tensors(tensors: Iterable[tuple[str, Tensor]], output: Path) -> None:
    """Holds one shard at a time: 128 MB, or one tensor that is larger."""
    files: dict[str, str] = {}
    shard: dict[str, Tensor] = {}

    def flush() -> None:
        file = f"model-{len(set(files.values())) + 1:05}.safetensors"
        save_file(shard, output / file, metadata={"format": "pt"})
        files.update(dict.fromkeys(shard, file))
        shard.clear()

    for name, tensor in tensors:
        # safetensors refuses tensors that share their memory.
        shares = any(tensor.untyped_storage().data_ptr() == t.untyped_storage().data_ptr() for t in shard.values())
        shard[name] = tensor.contiguous().clone() if shares else tensor.contiguous()
        if sum(held.nbytes for held in shard.values()) >= _SHARD_BYTES:
            flush()
    if shard:
        flush()
    write_index(output, files)

"""What a tensor's name says, and the names that transformers expects in place of a trainer's."""

import re
from collections.abc import Collection, Iterable

TABLES = ("embed_tokens", "embed_in", "tok_embeddings", "word_embeddings", "wte")
HEADS = ("lm_head", "proj_out", "embed_out", "output_layer")
# torch.compile, FSDP and activation checkpointing each put a level of their own into the names.
_WRAPPERS = {"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_BARE_TABLE = "embed_tokens.weight"
_PLAIN_TABLE = f"model.{_BARE_TABLE}"


def _weight_of(modules: tuple[str, ...], names: Iterable[str]) -> str | None:
    found = [name for name in names if name.endswith(".weight") and name.split(".")[-2] in modules]
    return min(found, key=len, default=None)


def table(names: Iterable[str]) -> str | None:
    return _weight_of(TABLES, names)


def head(names: Collection[str]) -> str | None:
    return "output.weight" if "output.weight" in names else _weight_of(HEADS, names)


def layer_numbers(names: Iterable[str], table_name: str) -> set[int]:
    """The decoder's layers, which lie beside its embedding table."""
    layer = re.compile(re.escape(table_name.rsplit(".", 2)[0]) + r"\.layers\.(\d+)\.")
    return {int(found[1]) for found in map(layer.match, names) if found}


def unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def plain(names: Collection[str]) -> dict[str, str]:
    """Each stored name -> its name in a plain checkpoint."""
    renamed = {name: unwrapped(name).removeprefix("module.") for name in names}
    table_name = table(renamed.values()) or ""
    if table_name == _BARE_TABLE:  # Saved without the class that holds the head.
        return {old: new if new.startswith(HEADS) else f"model.{new}" for old, new in renamed.items()}
    prefix = table_name.removesuffix(_PLAIN_TABLE)
    if table_name.endswith(f".{_PLAIN_TABLE}") and all(name.startswith(prefix) for name in renamed.values()):
        renamed = {old: new.removeprefix(prefix) for old, new in renamed.items()}
    if not table_name and any(name.startswith("model.layers.") for name in renamed.values()):
        # `safetensors.torch.save_model` keeps one name of a tied pair, and that may be the head's.
        return {old: _PLAIN_TABLE if new == "lm_head.weight" else new for old, new in renamed.items()}
    return renamed

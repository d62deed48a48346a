"""Setting a checkpoint's config beside its tensors. Where they disagree and one reading is obvious, the tensors win."""

import copy
from dataclasses import dataclass, field
from typing import Any

from pipelines.errors import Refused
from pipelines.models import shapes, tensor_names
from pipelines.models.headers import FLOATS, Weights
from pipelines.record import Mend, Source

QUANTIZATION_KEYS = ("quantization_config", "quantization", "compression_config")
BIAS_SWITCHES = {"attention_bias": ".self_attn.q_proj.bias", "mlp_bias": ".mlp.down_proj.bias"}
_PRECISIONS = {"bfloat16": "bf16", "float16": "fp16"}
_MATRIX_ENDINGS = ("weight", "weight_packed", "_blocks", "W_q")


class AlreadyQuantized(Refused):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is already quantized; start from the float model that it was made from.")


@dataclass
class Draft:
    """A source whose config is being corrected."""

    source: Source
    mends: set[Mend] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.source = self.source.model_copy(update={"config": copy.deepcopy(self.source.config)})

    @property
    def text(self) -> dict[str, Any]:
        """The language model's own part of the config, to be changed in place."""
        part: dict[str, Any] = self.source.config.get("text_config") or self.source.config
        return part

    def mend(self, kind: Mend, note: str) -> None:
        self.mends.add(kind)
        self.notes.append(note)

    def set_tied(self, tied: bool) -> None:
        self.source.config["tie_word_embeddings"] = self.text["tie_word_embeddings"] = tied
        if "tie_embedding" in self.text:  # LFM2's name for it, which wins.
            self.text["tie_embedding"] = tied

    def finished(self) -> Source:
        mends, notes = sorted({*self.source.mends, *self.mends}), (*self.source.notes, *self.notes)
        return self.source.model_copy(update={"mends": tuple(mends), "notes": notes})


def stated_type(config: dict[str, Any]) -> str | None:
    return config.get("dtype") or config.get("torch_dtype") or (config.get("text_config") or {}).get("dtype")


def set_type(config: dict[str, Any], number_type: str) -> None:
    for part in (config, *(value for key, value in config.items() if key.endswith("_config"))):
        if isinstance(part, dict) and (part is config or {"dtype", "torch_dtype"} & set(part)):
            part.pop("torch_dtype", None)
            part["dtype"] = number_type


def precision_of(number_type: str | None) -> str:
    return _PRECISIONS.get(str(number_type), "fp32")


def diagnose(draft: Draft, stored: Weights) -> Weights:
    """Corrects the draft or refuses it, and returns the weights under their plain names."""
    _quantization(draft, stored)
    weights = _names(draft, stored)
    _number_type(draft, weights)
    _biases(draft, weights)
    draft.source.parameters = max(1, weights.parameters())
    if table := tensor_names.table(weights.tensors):
        _sizes(draft, weights, table)
        _layers(draft, weights, table)
        _head(draft, weights, table)
    return weights


def _quantization(draft: Draft, weights: Weights) -> None:
    packed = any(name.endswith(_MATRIX_ENDINGS) and t.dtype not in FLOATS for name, t in weights.tensors.items())
    # For FSDP, bitsandbytes packs its 4 bits into a float type.
    if packed or any(name.endswith(".weight.absmax") for name in weights.tensors):
        raise AlreadyQuantized(draft.source.name)
    for key in QUANTIZATION_KEYS:
        for config in (draft.source.config, draft.text):
            if key in config:
                del config[key]
                draft.mend("config", f"{draft.source.name} has float weights, so its leftover {key} was dropped.")


def _names(draft: Draft, weights: Weights) -> Weights:
    model = draft.source.name
    if any(".lora_A." in name for name in weights.tensors):
        raise Refused(
            f"{model} holds unmerged LoRA matrices among its weights; save the adapter with PEFT's "
            "`save_pretrained`, and name that folder."
        )
    if empty := [name for name, tensor in weights.tensors.items() if name.endswith(".weight") and not tensor.count]:
        raise Refused(f"{empty[0]} is empty in {model}, as ZeRO-3 and FSDP leave it; gather the weights first.")
    names = tensor_names.plain(weights.tensors)
    if len(set(names.values())) < len(names):
        raise Refused(f"{model} holds the same tensors under two sets of names; save it again into an empty folder.")
    if changed := [old for old, new in names.items() if old != new]:
        example = f"{changed[0]} as {names[changed[0]]}"
        draft.mend("tensors", f"{len(changed)} of {model}'s tensors were read under their usual names: {example}.")
    return weights.renamed(names)


def _number_type(draft: Draft, weights: Weights) -> None:
    """transformers would round the weights to the type that the config names."""
    stated, stored = stated_type(draft.source.config), weights.number_type()
    draft.source.precision = precision_of(stored)
    if stated and stated != stored:
        set_type(draft.source.config, stored)
        draft.mend("config", f"{draft.source.name}'s config says {stated}; its weights are {stored}, and were kept so.")


def _biases(draft: Draft, weights: Weights) -> None:
    for switch, ending in BIAS_SWITCHES.items():
        stored = any(name.startswith("model.layers.") and name.endswith(ending) for name in weights.tensors)
        # Qwen2 has these biases whatever its config says.
        if stored and draft.text.get(switch) is False and draft.source.family != "qwen2":
            draft.text[switch] = True
            draft.mend("config", f"{draft.source.name} has biases that its config denies, so {switch} was turned on.")


def _sizes(draft: Draft, weights: Weights, table: str) -> None:
    model, shape = draft.source.name, weights.tensors[table].shape
    width = draft.text.get("hidden_size")
    widths = {width, draft.text.get("embedding_size"), draft.text.get("word_embed_proj_dim")}
    if len(shape) != 2 or (width and shape[1] not in widths):
        raise Refused(
            f"{model}'s config says hidden_size {width}, but {table} is {list(shape)}; "
            "use the config.json that was saved with these weights."
        )
    stated = draft.text.get("vocab_size")
    if stated and stated != shape[0]:
        draft.text["vocab_size"] = shape[0]
        draft.mend("config", f"{model}'s config says vocab_size {stated}; its embeddings' {shape[0]} rows were used.")


def _layers(draft: Draft, weights: Weights, table: str) -> None:
    stored = tensor_names.layer_numbers(weights.tensors, table)
    stated = draft.text.get("decoder_layers") or draft.text.get("num_hidden_layers")
    if not stored or not isinstance(stated, int):
        return
    # Layers for speculative decoding follow the model's own.
    allowed = (stated, stated + (draft.text.get("num_nextn_predict_layers") or 0))
    if len(stored) not in allowed or max(stored) >= len(stored):
        raise Refused(
            f"{draft.source.name}'s config says {stated} layers, but it has weights for {len(stored)}, numbered up to "
            f"{max(stored)}; correct num_hidden_layers, or copy the whole checkpoint."
        )


def _head(draft: Draft, weights: Weights, table: str) -> None:
    model, head = draft.source.name, tensor_names.head(weights.tensors)
    tied = shapes.is_tied(draft.source)
    if head is None:
        # An untested family may have a name of its own for the head.
        alike = [name for name, tensor in weights.tensors.items() if tensor.shape == weights.tensors[table].shape]
        if not tied and all(name == table or ".layers." in name for name in alike):
            _without_head(draft, weights)
        return
    if weights.tensors[head].shape != weights.tensors[table].shape:
        raise Refused(
            f"{model}'s {head} is {list(weights.tensors[head].shape)}, but {table} is "
            f"{list(weights.tensors[table].shape)}; call `resize_token_embeddings` and save it again."
        )
    if tied and weights.same(head, weights, table) is False:
        draft.set_tied(False)
        draft.mend("config", f"{model}'s config ties {head} to the embeddings, but they differ; its own head was used.")
    elif tied:
        draft.source.parameters -= weights.tensors[head].count


def _without_head(draft: Draft, weights: Weights) -> None:
    model = draft.source.name
    if "score.weight" in weights.tensors:
        raise Refused(f"{model} is a classifier (it has score.weight and no lm_head); name a generative model.")
    if {"tie_word_embeddings", "tie_embedding"} & {*draft.source.config, *draft.text}:
        raise Refused(
            f"{model} has no lm_head.weight, and its config says tie_word_embeddings: false; set that to true if "
            "the head is the embedding table, or save the model again with its head."
        )
    draft.set_tied(True)
    draft.mend("config", f"{model} has no head, and its config doesn't say; the embeddings were taken as its head.")

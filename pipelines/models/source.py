"""Inspecting a source model, so that what can't be built is refused before any weights are fetched."""

import re
from pathlib import Path
from typing import Any

import yaml

from pipelines.data import files as reading
from pipelines.errors import Refused
from pipelines.models import catalog, layout
from pipelines.models.locate import Place
from pipelines.record import Source

_SMALL_FILE = re.compile(r"[^/]+\.(json|txt|jinja|model|tiktoken)|(LICEN[CS]E|NOTICE|USE_POLICY)[^/]*", re.IGNORECASE)
_TOKENIZERS = {"tokenizer.json", "tokenizer.model", "vocab.json"}
_ONNX_TYPES = {"olmo": "olmo3"}
_NUMBER_TYPES = {1: "fp32", 10: "fp16", 16: "bf16"}
_LARGEST_GRAPH_BYTES = 50_000_000


def inspect(place: Place, *, trust_remote_code: bool = False, pickles: bool = True) -> Source:
    names = set(place.files)
    common: dict[str, Any] = {
        "name": place.name,
        "location": place.location,
        "on_hub": place.on_hub,
        "subfolder": place.subfolder,
        "revision": place.revision,
        "gated": place.gated,
    }
    if layout.GENAI_CONFIG in names:
        return Source(**common, **_onnx(place), licence=_licence(place))
    has_builds = any(name.endswith(f"/{layout.GENAI_CONFIG}") for name in names)
    if "config.json" not in names or (
        has_builds and not any(name.endswith((".safetensors", ".bin")) for name in names)
    ):
        raise _without_config(place)
    config = reading.read_settings(place.fetch("config.json"))
    family = _family(place, str(config.get("model_type")), config)
    if "quantization_config" in config:
        raise Refused(f"{place.name} is already quantized; start from the float model that it was made from.")
    weights = _weights(place, pickles)
    if not names & _TOKENIZERS:
        raise Refused(f"{place.name} has no tokenizer; save it into the same folder with `tokenizer.save_pretrained`.")
    code = {name for name in names if trust_remote_code and name.endswith(".py") and "/" not in name}
    wanted = {name for name in names if _SMALL_FILE.fullmatch(name)} | code | set(weights)
    weight_bytes = sum(place.files[name] for name in weights)
    stored = config.get("dtype") or config.get("torch_dtype") or config.get("text_config", {}).get("dtype")
    return Source(
        **common,
        files={name: place.files[name] for name in sorted(wanted)},
        format="pytorch",
        task=catalog.load().families[family].task,
        family=family,
        config=config,
        parameters=max(1, weight_bytes // (2 if stored in {"bfloat16", "float16"} else 4)),
        weight_bytes=weight_bytes,
        precision={"bfloat16": "bf16", "float16": "fp16"}.get(str(stored), "fp32"),
        licence=_licence(place),
    )


def _without_config(place: Place) -> Refused:
    if "adapter_config.json" in place.files:
        return Refused(
            f"{place.name} holds only an adapter; merge it into its base model (PEFT's `merge_and_unload`) "
            "and name that."
        )
    if builds := sorted(name.rpartition("/")[0] for name in place.files if name.endswith(f"/{layout.GENAI_CONFIG}")):
        return Refused(f"{place.name} holds its builds in folders; name one, such as {place.location}/{builds[0]}.")
    if any(name.endswith(".gguf") for name in place.files):
        return Refused(f"{place.name} holds GGUF files, which Olive can't build from; name the original model.")
    return Refused(f"{place.name} has no config.json; name a transformers checkpoint or an onnxruntime-genai folder.")


def _family(place: Place, model_type: str, config: dict[str, Any]) -> str:
    known = catalog.load()
    family = known.family_of(model_type)
    architecture = str((config.get("architectures") or [model_type])[0])
    if not family or not architecture.endswith(("ForCausalLM", "ForConditionalGeneration")):
        titles = ", ".join(family.title for family in known.families.values())
        raise Refused(
            f"{place.name} is a {architecture}, which can't be built; choose a generative model of: {titles}."
        )
    return family


def _weights(place: Place, pickles: bool) -> list[str]:
    for stem, suffix in (("model", "safetensors"), ("pytorch_model", "bin")):
        index = f"{stem}.{suffix}.index.json"
        names = [f"{stem}.{suffix}"]
        if names[0] not in place.files and index in place.files:
            names = sorted(set(reading.read_settings(place.fetch(index)).get("weight_map", {}).values()))
            if missing := [name for name in names if name not in place.files or "/" in name]:
                raise Refused(f"{place.name} lacks the weights file {missing[0]}; copy or download it again.")
        if names and names[0] in place.files:
            if suffix == "bin" and not pickles:
                raise Refused(
                    f"{place.name} has only pickled weights, which this server doesn't open; "
                    "convert them to safetensors."
                )
            for name in names if not place.on_hub else []:
                if not is_whole(place.fetch(name)):
                    raise Refused(f"{name} in {place.name} is cut short or damaged; copy or download it again.")
            return names
    raise Refused(f"{place.name} has no weights (model.safetensors); save the model with `save_pretrained`.")


def is_whole(path: Path) -> bool:
    """Whether a safetensors file is as long as its header says."""
    from safetensors import SafetensorError, safe_open

    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "numpy"):
                pass
    except SafetensorError:
        return False
    return True


def _onnx(place: Place) -> dict[str, Any]:
    genai = reading.read_settings(place.fetch(layout.GENAI_CONFIG))
    try:
        model, graphs, backend = genai["model"], layout.graph_files(genai), layout.backend_of(genai)
        decoder, model_type = model["decoder"], model["type"]
        config = {
            "model_type": model_type,
            "vocab_size": model["vocab_size"],
            "max_position_embeddings": model["context_length"],
            "hidden_size": decoder["hidden_size"],
            "num_hidden_layers": decoder["num_hidden_layers"],
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise Refused(f"{place.name}'s genai_config.json lacks {error}; export the model again.") from None
    if "custom_ops_library" in str(genai):
        raise Refused(f"{place.name}'s genai_config.json loads native code (custom_ops_library); remove that key.")
    if missing := [name for name in (*graphs.values(), "tokenizer.json") if name not in place.files]:
        raise Refused(f"{place.name} lacks {missing[0]}; copy or download the whole folder.")
    if backend not in {"cpu", "cuda", "webgpu"}:
        raise Refused(f"{place.name} was built for {backend}; name a build for cpu, cuda or webgpu.")
    if "config.json" in place.files:
        config = reading.read_settings(place.fetch("config.json"))
    folders = {str(Path(name).parent) for name in graphs.values()}
    weights = {
        n: size for n, size in place.files.items() if layout.is_weights(Path(n)) and str(Path(n).parent) in folders
    }
    precision, bits = _onnx_precision(place, graphs["decoder"])
    return {
        "files": {name: size for name, size in place.files.items() if _SMALL_FILE.fullmatch(name)} | weights,
        "format": "onnx",
        "task": "speech" if model_type == "whisper" else "text",
        "family": catalog.load().family_of(_ONNX_TYPES.get(model_type, model_type)) or model_type,
        "config": config,
        "parameters": max(1, 8 * sum(weights.values()) // bits),
        "weight_bytes": sum(weights.values()),
        "backend": backend,
        "precision": precision,
    }


def _onnx_precision(place: Place, graph: str) -> tuple[str, int]:
    """A graph that holds its own weights is too large to read here; its pass or check will tell."""
    if place.files[graph] > _LARGEST_GRAPH_BYTES:
        return "unknown", 16
    import onnx
    from google.protobuf.message import DecodeError

    try:
        model = onnx.load(place.fetch(graph), load_external_data=False)
    except DecodeError:
        raise Refused(f"{graph} in {place.name} is cut short or damaged; copy or download it again.") from None
    if any(node.op_type in {"MatMulNBits", "MatMulBnb4", "DequantizeLinear"} for node in model.graph.node):
        return "quantized", 6
    types = (value.type.tensor_type.elem_type for value in model.graph.input)
    precision = next((_NUMBER_TYPES[kind] for kind in types if kind in _NUMBER_TYPES), "fp32")
    return precision, 32 if precision == "fp32" else 16


def _licence(place: Place) -> dict[str, Any]:
    """The licence fields of the source's card. The Hub does not pass them on to derived models."""
    if "README.md" not in place.files:
        return {}
    try:
        found = re.match(r"\s*---\n(.*?)\n---", reading.read_text(place.fetch("README.md")), re.DOTALL)
        card = yaml.safe_load(found[1]) if found else None
    except yaml.YAMLError:
        return {}
    keys = ("license", "license_name", "license_link")
    return {key: card[key] for key in keys if card.get(key)} if isinstance(card, dict) else {}

"""What a stage runs: our own code and other people's packages, found by following its imports without loading them."""

import ast
import functools
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import pipelines
from pipelines.digests import fingerprint

_ROOT = Path(pipelines.__file__).parents[1]
_RUNTIME = ("onnxruntime", "onnxruntime-gpu")
_GENAI = ("onnxruntime-genai", "onnxruntime-genai-cuda")
_GRAPHS = ("onnx", "onnx-ir", "onnxscript")
# An import -> the distributions that decide what it computes. A test sees to it that every import is listed.
PACKAGES: dict[str, tuple[str, ...]] = {
    "accelerate": ("accelerate",),
    "charset_normalizer": (),
    "datasets": ("datasets",),
    "jinja2": ("jinja2",),
    "jiwer": ("jiwer",),
    "lm_eval": ("lm-eval",),
    "ml_dtypes": (),
    "mobius": ("mobius-onnx", *_GRAPHS),
    "numba": ("numba",),
    "numpy": ("numpy",),
    "olive": ("olive-ai", "torch", "transformers", *_GRAPHS, *_RUNTIME, *_GENAI),
    "onnx": ("onnx",),
    "onnx_ir": ("onnx-ir",),
    "onnxruntime": _RUNTIME,
    "onnxruntime_ep_webgpu": ("onnxruntime-ep-webgpu",),
    "onnxruntime_genai": (*_GENAI, *_RUNTIME),
    "onnxscript": ("onnxscript",),
    "peft": ("peft",),
    "playwright": (),  # It only drives the browser, which is in the key of whatever runs there.
    "scipy": ("scipy",),
    "sentencepiece": ("sentencepiece",),
    "soundfile": ("soundfile",),
    "soxr": ("soxr",),
    "tokenizers": ("tokenizers",),
    "torch": ("torch",),
    "torchao": ("torchao",),
    "transformers": ("transformers", "tokenizers", "jinja2"),
    # These only carry bytes.
    **dict.fromkeys(("filelock", "platformdirs"), ()),
    **dict.fromkeys(
        ("assets", "google", "huggingface_hub", "psutil", "pyarrow", "pydantic", "safetensors", "yaml"), ()
    ),
}
# These describe or carry work, and compute no result. Another stage's code is in that stage's own key.
_INERT = {"pipelines", *(f"pipelines.{name}" for name in ("digests", "errors", "hub", "machine", "progress"))}
_INERT |= {"pipelines.record", "pipelines.spec"}


def _file(module: str) -> Path | None:
    stem = _ROOT.joinpath(*module.split("."))
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)


def _imports(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield str(node.module)
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        else:  # Only statements can hold an import, and walking the expressions too takes five times as long.
            for part in ("body", "orelse", "handlers", "finalbody", "cases"):
                yield from _imports(getattr(node, part, []))


@functools.cache
def _read(module: str) -> tuple[str, frozenset[str]] | None:
    """A digest of one of our modules and what it imports, or None if the name is no module."""
    if not (path := _file(module)):
        return None
    code = path.read_bytes()
    return hashlib.sha256(code).hexdigest(), frozenset(_imports([ast.parse(code)]))


def reach(modules: tuple[str, ...]) -> tuple[dict[str, str], set[str]]:
    """Our modules that `modules` lead to, with their digests, and the foreign top-level imports."""
    ours, foreign, waiting = dict[str, str](), set[str](), list(modules)
    while waiting:
        module = waiting.pop()
        if module in ours or not (found := _read(module)):
            continue
        ours[module] = found[0]
        for name in found[1]:
            if name.partition(".")[0] != "pipelines":
                foreign.add(name.partition(".")[0])
            elif name not in _INERT and not name.startswith("pipelines.stages"):
                waiting.append(name)
    return ours, foreign


@functools.cache
def version(distribution: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution)
    return None


@functools.cache
def of(modules: tuple[str, ...]) -> str:
    ours, foreign = reach(modules)
    return fingerprint([ours, {name: version(name) for used in foreign for name in PACKAGES.get(used, ())}])


def forget() -> None:
    """Look at the disk again from now on."""
    for remembered in (_read, version, of):
        remembered.cache_clear()

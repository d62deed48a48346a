"""What a stage's process can have imported before the stage starts. Each set is loaded once, on top of its parent."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Imports:
    name: str
    parent: "Imports | None" = None
    modules: tuple[str, ...] = ()


# A timing reports its process's memory, so ONNX and TORCH hold only what running such a model takes.
NONE = Imports("none")
ONNX = Imports("onnx", NONE, ("pipelines.measure.checks", "pipelines.runtime.onnx_decoder"))
TORCH = Imports(
    "torch",
    ONNX,
    ("pipelines.runtime.torch_decoder", "pipelines.runtime.torch_model", "transformers.models.llama.modeling_llama"),
)
OLIVE = Imports(
    "olive",
    TORCH,
    (
        "olive.workflows",
        "onnxruntime_genai.models.builder",
        "pipelines.passes.model_builder",
        "pipelines.passes.block_quantization",
    ),
)
LM_EVAL = Imports("lm-eval", TORCH, ("pipelines.measure.mmlu",))

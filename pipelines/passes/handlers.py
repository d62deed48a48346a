"""Between onnxruntime-genai folders and Olive's descriptions of a model."""

from pathlib import Path
from typing import Any

from pipelines.models import layout


def model_config(folder: Path) -> dict[str, Any]:
    """The `input_model` of an Olive workflow that starts from `folder`."""
    files = layout.graph_files(layout.read_config(folder))
    others = sorted(str(path) for path in folder.iterdir() if path.is_file() and not layout.is_weights(path))
    graphs = [
        {"type": "ONNXModel", "config": {"model_path": str((folder / file).parent), "onnx_file_name": Path(file).name}}
        for file in files.values()
    ]
    attributes = {"model_attributes": {"additional_files": others}}
    if len(graphs) == 1:
        return {"type": "ONNXModel", "config": graphs[0]["config"] | attributes}  # type: ignore[operator]
    parts = {"model_components": graphs, "model_component_names": [f"{part}.onnx" for part in files]}
    return {"type": "CompositeModel", "config": {"model_path": str(folder)} | parts | attributes}


def handler(folder: Path) -> Any:
    from olive.model import ModelConfig

    model = ModelConfig.model_validate(model_config(folder)).create_model()
    # Olive would write each part's weights to a file of its own, and so undo their sharing.
    model.model_attributes["no_flatten"] = True
    return model


def folder_of(model: Any) -> Path:
    path = Path(model.get_resource("model_path"))
    return path if path.is_dir() else path.parent


def checkpoint_folder(name: str) -> Path:
    """A local folder for a path or a Hub id, which an exported workflow may hold when Olive alone runs it."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]))


def with_local_checkpoint(model: Any) -> Any:
    """Given a Hub id, Olive's exporters demand a token even for a public model."""
    model.set_resource("model_path", str(checkpoint_folder(model.model_name_or_path)))
    return model

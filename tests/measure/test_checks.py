"""No broken model gets out: each of these artifacts loads without complaint, and is wrong."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from pipelines.errors import Failed
from pipelines.runtime.package import Package


def scramble_head(folder):
    tensor = next(
        value.const_value
        for value in Package.open(folder).constants()
        if "lm_head" in value.name and value.const_value.size > 50_000
    )
    with (folder / "model.onnx.data").open("r+b") as file:
        file.seek(tensor.offset)
        data = np.frombuffer(file.read(tensor.nbytes), np.uint32)
        file.seek(tensor.offset)
        file.write(np.roll(data, 3).tobytes())


def edit(name, change):
    def apply(folder):
        content = json.loads((folder / name).read_text())
        change(content)
        (folder / name).write_text(json.dumps(content))

    return apply


@pytest.mark.parametrize(
    ("precision", "damage", "check"),
    [
        ("fp32", scramble_head, "matches the source"),
        ("q4_k_m", scramble_head, "stays near the source"),
        (
            "int8",
            edit("genai_config.json", lambda config: config["model"].update(eos_token_id=7)),
            "has the stop tokens",
        ),
        (
            "int8",
            edit("tokenizer.json", lambda tokenizer: tokenizer["model"]["merges"].reverse()),
            "tokenises as the source",
        ),
        ("int8", edit("genai_config.json", lambda config: config["model"].update(type="unheard-of")), "can't load"),
    ],
)
def test_damage_is_caught(precision, damage, check, checkpoint, bench, tmp_path):
    source = checkpoint("llama")
    folder = shutil.copytree(Path(bench.run(source, precision=precision).variants[0].path), tmp_path / "damaged")
    damage(folder)
    with pytest.raises(Failed, match=check):
        bench.run(folder, source=str(source))


def test_a_graph_may_not_read_files_outside_its_folder(checkpoint, bench, tmp_path):
    import onnx

    folder = shutil.copytree(
        Path(bench.run(checkpoint("llama"), precision="fp32").variants[0].path), tmp_path / "model"
    )
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../elsewhere.bin"
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(Failed, match="outside its own folder"):
        Package.open(folder)

"""What docs/architecture.md says it takes to add something: the edits are made in a copy, and the copy is run."""

import shutil

import httpx

from tests import product

MEASUREMENT = """
from pydantic import BaseModel

from pipelines.stages.base import OfModel
from pipelines.stages.costs import Needs
from pipelines.stages.measures import Measure


class Count(BaseModel):
    files: int


class CountFiles(OfModel[Count]):
    suffix: str

    kind = "count"
    result_type = Count

    def estimate(self, costs):
        return Needs(0, 0, 1)

    def run(self, job):
        return Count(files=len(list(job.model(self.model).glob(f"*{self.suffix}"))))

    def enter(self, found, result, record):
        result.counted = found.files


def _stages(subject):
    yield CountFiles(**subject.fields("Count"), suffix=subject.record.spec.suffix)


MEASURE = Measure(_stages, "count", "Count the files")
"""
EDITS = {
    "pipelines/plan/presets.py": (
        "PRESETS = {",
        '"wide": Preset(Blocks("rtn", 4, 64), "Wide blocks", 4.3, "#000000"),',
    ),
    "pipelines/spec.py": (
        "| None = None\n\n",
        '    suffix: Annotated[str, Option("measure", "Suffix", "to count")] = ""\n',
    ),
    "pipelines/record.py": ("    notes: list[str] = []\n", "    counted: int | None = None\n"),
}


def test_a_precision_an_option_and_a_measurement(home, checkpoint, tmp_path):
    copy = tmp_path / "copy"
    for name in ("pipelines", "components", "assets"):
        shutil.copytree(product.ROOT / name, copy / name)
    shutil.copy(product.ROOT / "app.py", copy)
    (copy / "pipelines/stages/measures/count.py").write_text(MEASUREMENT)
    for name, (after, line) in EDITS.items():
        (copy / name).write_text((copy / name).read_text().replace(after, after + line, 1))

    options = ["--precision", "wide", "--measure", "count", "--suffix", ".onnx", "--json"]
    record = product.record(product.cli(home, "run", checkpoint("llama"), *options, app=copy / "app.py"))
    assert record["status"] == "done", record["error"]
    assert 64 in {layer["block"] for layer in record["variants"][0]["layers"]}
    assert (record["baseline"]["counted"], record["variants"][0]["counted"]) == (0, 1)

    with product.server(home, app=copy / "app.py") as server:
        page = httpx.get(f"{server.url}/config").text
        submit = httpx.get(f"{server.url}/gradio_api/info").json()["named_endpoints"]["/submit"]
    assert all(text in page for text in ("Wide blocks", "Count the files", "Suffix"))
    assert "suffix" in [parameter["parameter_name"] for parameter in submit["parameters"]]

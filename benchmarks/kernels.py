"""Our k-quant and round-to-nearest passes against Olive's: time and squared error on the same export."""

import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from olive.passes.olive_pass import create_pass_from_dict
from olive.passes.onnx.kquant_quantization import OnnxKQuantQuantization
from olive.passes.onnx.rtn_quantization import OnnxBlockWiseRtnQuantization
from onnx_ir import load

from benchmarks.harness import SMALL, Scorecard, run
from pipelines.passes import handlers
from pipelines.passes.block_quantization import PressBlockQuantization
from pipelines.quant import matrices
from pipelines.runtime.package import Package, read


def squared_error(graph: str, floats: Path) -> float:
    """Decoded from the MatMulNBits nodes, whoever wrote them."""
    exact = {node.name: matrix for matrix in matrices.find(Package.open(floats)) for node in matrix.products}
    total = 0.0
    for node in (node for node in load(graph).graph if node.op_type == "MatMulNBits"):
        matrix = next(exact[name] for name in exact if node.name.startswith(name))
        codes, scales, *zeros = (read(v.producer().inputs[0] if v.producer() else v) for v in node.inputs[1:] if v)
        rows, bits = matrix.shape[0], node.attributes["bits"].value

        def unpacked(array: Any, rows: int = rows, bits: int = bits) -> Any:
            array = array if bits == 8 else np.stack([array & 15, array >> 4], -1)
            return array.reshape(rows, -1).astype(np.float32)

        scales = scales.reshape(rows, -1, 1).astype(np.float32)
        zero = unpacked(zeros[0])[:, : scales.shape[1], None] if zeros else 1 << bits - 1
        restored = (unpacked(codes).reshape(rows, scales.shape[1], -1) - zero) * scales
        total += float(np.square(restored.reshape(rows, -1) - matrix.load()).sum(dtype=np.float64))
    return total


def timed(kind: Any, options: dict[str, Any], floats: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as output:
        step, model = (
            create_pass_from_dict(kind, options | {"block_size": 32}, disable_search=True),
            handlers.handler(floats),
        )
        started = time.perf_counter()
        result = step.run(model, str(Path(output, "model")))
        return time.perf_counter() - started, squared_error(result.model_path, floats)


def main() -> None:
    floats = Path(run(SMALL, "--precision", "fp32", "--passes", "stock", "--measure", "none").variants[0].path)
    logging.getLogger("olive").setLevel(logging.WARNING)
    card, external = Scorecard(), {"save_as_external_data": True}
    timed(PressBlockQuantization, {}, floats)  # Numba compiles once per installation.
    races = {
        "k-quant, 4 bits": ("kquant", 4, OnnxKQuantQuantization, {}, 10),
        "k-quant, 8 bits": ("kquant", 8, OnnxKQuantQuantization, {}, 10),
        "round-to-nearest, 4 bits": ("rtn", 4, OnnxBlockWiseRtnQuantization, {"is_symmetric": False}, 1),
    }
    for name, (method, bits, stock, options, least) in races.items():
        theirs = timed(stock, {"bits": bits} | external | options, floats)
        ours = timed(PressBlockQuantization, {"method": method, "bits": bits, "vocabulary_bits": bits}, floats)
        card.target(
            f"{name}: times faster ({ours[0]:.1f} s against {theirs[0]:.1f} s)", theirs[0] / ours[0], at_least=least
        )
        card.target(f"{name}: squared error, ours over Olive's", ours[1] / theirs[1], at_most=1)
    card.finish()


if __name__ == "__main__":
    main()

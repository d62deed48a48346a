"""What each format costs in prefill on a CPU. Decoding reads every byte once, so there the size says it all."""

from pipelines.quant.blocks import Format
from pipelines.quant.matrices import Matrix

# Bits -> block -> time per weight, over that of 4 bits in blocks of 32. From `benchmarks.formats`.
TIMES = {
    4: {32: 1.0, 64: 0.9, 128: 0.67, 256: 0.58},
    6: {32: 2.9, 64: 2.1, 128: 1.4},  # 2 bits have no fast kernel for blocks of 256: it decodes 100 times slower.
    8: {32: 0.96, 64: 0.83, 128: 0.71, 256: 0.67},
}


def time(matrix: Matrix, form: Format) -> float:
    return len(matrix.products) * matrix.size * TIMES[form.bits][form.block]

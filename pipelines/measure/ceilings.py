"""How fast this machine can read memory and multiply matrices."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from pipelines import machine
from pipelines.job import Job


def _best_seconds(work: Callable[[], Any], repeats: int) -> float:
    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(once() for _ in range(repeats))


def flops() -> float:
    matrix = np.ones((1024, 1024), np.float32)
    return 2 * 1024**3 / _best_seconds(lambda: matrix @ matrix, 4)


def memory_bandwidth(size_bytes: int = 1 << 30) -> float:
    """Bytes per second for all cores reading more than a cache holds."""
    parts = [np.ones(size_bytes // 8 // machine.cores(), np.int64) for _ in range(machine.cores())]
    with ThreadPoolExecutor(len(parts)) as pool:
        seconds = _best_seconds(lambda: list(pool.map(np.max, [part.view(np.uint8) for part in parts])), 7)
    return sum(part.nbytes for part in parts) / seconds


def _cuda_bandwidth() -> float | None:
    import torch

    if not torch.cuda.is_available():
        return None
    data = torch.ones(1 << 28, device="cuda")
    return data.nbytes / _best_seconds(lambda: data.sum().item(), 7)


def run(job: Job) -> dict[str, Any]:
    found = {"cpu": memory_bandwidth(), "cuda": _cuda_bandwidth() if machine.gpus() else None}
    return {"bandwidth_bytes_per_s": {device: rate for device, rate in found.items() if rate}}

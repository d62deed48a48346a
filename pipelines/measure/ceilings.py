"""Memory bandwidth, which is the ceiling on decoding speed."""

from pipelines import machine
from pipelines.measure.probes import best_seconds, memory_bandwidth


def _cuda_bandwidth() -> float | None:
    import torch

    if not torch.cuda.is_available():
        return None
    data = torch.ones(1 << 28, device="cuda")
    return data.nbytes / best_seconds(lambda: data.sum().item(), 7)


def bandwidths() -> dict[str, float]:
    found = {"cpu": memory_bandwidth(), "cuda": _cuda_bandwidth() if machine.gpus() else None}
    return {device: rate for device, rate in found.items() if rate}

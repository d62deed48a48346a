"""Which execution provider runs an artifact on this machine."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime as ort

from pipelines import machine
from pipelines.errors import ASK_DOCTOR, Failed
from pipelines.models import layout

_WEBGPU = "WebGpuExecutionProvider"


@dataclass(frozen=True)
class Provider:
    name: str  # cpu, cuda or webgpu
    hardware: str
    software: bool = False  # An emulated GPU: it can show that a model runs, not how fast.

    @property
    def ran_on(self) -> str:
        return f"{self.name} (software adapter)" if self.software else self.name

    def stamp(self) -> dict[str, str]:
        return {"ran_on": self.ran_on, "hardware": self.hardware}


def cpu() -> Provider:
    return Provider("cpu", machine.describe("cpu"))


@functools.cache
def find(backend: str) -> Provider | None:
    if backend == "cuda":
        if "CUDAExecutionProvider" not in ort.get_available_providers() or not machine.gpus():
            return None
        ort.preload_dlls()  # The CUDA libraries come as wheels, which the loader doesn't search.
        return Provider("cuda", machine.describe("cuda"))
    if backend == "webgpu":
        if not (device := _webgpu_device()):
            return None
        details = device.device
        software = details.type != ort.OrtHardwareDeviceType.GPU
        name = details.metadata.get("Description") or f"{details.vendor} GPU"
        return Provider("webgpu", machine.describe("cpu") if software else name, software)
    return cpu()


@functools.cache
def _webgpu_device() -> Any:
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError:
        return None
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    allowed = os.environ.get("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER") == "1"
    devices = [device for device in ort.get_ep_devices() if device.ep_name == _WEBGPU]
    real = [device for device in devices if device.device.type == ort.OrtHardwareDeviceType.GPU]
    return next(iter(real or (devices if allowed else [])), None)


def choose(folder: Path, *, software: bool = False) -> Provider:
    """The artifact's own provider if this machine has it, and otherwise the CPU."""
    provider = find(layout.backend_of(layout.read_config(folder)))
    return provider if provider and (software or not provider.software) else cpu()


def session(graph: bytes, folder: Path, provider: Provider, *, threads: int | None = None, **settings: str) -> Any:
    """A session for a graph whose weights lie in `folder`."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads or machine.cores()
    options.log_severity_level = 3
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    for name, value in settings.items():
        options.add_session_config_entry(f"session.{name}", value)
    if provider.name == "webgpu":
        options.add_provider_for_devices([_webgpu_device()], {})
        return ort.InferenceSession(graph, options)
    wanted = "CUDAExecutionProvider" if provider.name == "cuda" else "CPUExecutionProvider"
    opened = ort.InferenceSession(graph, options, providers=[wanted])
    opened.disable_fallback()
    if opened.get_providers()[0] != wanted:  # onnxruntime falls back to the CPU with only a warning.
        raise Failed(f"onnxruntime could not start its CUDA provider; {ASK_DOCTOR} to see why.")
    return opened

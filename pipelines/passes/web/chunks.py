"""Weights in files that a browser can hold, under the names that Transformers.js asks for."""

import hashlib
from pathlib import Path

import onnx_ir as ir

from pipelines.models import web
from pipelines.runtime.package import ALIGNMENT, INLINE_BYTES

CHUNK_BYTES = 256 << 20
_LARGEST_BYTES = (1 << 31) - (1 << 21)  # Chromium's largest ArrayBuffer.
_MOST_CHUNKS = 100  # Transformers.js refuses more.


class Chunks:
    """The data files of one of Transformers.js's graphs."""

    def __init__(self, folder: Path, graph_file: str, total_bytes: int, chunk_bytes: int) -> None:
        self._folder, self._graph_file = folder, graph_file
        # Any two chunks in a row hold more than one chunk's size.
        self._chunk_bytes = max(chunk_bytes, 2 * total_bytes // (_MOST_CHUNKS - 2))
        self.places: dict[bytes, tuple[str, int]] = {}  # By the digest of the content.
        self.count = self._used = 0

    def _add(self, data: bytes, name: str | None) -> tuple[str, int]:
        if len(data) > _LARGEST_BYTES:
            raise ValueError(f"{name} is over 2 GB, which no browser can hold in one piece; choose fewer bits.")
        offset = self._used + -self._used % ALIGNMENT
        if not self.count or offset + len(data) > self._chunk_bytes:
            self.count, offset = self.count + 1, 0
        file = f"{self._graph_file}_data" + (f"_{self.count - 1}" if self.count > 1 else "")
        with (self._folder / web.GRAPHS / file).open("ab") as chunk:
            chunk.write(bytes(offset - chunk.tell()))
            chunk.write(data)
        self._used = offset + len(data)
        return file, offset

    def take(self, model: ir.Model, *, beside: bool, others: dict[bytes, tuple[str, int]]) -> None:
        """Point `model` at its constants, storing those that are neither here nor in `others`.

        `beside` says whether the graph will lie beside the chunks, or in the folder above.
        """
        for value in [value for graph in model.graphs() for value in graph.initializers.values()]:
            tensor = value.const_value
            assert tensor is not None
            data, shape = tensor.tobytes(), ir.Shape(tensor.shape.numpy())
            if len(data) < INLINE_BYTES:
                value.const_value = ir.tensor(tensor.numpy().copy(), dtype=tensor.dtype, name=value.name)
                continue
            if isinstance(tensor, ir.ExternalTensor):
                tensor.release()
            digest = hashlib.sha256(data).digest()
            if digest not in self.places and digest not in others:
                self.places[digest] = self._add(data, value.name)
            file, offset = self.places.get(digest) or others[digest]
            location = file if beside else f"{web.GRAPHS}/{file}"
            value.const_value = ir.ExternalTensor(
                location, offset, len(data), tensor.dtype, shape=shape, name=str(value.name)
            )

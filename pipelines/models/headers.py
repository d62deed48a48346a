"""The names, shapes and types of a checkpoint's tensors, read without loading it."""

import io
import json
import math
import pickle
import zipfile
from collections import Counter, OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, Self

from pydantic import BaseModel, NonNegativeInt

from pipelines import hub
from pipelines.errors import Refused
from pipelines.models import ranges
from pipelines.models.locate import Place

FLOATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_FLOAT_BYTES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2}
_STORAGES = {"DoubleStorage": "F64", "FloatStorage": "F32", "HalfStorage": "F16", "BFloat16Storage": "BF16"}
_LARGEST_HEADER_BYTES = 100_000_000  # The format's own limit.
_COMPARED_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Tensor:
    file: str
    dtype: str  # As safetensors names it.
    shape: tuple[int, ...]
    offset: int  # In bytes: from the start of the file,
    member: str = ""  # or of this member of a pickle's archive.

    @property
    def count(self) -> int:
        return math.prod(self.shape)


class _Entry(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    data_offsets: tuple[NonNegativeInt, NonNegativeInt]


def _in_safetensors(name: str, file: BinaryIO) -> dict[str, Tensor]:
    length = int.from_bytes(file.read(8), "little")
    if length > _LARGEST_HEADER_BYTES:
        raise ValueError("no header")
    header = json.loads(file.read(length))
    entries = {key: _Entry.model_validate(entry) for key, entry in header.items() if key != "__metadata__"}
    end = max((entry.data_offsets[1] for entry in entries.values()), default=0)
    if 8 + length + end != file.seek(0, io.SEEK_END):
        raise ValueError("not as long as its header says")
    return {key: Tensor(name, e.dtype, e.shape, 8 + length + e.data_offsets[0]) for key, e in entries.items()}


class _Describer(pickle.Unpickler):
    """Reads what `torch.save` wrote with a description in place of each tensor. It imports and runs nothing."""

    def __init__(self, name: str, archive: zipfile.ZipFile) -> None:
        index = next(member for member in archive.namelist() if member.endswith("/data.pkl"))
        super().__init__(io.BytesIO(archive.read(index)))
        self._name, self._storages = name, index.removesuffix(".pkl")

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch":
            return name
        known = {
            "collections.OrderedDict": OrderedDict,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._tensor,
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        }
        if f"{module}.{name}" not in known:
            raise Refused(f"{self._name} holds more than tensors ({module}.{name}); save it with `save_pretrained`.")
        return known[f"{module}.{name}"]

    def persistent_load(self, storage: Any) -> tuple[str, str]:
        return _STORAGES.get(storage[1], "other"), f"{self._storages}/{storage[2]}"

    def _tensor(self, storage: tuple[str, str], first: int, shape: tuple[int, ...], *_: Any) -> Tensor:
        dtype, member = storage
        return Tensor(self._name, dtype, tuple(shape), first * _FLOAT_BYTES.get(dtype, 1), member)


def _in_pickle(name: str, file: BinaryIO) -> dict[str, Tensor] | None:
    if file.read(1) == pickle.PROTO:  # Before PyTorch 1.6 it was no archive.
        return None
    with zipfile.ZipFile(file) as archive:
        tensors = dict(_Describer(name, archive).load())
    if others := [key for key, tensor in tensors.items() if not isinstance(tensor, Tensor)]:
        raise Refused(f"{name} holds more than tensors ({others[0]}); save it with `save_pretrained`.")
    return tensors


@dataclass(frozen=True)
class Weights:
    place: Place
    token: hub.Token
    tensors: dict[str, Tensor]

    def renamed(self, names: dict[str, str]) -> Self:
        return replace(self, tensors={new: self.tensors[old] for old, new in names.items()})

    def parameters(self) -> int:
        return sum(tensor.count for tensor in self.tensors.values())

    def number_type(self) -> str:
        """What most of it is stored in, as a config names it."""
        counts = Counter[str]()
        for tensor in self.tensors.values():
            counts[FLOATS.get(tensor.dtype, "float32")] += tensor.count
        return counts.most_common(1)[0][0]

    def _values(self, file: BinaryIO, tensor: Tensor, first: int) -> Any:
        import ml_dtypes
        import numpy as np

        start, width = tensor.offset, _FLOAT_BYTES[tensor.dtype]
        if tensor.member:
            with zipfile.ZipFile(file) as archive, archive.open(tensor.member):
                start += file.tell()
        file.seek(start + first * width)
        data = file.read(min(_COMPARED_AT_ONCE, tensor.count - first) * width)
        return np.frombuffer(data, ml_dtypes.bfloat16 if tensor.dtype == "BF16" else FLOATS[tensor.dtype])

    def same(self, name: str, other: Self, other_name: str) -> bool | None:
        """Whether two tensors are equal, or None if that can't be seen. Of a file on the Hub, three parts count."""
        one, two = self.tensors[name], other.tensors[other_name]
        if one.shape != two.shape or not {one.dtype, two.dtype} <= set(FLOATS):
            return False
        if one == two and self.place == other.place:
            return True
        starts = list(range(0, one.count, _COMPARED_AT_ONCE))
        if not (ranges.is_on_disk(self.place, one.file) and ranges.is_on_disk(other.place, two.file)):
            starts = sorted({0, one.count // 2, max(0, one.count - _COMPARED_AT_ONCE)})
        try:
            with (
                ranges.open_file(self.place, one.file, self.token) as first,
                ranges.open_file(other.place, two.file, other.token) as second,
            ):
                return all(_equal(self._values(first, one, at), other._values(second, two, at)) for at in starts)
        except ranges.Unreachable:
            return None


def _equal(one: Any, two: Any) -> bool:
    narrow, wide = sorted((one, two), key=lambda values: values.itemsize)
    return bool(narrow.tobytes() == wide.astype(narrow.dtype, copy=False).tobytes())


def read(place: Place, files: list[str], token: hub.Token) -> Weights | None:
    """None if the headers can't be had before the download."""

    def in_file(name: str) -> dict[str, Tensor] | None:
        try:
            with ranges.open_file(place, name, token) as file:
                return _in_safetensors(name, file) if name.endswith(".safetensors") else _in_pickle(name, file)
        except ranges.Unreachable:
            return None
        except Refused:
            raise
        except PermissionError:
            raise Refused(f"{name} in {place.name} can't be read; check its permissions.") from None
        except Exception:  # Bytes that are no header can fail a parser in any way.
            raise Refused(f"{name} in {place.name} is cut short or damaged; copy or download it again.") from None

    with ThreadPoolExecutor(8) as pool:
        parts = list(pool.map(in_file, files))
    tensors: dict[str, Tensor] = {}
    for name, part in zip(files, parts, strict=True):
        if part is None:
            return None
        if not part:
            raise Refused(f"{name} in {place.name} holds no tensors; gather the weights and save the model again.")
        tensors |= part
    return Weights(place, token, tensors)

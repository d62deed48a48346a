"""Reading parts of a model's files without downloading them."""

import io
from typing import Any, BinaryIO

from huggingface_hub import get_session, hf_hub_url, try_to_load_from_cache
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from pipelines import hub
from pipelines.models.locate import Place

_REQUEST_BYTES = 1 << 18  # Most headers fit in one request.
_SKIPPED_BYTES = 1 << 23  # How far to read up to a range, from a mirror that only sends whole files.


class Unreachable(Exception):  # noqa: N818
    """The Hub did not send the bytes."""


class _HubFile(io.RawIOBase):
    """The client's own header reader downloads the whole file when a mirror ignores the range."""

    def __init__(self, url: str, size: int, token: hub.Token) -> None:
        self._url, self._size, self._token, self._position = url, size, token, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._position)
        if count <= 0:
            return 0
        try:
            buffer[:count] = self._get(count)
        except Exception as error:  # The client's errors share no base class.
            raise Unreachable(str(error)) from error
        self._position += count
        return count

    def _get(self, count: int) -> bytearray:
        wanted = {"Range": f"bytes={self._position}-{self._position + count - 1}", "Accept-Encoding": "identity"}
        headers = build_hf_headers(token=self._token) | wanted
        with get_session().stream("GET", self._url, headers=headers, timeout=hub.TIMEOUT_S) as response:
            response.raise_for_status()
            skipped = 0 if response.status_code == 206 else self._position
            if skipped > _SKIPPED_BYTES:
                raise ValueError("it sends only whole files")
            data = bytearray()
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) >= skipped + count:
                    return data[skipped : skipped + count]
        raise ValueError("the answer was cut short")


def _path_in_repository(place: Place, name: str) -> str:
    return f"{place.subfolder}/{name}" if place.subfolder else name


def is_on_disk(place: Place, name: str) -> bool:
    if not place.on_hub:
        return True
    path = _path_in_repository(place, name)
    return isinstance(try_to_load_from_cache(place.location, path, revision=place.revision), str)


def open_file(place: Place, name: str, token: hub.Token) -> BinaryIO:
    if is_on_disk(place, name):
        return place.fetch(name).open("rb")
    if not place.files[name]:
        raise Unreachable("it does not say how large the file is")
    url = hf_hub_url(place.location, _path_in_repository(place, name), revision=place.revision)
    return io.BufferedReader(_HubFile(url, place.files[name], token), _REQUEST_BYTES)

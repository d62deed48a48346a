"""The stand-in's Xet storage, after the Hub's docs (xet/xorb and xet/shard). It puts uploaded files together again."""

import io
import struct

_BOOKEND = b"\xff" * 32
_HAS_VERIFICATION, _HAS_METADATA = 1 << 31, 1 << 30
_ENTRY_BYTES = 48


def _unpacked(data, scheme, size):
    import pyarrow

    if scheme == 0:
        return data
    data = pyarrow.decompress(data, size, "lz4", asbytes=True)
    if scheme == 1:
        return data
    groups, chunk = io.BytesIO(data), bytearray(size)  # Each float's first bytes came first, then the second ones.
    for position in range(4):
        chunk[position::4] = groups.read(len(range(position, size, 4)))
    return bytes(chunk)


class ContentStore:
    TOKEN = "xet_write"

    def __init__(self):
        self.xorbs = {}

    def add_xorb(self, name, body):
        stream, chunks = io.BytesIO(body), []
        while header := stream.read(8):
            stored, size = int.from_bytes(header[1:4], "little"), int.from_bytes(header[5:8], "little")
            chunks.append(_unpacked(stream.read(stored), header[4], size))
        self.xorbs[name] = chunks

    def files_of(self, shard):
        stream = io.BytesIO(shard[_ENTRY_BYTES:])
        while not (header := stream.read(_ENTRY_BYTES)).startswith(_BOOKEND):
            flags, terms = struct.unpack("<32xII8x", header)
            chunks = []
            for _ in range(terms):
                *words, start, end = struct.unpack("<4Q8xII", stream.read(_ENTRY_BYTES))
                chunks += self.xorbs["".join(f"{word:016x}" for word in words)][start:end]
            if flags & _HAS_VERIFICATION:
                stream.read(terms * _ENTRY_BYTES)
            if flags & _HAS_METADATA:
                stream.read(_ENTRY_BYTES)
            yield b"".join(chunks)

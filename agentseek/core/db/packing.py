"""Compressing bytes for a column or a message. The first byte says if they are compressed."""

import threading

import zstandard

_PLAIN, _ZSTD = b"\0", b"\1"
_WORTH_COMPRESSING = 400


class _Codecs(threading.local):
    """A zstd context serves one operating-system thread at a time, and is slow to make."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def pack(data: bytes) -> bytes:
    if len(data) < _WORTH_COMPRESSING:
        return as_packed(data)
    return _ZSTD + _codecs.compressor.compress(data)


def as_packed(data: bytes) -> bytes:
    """Without compressing, for bytes that stay in this process."""
    return _PLAIN + data


def unpack(packed: bytes | memoryview) -> bytes:
    body = memoryview(packed)[1:]
    return bytes(body) if packed[:1] == _PLAIN else _codecs.decompressor.decompress(body)

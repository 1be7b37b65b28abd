"""Bytes as their difference from other bytes.

What the two share at the start and at the end is only counted. The rest is a zstd frame whose
dictionary is the rest of the base, which finds whatever else they share.
"""

import struct
from collections.abc import Callable

import zstandard

# A serialised list begins with its length, so the shared start is looked for after this much.
_HEAD = 16
# Shared bytes that stay in the dictionary, since a new item resembles the items before it.
_CONTEXT = 4096
_COUNTS = struct.Struct("<II")
_LEVEL = 3


def diff(base: bytes, data: bytes) -> bytes:
    view, room = memoryview(data), max(0, min(len(base), len(data)) - _HEAD)
    start = _longest(room, lambda a, b: base.startswith(view[_HEAD + a : _HEAD + b], _HEAD + a))
    end = _longest(
        room - start,
        lambda a, b: base.endswith(view[len(data) - b : len(data) - a], 0, len(base) - a),
    )
    rest = data[:_HEAD] + data[_HEAD + start : len(data) - end]
    dictionary = _dictionary(base, start, end)
    # A level's own tables are too small to remember the start of a large dictionary.
    bits = min(max((len(dictionary) + len(rest)).bit_length(), 12), 30)
    parameters = zstandard.ZstdCompressionParameters.from_level(
        _LEVEL, window_log=bits, hash_log=min(bits - 2, 24), chain_log=min(bits - 2, 16)
    )
    compressor = zstandard.ZstdCompressor(dict_data=dictionary, compression_params=parameters)
    return _COUNTS.pack(start, end) + compressor.compress(rest)


def patch(base: bytes, delta: bytes) -> bytes:
    start, end = _COUNTS.unpack_from(delta)
    decompressor = zstandard.ZstdDecompressor(_dictionary(base, start, end))
    rest, old = memoryview(decompressor.decompress(delta[_COUNTS.size :])), memoryview(base)
    return b"".join(
        (rest[:_HEAD], old[_HEAD : _HEAD + start], rest[_HEAD:], old[len(base) - end :])
    )


def _dictionary(base: bytes, start: int, end: int) -> zstandard.ZstdCompressionDict:
    content = base[max(0, start - _CONTEXT) : len(base) - end]
    return zstandard.ZstdCompressionDict(content, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def _longest(limit: int, matches: Callable[[int, int], bool]) -> int:
    """The length of the matching stretch, found by halving so that each byte is compared once."""
    low, high = 0, limit
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if matches(low, middle) else (low, middle - 1)
    return low

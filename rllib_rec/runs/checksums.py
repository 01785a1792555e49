"""A CRC-32 inside each stored file, at a place that leaves the file valid for any reader of its kind.

It is `MARK` and eight hex digits, which cover every other byte of the file.
"""

import json
import zlib

MARK, DIGITS = b'"crc32":"', 8
KINDS = (".json", ".safetensors", ".parquet")
WRAPPED = "checksummed"
"""The key that holds a JSON value which is no object, and so has no room for a checksum."""

_METADATA = b'{"__metadata__":{'

Bytes = bytes | memoryview


def crc32(*parts: Bytes) -> str:
    value = 0
    for part in parts:
        value = zlib.crc32(part, value)
    return f"{value:08x}"


def with_checksum(name: str, content: Bytes) -> list[Bytes]:
    """The file in parts, so that a large one is not copied."""
    if not name.endswith(KINDS):
        return [content]
    split = _split_json if name.endswith(".json") else _split_parquet if name.endswith(".parquet") else _split_tensors
    before, *after = split(memoryview(content).cast("B"))
    return [before, MARK, crc32(before, MARK, *after).encode(), *after]


def matches(name: str, content: bytes) -> bool | None:
    """None if the file holds no checksum."""
    if name.endswith(".parquet"):
        start = _footer_start(content) - DIGITS - len(MARK)
    else:
        start = 1 if name.endswith(".json") else 8 + len(_METADATA)
    if start < 0 or not content.startswith(MARK, start):
        return None
    view, digits = memoryview(content), start + len(MARK)
    return crc32(view[:digits], view[digits + DIGITS :]).encode() == view[digits : digits + DIGITS]


def _split_json(content: memoryview) -> list[Bytes]:
    """As the first key of the object."""
    if content[: 1 + len(MARK)] == b"{" + MARK:
        return [b"{", content[1 + len(MARK) + DIGITS :]]
    if content[:2] == b'{"':
        return [b"{", b'",', content[1:]]
    return [b"{", f'","{WRAPPED}":'.encode(), content, b"}"]


def _split_tensors(content: memoryview) -> list[Bytes]:
    """As the first key of the header's metadata. The tensors' offsets count from the header's end."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(bytes(content[8:end]))
    metadata = {"crc32": ""} | header.pop("__metadata__", {}) | {"crc32": "0" * DIGITS}
    text = json.dumps({"__metadata__": metadata} | header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return [len(text).to_bytes(8, "little") + _METADATA, text[len(_METADATA) + len(MARK) + DIGITS :], content[end:]]


def _split_parquet(content: memoryview) -> list[Bytes]:
    """Just before the footer. Readers find that from the file's end, and all else by offsets from its start."""
    return [content[: _footer_start(content)], content[_footer_start(content) :]]


def _footer_start(content: Bytes) -> int:
    return len(content) - 8 - int.from_bytes(content[-8:-4], "little")

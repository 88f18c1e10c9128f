"""Unpacks compressed files and archives, which it recognises by their first bytes."""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO

import pyarrow as pa

from runner.errors import InputError
from runner.ingest.read.limits import ReadBudget, check_ratio, check_size, damaged
from runner.ingest.read.sources import holds_data, is_workbook

_CODECS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # a skippable frame, which parallel zstd writes first
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zXZ\x00": "xz",
}
_BROKEN = (
    *(OSError, EOFError, ValueError, OverflowError, NotImplementedError, pa.ArrowException),
    *(lzma.LZMAError, zlib.error, zipfile.BadZipFile, tarfile.TarError),
)
_CHUNK = 4 * 2**20
_DEEPEST = 3  # a zip of .tar.gz files
Member = tuple[str, bytes]


def unpack(name: str, data: bytes, budget: ReadBudget, depth: int = 0) -> Iterator[Member]:
    """Yield each plain file in an archive, or the file itself if it is not packed."""
    codec = next((codec for magic, codec in _CODECS.items() if data.startswith(magic)), None)
    if codec:
        members = _stream(name, data, codec, budget)
    elif data.startswith((b"PK\x03\x04", b"PK\x05\x06")) and not _is_workbook(name, data):
        members = _zip(name, data, budget)
    elif data[257:262] == b"ustar":
        members = _tar(name, data, budget)
    else:
        budget.take_file(name)
        yield name, data
        return
    if depth == _DEEPEST:
        raise InputError(f"{name} is packed more than {_DEEPEST} times over. Unpack it first.")
    try:
        found = list(members)
    except _BROKEN as error:
        raise damaged(name, error) from error
    if not found:
        raise InputError(f"{name} holds no Parquet, Feather, DBN or CSV file.")
    for inner, content in found:
        yield from unpack(inner, content, budget, depth + 1)


def _stream(name: str, data: bytes, codec: str, budget: ReadBudget) -> Iterator[Member]:
    packed = pa.BufferReader(data)
    with lzma.open(packed) if codec == "xz" else pa.CompressedInputStream(packed, codec) as stream:
        content = _drain(name, stream, packed.tell, budget)
    yield name, content


def _is_workbook(name: str, data: bytes) -> bool:
    """Whether a zip file is a workbook. If so, check its size before Calamine unpacks it."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
            found = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"} & {*archive.namelist()}
    except _BROKEN as error:
        raise damaged(name, error) from error
    if found:
        check_size(name, size)
        check_ratio(name, len(data), size)
    return bool(found)


def _is_member(path: str) -> bool:
    return holds_data(path) and not is_workbook(path)


def _zip(name: str, data: bytes, budget: ReadBudget) -> Iterator[Member]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        entries = [e for e in archive.infolist() if not e.is_dir() and _is_member(e.filename)]
        check_size(name, sum(entry.file_size for entry in entries))
        check_ratio(name, len(data), sum(entry.file_size for entry in entries))
        for entry in sorted(entries, key=lambda entry: entry.filename):
            if entry.flag_bits & 1:
                raise InputError(f"{name} needs a password. Unpack it first.")
            with archive.open(entry) as stream:
                yield f"{name}/{entry.filename}", _drain(name, stream, data.__len__, budget)


def _tar(name: str, data: bytes, budget: ReadBudget) -> Iterator[Member]:
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for entry in archive:
            if entry.isfile() and _is_member(entry.name) and (stream := archive.extractfile(entry)):
                inner = f"{name}/{entry.name.removeprefix('./')}"
                yield inner, _drain(name, stream, data.__len__, budget)


def _drain(
    name: str, stream: IO[bytes] | lzma.LZMAFile, packed: Callable[[], int], budget: ReadBudget
) -> bytes:
    content = io.BytesIO()
    while chunk := stream.read(_CHUNK):
        content.write(chunk)
        budget.take_bytes(name, len(chunk))
        check_ratio(name, packed(), content.tell())
    return content.getvalue()

"""A folder as a tar stream and back, in bounded memory, with its links and its execute bits."""

import io
import os
import shutil
import stat
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from runner.errors import DamagedError

CHUNK_BYTES = 2**20  # gRPC's clients refuse a message of over 4 MB


def pack(folder: Path) -> Iterator[bytes]:
    """Links are stored as links, so nothing outside the folder is read."""
    pending = bytearray()
    for piece in _pieces(folder, ""):
        pending += piece
        while len(pending) >= CHUNK_BYTES:
            yield bytes(pending[:CHUNK_BYTES])
            del pending[:CHUNK_BYTES]
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)


def _pieces(folder: Path, prefix: str) -> Iterator[bytes]:
    for path in sorted(folder.iterdir()):
        facts, member = path.lstat(), tarfile.TarInfo(prefix + path.name)
        member.mode, member.mtime = facts.st_mode & 0o777, int(facts.st_mtime)
        if stat.S_ISLNK(facts.st_mode):
            member.type, member.linkname = tarfile.SYMTYPE, str(path.readlink())
            yield member.tobuf()
        elif stat.S_ISDIR(facts.st_mode):
            member.type = tarfile.DIRTYPE
            yield member.tobuf()
            yield from _pieces(path, f"{member.name}/")
        elif stat.S_ISREG(facts.st_mode):
            with path.open("rb") as file:
                member.size = os.fstat(file.fileno()).st_size
                yield member.tobuf()
                yield from iter(lambda: file.read(CHUNK_BYTES), b"")
            yield bytes(-member.size % tarfile.BLOCKSIZE)


def unpack(chunks: Iterable[bytes], folder: Path) -> None:
    """Fill an empty folder. Each member must be new, and lie in a folder that came before it."""
    made, stream = {""}, io.BufferedReader(_Stream(iter(chunks)))
    try:
        with tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                parent, _, name = member.name.rpartition("/")
                path = folder / parent / name
                if parent not in made or name in ("", ".", "..") or os.path.lexists(path):
                    raise tarfile.TarError(f"{member.name} has no place of its own in the folder")
                if member.isdir():
                    path.mkdir()
                    made.add(f"{parent}/{name}".lstrip("/"))
                elif member.issym():
                    path.symlink_to(member.linkname)
                elif member.isreg() and (source := archive.extractfile(member)):
                    with path.open("xb") as file:
                        shutil.copyfileobj(source, file)
                    path.chmod(member.mode & 0o755)
                else:
                    raise tarfile.TarError(f"{member.name} is no file, folder or link")
    except tarfile.TarError as error:
        raise DamagedError(f"The download is damaged: {error}. Repeat the command.") from None
    while stream.read(CHUNK_BYTES):  # the source may end with an error or a checksum
        pass


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count

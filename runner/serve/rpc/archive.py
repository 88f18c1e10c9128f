"""A folder as a tar stream and back, in bounded memory, with its links and its execute bits."""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from runner.errors import DamagedError

CHUNK_BYTES = 2**20  # gRPC's clients refuse a message of over 4 MB


def pack(folder: Path) -> Iterator[bytes]:
    """Links are stored as links, so nothing outside the folder is read."""
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for path in sorted(folder.iterdir()):
                archive.add(path, path.name)
        file.seek(0)
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def unpack(chunks: Iterable[bytes], folder: Path) -> None:
    """Fill an empty folder."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.writelines(chunks)
        file.seek(0)
        try:
            with tarfile.open(fileobj=file, mode="r:") as archive:
                _extract(archive, folder)
        except tarfile.TarError as error:
            raise DamagedError(f"The download is damaged: {error}. Repeat the command.") from None


def _extract(archive: tarfile.TarFile, folder: Path) -> None:
    """Each member must be new, and lie in a folder that came before it.

    tarfile's own filter is missing from Python before 3.11.4, as on Debian 12.
    """
    made = {""}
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

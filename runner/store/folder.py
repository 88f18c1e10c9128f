"""A store on a disk."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import IO

from runner.store.bucket import Backend

_ABSENT = (FileNotFoundError, NotADirectoryError)
_BLOCK_BYTES = 2**20


class Folder(Backend):
    def download(self, path: str, sink: IO[bytes]) -> bool:
        with suppress(*_ABSENT), Path(path).open("rb") as file:
            shutil.copyfileobj(file, sink)
            return True
        return False

    def upload(self, path: str, source: IO[bytes]) -> None:
        with _draft(Path(path), source) as draft:
            draft.replace(path)

    def create(self, path: str, data: bytes) -> bool:
        with _draft(Path(path), BytesIO(data)) as draft:
            try:
                try:
                    os.link(draft, path)
                except OSError as error:
                    if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                        raise
                    Path(path).touch(exist_ok=False)  # a disk without hard links, such as exFAT
                    draft.replace(path)
            except FileExistsError:
                return False
        return True

    def names(self, path: str) -> list[str]:
        with suppress(*_ABSENT):
            return [entry.name for entry in Path(path).iterdir()]
        return []

    def sizes(self, path: str) -> dict[str, int]:
        """Symbolic links are not followed, so that nothing behind one is taken for ours."""
        found: dict[str, int] = {}
        for name in self.names(path):
            entry = Path(path, name)
            if _is_folder(entry):
                found |= {f"{name}/{below}": n for below, n in self.sizes(str(entry)).items()}
            else:
                with suppress(*_ABSENT):  # another process may be at work here
                    found[name] = entry.lstat().st_size
        return found

    def delete(self, path: str) -> None:
        with suppress(*_ABSENT):
            shutil.rmtree(path) if _is_folder(Path(path)) else Path(path).unlink()


def relink(link: Path, target: str) -> None:
    """Point a symbolic link elsewhere in one step, so that a reader finds the old or the new."""
    with drafted(link) as draft:
        draft.symlink_to(target)
        if _is_folder(link):  # a copy of the store has followed the link
            shutil.rmtree(link)
        draft.replace(link)


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A hidden name for a file that the block renames to `path`. Otherwise it is removed."""
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield draft
    finally:
        with suppress(OSError):  # on a read-only disk this fails too, and would hide the cause
            draft.unlink()


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


@contextmanager
def _draft(path: Path, source: IO[bytes]) -> Iterator[Path]:
    """A synced temporary file beside `path`, for the caller to rename into place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with drafted(path) as draft:
        with draft.open("wb") as file:
            shutil.copyfileobj(source, file, _BLOCK_BYTES)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    # Or a power cut could undo the new name, yet keep the deletion of what it replaces.
    with suppress(OSError):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

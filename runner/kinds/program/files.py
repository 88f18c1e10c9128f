"""Folders in memory: the files beside a program's YAML, and a trial's own."""

import io
import os
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from runner.errors import InputError
from runner.store.files import sha256, to_json
from runner.train.spec import ModelSpec

Files: TypeAlias = dict[str, bytes]  # by relative path. A folder's ends in a slash.
_MOST_BYTES, _MOST_FILES = 2**28, 10_000


def pack_program(model: ModelSpec, store: str) -> tuple[bytes, str]:
    """The files of the YAML's folder as a tar archive, and the SHA-256 that counts in run ids.

    Hidden files and a store in that folder are left out. If the model has a checksum, they must
    still match it.
    """
    assert model.files_folder is not None
    root, sink, digests = Path(model.files_folder), io.BytesIO(), dict[str, str]()
    try:
        with tarfile.open(fileobj=sink, mode="w", dereference=True) as archive:
            for file in _program_files(root, Path(store).expanduser().resolve()):
                if len(digests) >= _MOST_FILES or sink.tell() + file.stat().st_size > _MOST_BYTES:
                    raise InputError(
                        f"{root} holds over {_MOST_BYTES >> 20} MiB or {_MOST_FILES:,} files, and "
                        "each trial gets a copy. Move out what the program does not need."
                    )
                name = file.relative_to(root).as_posix()
                archive.add(file, name)
                digests[name] = sha256(file.read_bytes())
    except OSError as error:
        raise InputError(f"Could not read the program's files: {error}") from error
    digests.pop(f"{model.name}.yaml", None)  # its settings count in the id, not its comments
    digest = sha256(to_json(digests))
    if model.files_sha256 not in (None, digest):
        raise InputError(
            f"The files in {root} have changed since this command began. Repeat it, and keep "
            "logs and results out of that folder."
        )
    return sink.getvalue(), digest


def _program_files(folder: Path, store: Path) -> Iterator[Path]:
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or entry.name == "__pycache__" or entry.resolve() == store:
            continue
        if entry.is_dir():
            yield from _program_files(entry, store)
        elif entry.is_file():
            yield entry


def unpack_program(archive: bytes, folder: Path) -> None:
    """Unpack file by file, since `extractall` has no safe filter in Debian 12's Python 3.11.2."""
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for member in files:
            if data := files.extractfile(member):
                write_folder(folder, {member.name: data.read()})
                (folder / member.name).chmod(member.mode & 0o755 | 0o600)


def read_folder(root: Path) -> Files:
    """Read a trial's whole folder. A link to a file counts as that file."""
    files = {}
    for parent, _, names in os.walk(root):
        files[f"{Path(parent).relative_to(root).as_posix()}/"] = b""
        for file in (Path(parent, name) for name in names):
            if file.is_file():
                files[file.relative_to(root).as_posix()] = file.read_bytes()
    return files


def write_folder(root: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        path = root / name
        if not path.resolve().is_relative_to(root.resolve()):
            raise InputError(f"A stored folder is damaged: it names {name}, which lies outside it.")
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(data)

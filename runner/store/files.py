"""Whole files under one root, in a folder or a bucket. A file is there entirely or not at all."""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from runner.errors import DamagedError, InputError, StoreError
from runner.store import cipher
from runner.store.backends import is_bucket, locate
from runner.store.bucket import Backend, Refused

T = TypeVar("T")
_RETRY_SECONDS = (0.5, 2.0, 5.0)
MANIFEST = "manifest.json"


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def to_json(value: object) -> bytes:
    """JSON in one fixed form, so that its checksum is stable."""
    return (json.dumps(value, indent=1, sort_keys=True) + "\n").encode()


def to_record(version: int, body: Any) -> bytes:
    """JSON with its format version and its own checksum."""
    plain = json.loads(to_json(body))  # as a reader will see it: all keys are text
    return to_json({"format": version, "body": plain, "sha256": sha256(to_json([version, plain]))})


@dataclass(frozen=True)
class Store:
    """A folder or a bucket's prefix. It holds no connection, so it can go to another process."""

    root: str  # an absolute path or a bucket URI
    scope: str | None = field(default=None, compare=False)  # whose key encrypts it, if keys are set

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Store":
        text = os.fspath(location)
        if is_bucket(text):
            return cls(text.rstrip("/"))
        return cls(str(Path(text.removeprefix("file://")).expanduser().absolute()))

    def __truediv__(self, name: str) -> "Store":
        return Store(self._below(name), self.scope)

    def private(self, scope: str) -> "Store":
        """The same place, for files that are encrypted unless they stay on the user's machine."""
        return Store(self.root, scope)

    @property
    def encrypts(self) -> bool:
        return self.scope is not None and (cipher.is_on() if self.remote else cipher.only_granted())

    @property
    def is_plain(self) -> bool:
        """Whether what is written here lies on this machine's disk as it is."""
        return not (self.remote or self.encrypts)

    @property
    def parent(self) -> "Store":
        return Store(self.root.rpartition("/")[0])

    @property
    def name(self) -> str:
        return self.root.rpartition("/")[2]

    @property
    def remote(self) -> bool:
        return is_bucket(self.root)

    def read(self, name: str) -> bytes | None:
        """The file's bytes, or None if there is no such file."""
        data = self.read_as_stored(name)
        if data is None or not cipher.is_encrypted(data):
            return data
        if (plain := cipher.decrypt(data, f"{self.root}/{name}")) is None:
            raise DamagedError(f"{self.root}/{name} is damaged: it fails its authentication.")
        return plain

    def read_as_stored(self, name: str) -> bytes | None:
        return self._do("read", name, lambda backend, path: backend.read(path))

    def write(self, name: str, data: bytes) -> None:
        stored = self._to_store(data)
        self._do("write", name, lambda backend, path: backend.write(path, stored))

    def download(self, name: str, file: Path) -> bool:
        """Copy a file of any size here, as it is stored. Returns whether there is one."""

        def attempt(backend: Backend, path: str) -> bool:
            with file.open("wb") as sink:
                return backend.download(path, sink)

        return self._do("read", name, attempt)

    def upload(self, name: str, file: Path) -> None:
        """`write`, for a file of any size."""

        def attempt(backend: Backend, path: str) -> None:
            with file.open("rb") as plain, tempfile.TemporaryFile() as encrypted:
                if self.scope and self.encrypts:
                    cipher.encrypt_file(plain, encrypted, self.scope)
                    encrypted.seek(0)
                backend.upload(path, encrypted if self.encrypts else plain)

        self._do("write", name, attempt)

    def list(self, *, recursive: bool = False) -> list[str]:
        """Sorted names directly under the root, or the paths of all files below it."""
        if recursive:
            found = sorted(self.sizes())
        else:
            found = sorted(self._do("list", "", lambda backend, path: backend.names(path)))
        return [name for name in found if not name.rpartition("/")[2].startswith(".")]

    def sizes(self) -> dict[str, int]:
        """The bytes of every file below the root, hidden ones too."""
        return self._do("list", "", lambda backend, path: backend.sizes(path))

    def delete(self, name: str) -> None:
        """Remove a file, or a folder with all in it. What is not there is no error."""
        self._do("delete", name, lambda backend, path: backend.delete(path))

    def write_record(self, name: str, version: int, body: Any) -> None:
        self.write(name, to_record(version, body))

    def create_record(self, name: str, version: int, body: Any) -> bool:
        """Write a record unless there is one. Of several who try at once, exactly one gets True.

        `body` must be unique to the caller: if the answer to a first try is lost, that is how
        the second knows the record for its own.
        """
        data = self._to_store(to_record(version, body))
        created = self._do("write", name, lambda backend, path: backend.create(path, data))
        return created or self.read_as_stored(name) == data

    def read_record(self, name: str, newest: int) -> Any:
        """The body of a record of format `newest` or older, or None if there is none."""
        data = self.read(name)
        if data is None:
            return None
        try:
            record = json.loads(data)
            whole = record["sha256"] == sha256(to_json([record["format"], record["body"]]))
        except (ValueError, KeyError, TypeError):
            whole = False
        if not whole:
            raise DamagedError(f"{self.root}/{name} is damaged: it fails its checksum.")
        if record["format"] > newest:
            raise InputError(
                f"{self.root}/{name} has format {record['format']}, and this release reads up to "
                f"{newest}. Upgrade spotswarm."
            )
        return record["body"]

    def _below(self, name: str) -> str:
        """The location of a name. A rented machine may have written it, so `..` is refused."""
        if ".." in name.split("/"):
            raise DamagedError(f"{name} is no name of a file in {self.root}: it leads outside.")
        return f"{self.root}/{name}"

    def _to_store(self, data: bytes) -> bytes:
        return cipher.encrypt(data, self.scope) if self.scope and self.encrypts else data

    def _do(self, verb: str, name: str, attempt: Callable[[Backend, str], T]) -> T:
        location = self._below(name)
        pauses = iter(_RETRY_SECONDS if self.remote else ())
        while True:
            try:
                return attempt(*locate(location))
            except OSError as error:
                pause = next(pauses, None)
                if pause is None or isinstance(error, Refused):
                    cause, fix = (
                        (error, "the bucket exists, can be reached, and accepts your credentials")
                        if self.remote
                        else (error.strerror, "the folder is yours to write and the disk has room")
                    )
                    raise StoreError(
                        f"Could not {verb} {location}: {cause or error}\n"
                        f"Check that {fix}, then repeat the command."
                    ) from error
                time.sleep(pause)


def seal(folder: Store, version: int, files: Mapping[str, bytes]) -> None:
    """Write some files and then their manifest of checksums. Without that, they do not count."""
    for name, data in files.items():
        folder.write(name, data)
    folder.write_record(MANIFEST, version, {name: sha256(data) for name, data in files.items()})


def unseal(folder: Store, newest: int) -> dict[str, bytes] | None:
    """Every file, verified; None if the set was never finished."""
    manifest: dict[str, str] | None = folder.read_record(MANIFEST, newest)
    if manifest is None:
        return None
    files = {}
    for name, checksum in manifest.items():
        if "\\" in name or any(part[:1] in ("", ".") for part in name.split("/")):
            raise DamagedError(f"{folder.root} is damaged: its manifest names a file outside it.")
        data = folder.read(name)
        if data is None or sha256(data) != checksum:
            fault = "is missing" if data is None else "fails its checksum"
            raise DamagedError(f"{folder.root} is damaged: {name} {fault}.")
        files[name] = data
    return files

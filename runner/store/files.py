"""Whole files under one root, in a folder or a bucket. A file is there entirely or not at all."""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.fs as pafs

from runner.errors import InputError, SpotswarmError

T = TypeVar("T")
_RETRY_SECONDS = (0.5, 2.0, 5.0)


class StoreError(SpotswarmError):
    """The store could not be read or written."""


class DamagedError(InputError):
    """Stored bytes are not those that were written."""


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def to_json(value: object) -> bytes:
    return (json.dumps(value, indent=1, sort_keys=True) + "\n").encode()


def is_bucket(location: str) -> bool:
    return "://" in location and not location.startswith("file://")


@dataclass(frozen=True)
class Store:
    """A place, by name only: it can be sent to another process, which connects for itself."""

    root: str  # an absolute path or a bucket URI

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Store":
        text = os.fspath(location)
        if is_bucket(text):
            return cls(text.rstrip("/"))
        return cls(str(Path(text.removeprefix("file://")).expanduser().absolute()))

    def __truediv__(self, name: str) -> "Store":
        return Store(f"{self.root}/{name}")

    @property
    def remote(self) -> bool:
        return is_bucket(self.root)

    def read(self, name: str) -> bytes | None:
        """The file's bytes, or None if there is no such file."""
        files, path = self._locate(name)

        def attempt() -> bytes | None:
            try:
                with files.open_input_stream(path, compression=None) as stream:
                    return bytes(stream.readall())
            except (FileNotFoundError, NotADirectoryError):
                return None

        return self._retry("read", name, attempt)

    def write(self, name: str, data: bytes) -> None:
        files, path = self._locate(name)

        def upload() -> None:
            with files.open_output_stream(path, compression=None) as stream:
                stream.write(data)

        self._retry("write", name, upload if self.remote else lambda: _replace(Path(path), data))

    def list(self, *, recursive: bool = False) -> list[str]:
        """Sorted names directly under the root, or the paths of all files below it."""
        files, path = self._locate("")
        selector = pafs.FileSelector(path, allow_not_found=True, recursive=recursive)
        found = self._retry("list", "", lambda: files.get_file_info(selector))
        return sorted(
            info.path[len(path) :].lstrip("/")
            for info in found
            if not info.base_name.startswith(".") and (info.is_file or not recursive)
        )

    def delete(self, name: str) -> None:
        """Remove a file, or a folder with all in it. What is not there is no error."""
        files, path = self._locate(name)

        def attempt() -> None:
            kind = files.get_file_info(path).type
            if kind == pafs.FileType.Directory:
                files.delete_dir(path)
            elif kind == pafs.FileType.File:
                files.delete_file(path)

        self._retry("delete", name, attempt)

    def write_record(self, name: str, version: int, body: Any) -> None:
        """Write JSON with its format version and its own checksum."""
        record = {"format": version, "body": body, "sha256": sha256(to_json([version, body]))}
        self.write(name, to_json(record))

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

    def _locate(self, name: str) -> tuple[pafs.FileSystem, str]:
        if not self.remote:
            return pafs.LocalFileSystem(), f"{self.root}/{name}".rstrip("/")
        scheme, _, path = self.root.partition("://")
        return connect(scheme, path.partition("/")[0]), f"{path}/{name}".rstrip("/")

    def _retry(self, verb: str, name: str, attempt: Callable[[], T]) -> T:
        pauses = iter(_RETRY_SECONDS if self.remote else ())
        while True:
            try:
                return attempt()
            except (OSError, pa.ArrowException) as error:
                pause = next(pauses, None)
                if pause is None or "ACCESS_DENIED" in str(error):
                    fix = (
                        "the bucket exists, can be reached, and accepts your credentials"
                        if self.remote
                        else "the folder is yours to write and the disk has room"
                    )
                    raise StoreError(
                        f"Could not {verb} {self.root}/{name}: {error}\n"
                        f"Check that {fix}, then repeat the command."
                    ) from error
                time.sleep(pause)


def s3_endpoint() -> str | None:
    """The address of an S3-compatible server, where the user has named one."""
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


@cache
def connect(scheme: str, bucket: str) -> pafs.FileSystem:
    """The file system of one bucket, with the credentials that this process has."""
    if scheme in ("gs", "gcs"):
        return pafs.GcsFileSystem(retry_time_limit=timedelta(seconds=20))
    if scheme != "s3":
        raise InputError(f"{scheme}:// is no kind of bucket that we know. Use s3:// or gs://.")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    endpoint = s3_endpoint()
    try:
        # On AWS itself the bucket's region counts, and it may not be the user's default.
        region = (region or "us-east-1") if endpoint else pafs.resolve_s3_region(bucket)
    except (OSError, ValueError) as error:
        raise StoreError(
            f"Could not find the bucket {bucket}: {error}\n"
            "Check its name, or set AWS_ENDPOINT_URL if it is not on AWS."
        ) from error
    return pafs.S3FileSystem(
        region=region,
        endpoint_override=endpoint,
        connect_timeout=10,
        request_timeout=60,
        allow_delayed_open=True,  # a small file goes up in one request, not three
    )


def _replace(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

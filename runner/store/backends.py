"""What differs between a folder, S3 and GCS: connecting, and writing atomically."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any

import pyarrow.fs as pafs

from runner.errors import InputError, SpotswarmError


class StoreError(SpotswarmError):
    """The store could not be read or written."""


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
    return pafs.S3FileSystem(
        region=_s3_region(bucket),
        endpoint_override=s3_endpoint(),
        connect_timeout=10,
        request_timeout=60,
        allow_delayed_open=True,  # a small file goes up in one request, not three
    )


def replace(path: Path, data: bytes) -> None:
    """Write a local file so that a reader, or a crash, finds the old bytes or the new."""
    with _draft(path, data) as draft:
        draft.replace(path)


def create(location: str, data: bytes) -> bool:
    """Write a file only if there is none. pyarrow cannot, so each backend's own call does it."""
    scheme, is_bucket, path = location.partition("://")
    if not is_bucket:
        return _create_local(Path(location), data)
    bucket, _, key = path.partition("/")
    return (_create_s3 if scheme == "s3" else _create_gcs)(bucket, key, data)


@contextmanager
def _draft(path: Path, data: bytes) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _create_local(path: Path, data: bytes) -> bool:
    with _draft(path, data) as draft:
        try:
            try:
                os.link(draft, path)
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                    raise
                path.touch(exist_ok=False)  # a disk without hard links, such as exFAT
                draft.replace(path)
        except FileExistsError:
            return False
    return True


@cache
def _s3_region(bucket: str) -> str:
    if s3_endpoint():
        return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    try:
        # On AWS itself the bucket's region counts, and it may not be the user's default.
        return str(pafs.resolve_s3_region(bucket))
    except (OSError, ValueError) as error:
        raise StoreError(
            f"Could not find the bucket {bucket}: {error}\n"
            "Check its name, or set AWS_ENDPOINT_URL if it is not on AWS."
        ) from error


def _create_s3(bucket: str, key: str, data: bytes) -> bool:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    # Several S3-compatible servers reject the checksum headers that boto3 adds by default.
    config = Config(connect_timeout=10, request_checksum_calculation="when_required")
    try:
        client = boto3.Session().client(
            "s3", region_name=_s3_region(bucket), endpoint_url=s3_endpoint(), config=config
        )
        client.put_object(Bucket=bucket, Key=key, Body=data, IfNoneMatch="*")
    except ClientError as error:
        if error.response["ResponseMetadata"]["HTTPStatusCode"] == HTTPStatus.PRECONDITION_FAILED:
            return False
        raise OSError(str(error)) from error
    except BotoCoreError as error:
        raise OSError(str(error)) from error
    return True


def _create_gcs(bucket: str, key: str, data: bytes) -> bool:
    import google.auth
    from google.auth.exceptions import GoogleAuthError
    from google.auth.transport.requests import AuthorizedSession

    url = f"https://storage.googleapis.com/upload/storage/v1/b/{bucket}/o"
    query = {"uploadType": "media", "name": key, "ifGenerationMatch": "0"}
    try:
        credentials, _ = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
        answer: Any = AuthorizedSession(credentials).post(url, data, params=query, timeout=60)
    except GoogleAuthError as error:
        raise OSError(str(error)) from error
    if answer.status_code == HTTPStatus.PRECONDITION_FAILED:
        return False
    answer.raise_for_status()  # what it raises is an OSError
    return True

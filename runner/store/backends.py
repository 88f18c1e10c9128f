"""From a location to the code that reaches it."""

import os
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

from runner.errors import InputError, StoreError
from runner.store.bucket import Backend, Bucket
from runner.store.folder import Folder
from runner.store.s3 import S3, S3Key, key_for, s3_endpoint, s3_region

if TYPE_CHECKING:
    import pyarrow.fs


def is_bucket(location: str) -> bool:
    return "://" in location and not location.startswith("file://")


def locate(location: str) -> tuple[Backend, str]:
    """The backend for a location, and the path within it."""
    return open_bucket(location, key_for(location)) if is_bucket(location) else (Folder(), location)


def open_bucket(uri: str, key: S3Key | str | None = None) -> tuple[Bucket, str]:
    """The bucket, and the path within it. A key to Google's is the text of a key file."""
    scheme, _, rest = uri.partition("://")
    bucket, _, path = rest.partition("/")
    names = (name for name in os.environ if name.startswith(("AWS_", "GOOGLE_")))
    access = frozenset((name, os.environ.get(name)) for name in names)
    return _bucket(_known(scheme), bucket, key, access), path.rstrip("/")


@cache
def connect(scheme: str, bucket: str) -> "pyarrow.fs.FileSystem":
    """A bucket as pyarrow's readers need it, to seek in a large file of bars."""
    import pyarrow.fs as pafs

    if _known(scheme) != "s3":
        return pafs.GcsFileSystem(retry_time_limit=timedelta(seconds=20))
    try:
        # On AWS itself the bucket's region counts, and it may not be the user's default.
        region = (s3_region() or "us-east-1") if s3_endpoint() else pafs.resolve_s3_region(bucket)
    except (OSError, ValueError) as error:
        raise StoreError(
            f"Could not find the bucket {bucket}: {error}\n"
            "Check its name, or set AWS_ENDPOINT_URL if it is not on AWS."
        ) from error
    return pafs.S3FileSystem(
        region=region, endpoint_override=s3_endpoint(), connect_timeout=10, request_timeout=60
    )


@cache
def _bucket(scheme: str, name: str, key: Any, access: object) -> Bucket:
    """A cached connection. `access` is part of the cache's key, so new credentials renew it."""
    if scheme == "s3":
        return S3(name, key)
    from runner.store.gcs import Gcs  # Google's client is slow to import

    return Gcs(name, key)


def _known(scheme: str) -> str:
    if scheme not in ("s3", "gs", "gcs"):
        raise InputError(f"{scheme}:// is no kind of bucket that we know. Use s3:// or gs://.")
    return scheme

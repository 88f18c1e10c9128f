"""A store on Amazon S3, or on a server that speaks its protocol, and the keys to it."""

import json
import os
import posixpath
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from http import HTTPStatus
from typing import IO, Any

from runner.credentials import BUCKET_KEY
from runner.store.bucket import CONNECTIONS, TIMEOUTS, Bucket, Refused, failure

_UNCONDITIONAL = (
    "This server has no conditional writes (If-None-Match), so two processes could spoil one "
    "run. Use another server, or a folder."
)
_HINTS = {
    "RequestTimeTooSkewed": "This machine's clock is wrong. Set it.",
    "InvalidAccessKeyId": "If the bucket is not on AWS, set AWS_ENDPOINT_URL.",
}


@dataclass(frozen=True)
class S3Key:
    id: str
    secret: str = field(repr=False)
    token: str | None = field(default=None, repr=False)
    paths: tuple[str, ...] = ()  # the URIs of the files or folders that it was minted for


def to_variables(keys: Sequence[S3Key]) -> dict[str, str]:
    """Keys as a machine gets them. It may need several, since one names only so many paths.

    The first goes in boto3's usual variables. Each further one has a variable of its own.
    """
    first, *others = keys
    variables = {"AWS_ACCESS_KEY_ID": first.id, "AWS_SECRET_ACCESS_KEY": first.secret}
    if first.token:
        variables["AWS_SESSION_TOKEN"] = first.token
    for number, key in enumerate(others, 2):
        variables[f"{BUCKET_KEY}{number}"] = json.dumps(asdict(key), separators=(",", ":"))
    return variables


def key_for(location: str) -> S3Key | None:
    """The further key that names this location. None means boto3's own credentials."""
    keys = (_parsed(os.environ[name]) for name in os.environ if name.startswith(BUCKET_KEY))
    return next((k for k in keys if any(f"{location}/".startswith(f"{p}/") for p in k.paths)), None)


@cache
def _parsed(text: str) -> S3Key:
    values = json.loads(text)
    return S3Key(**values | {"paths": tuple(values["paths"])})


def s3_endpoint() -> str | None:
    """The address of an S3-compatible server, where the user has named one."""
    named = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return f"https://{named}" if named and "://" not in named else named or None


def s3_region() -> str | None:
    return os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or None


class S3(Bucket):
    def __init__(self, bucket: str, key: S3Key | None = None) -> None:
        """Without a key, it uses the credentials that boto3 finds."""
        import boto3
        from botocore.config import Config

        config = Config(
            connect_timeout=TIMEOUTS[0],
            read_timeout=TIMEOUTS[1],
            max_pool_connections=2 * CONNECTIONS,
            retries={"mode": "standard", "total_max_attempts": 2},
            # Several S3-compatible servers reject the checksum headers that are the default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            # An endpoint in ~/.aws/config would reach neither pyarrow nor a rented machine.
            ignore_configured_endpoint_urls=True,
        )
        self._bucket = bucket
        self._trusted = s3_endpoint() is None
        with translated():
            session = boto3.Session(key.id, key.secret, key.token) if key else boto3.Session()
            # On AWS, botocore follows a bucket to its own region.
            self._client = session.client(
                "s3", region_name=s3_region(), endpoint_url=s3_endpoint(), config=config
            )

    def download(self, path: str, sink: IO[bytes]) -> bool:
        with translated():
            try:
                body = self._client.get_object(Bucket=self._bucket, Key=path)["Body"]
            except self._client.exceptions.NoSuchKey:
                return False
            except self._client.exceptions.ClientError as error:
                # To a key that may list only some prefixes, AWS can deny a file that is not there.
                if _code(error) == "AccessDenied" and self._is_absent(path):
                    return False
                raise
            shutil.copyfileobj(body, sink)
        return True

    def _is_absent(self, path: str) -> bool:
        with suppress(self._client.exceptions.ClientError):
            page = self._client.list_objects_v2(Bucket=self._bucket, Prefix=path, MaxKeys=1)
            return all(item["Key"] != path for item in page.get("Contents", ()))
        return False

    def write(self, path: str, data: bytes) -> None:
        with translated():
            self._client.put_object(Bucket=self._bucket, Key=path, Body=data)

    def upload(self, path: str, source: IO[bytes]) -> None:
        from boto3.s3.transfer import TransferConfig

        # In one request where S3 allows it: the parts of an upload that is cut off cost rent.
        whole = TransferConfig(multipart_threshold=5 * 10**9, use_threads=False)
        with translated():
            self._client.upload_fileobj(source, self._bucket, path, Config=whole)

    def create(self, path: str, data: bytes) -> bool:
        if not self._trusted:  # some servers take the condition, and ignore it
            probe = posixpath.join(posixpath.dirname(path), f".{uuid.uuid4().hex}.part")
            self._put_if_absent(probe, b"1")
            overwritten = self._put_if_absent(probe, b"2")
            self.remove(probe)
            if overwritten:
                raise Refused(_UNCONDITIONAL)
            self._trusted = True
        return self._put_if_absent(path, data)

    def _put_if_absent(self, key: str, data: bytes) -> bool:
        with translated():
            try:
                self._client.put_object(Bucket=self._bucket, Key=key, Body=data, IfNoneMatch="*")
            except self._client.exceptions.ClientError as error:
                if _status(error) == HTTPStatus.PRECONDITION_FAILED:
                    return False
                if _status(error) == HTTPStatus.NOT_IMPLEMENTED:
                    raise Refused(_UNCONDITIONAL) from error
                raise
        return True

    def _listed(self, prefix: str, *, deep: bool) -> Iterator[tuple[str, int]]:
        query = {"Bucket": self._bucket, "Prefix": prefix} | ({} if deep else {"Delimiter": "/"})
        with translated():
            for page in self._client.get_paginator("list_objects_v2").paginate(**query):
                yield from ((item["Key"], item["Size"]) for item in page.get("Contents", ()))
                yield from ((item["Prefix"], 0) for item in page.get("CommonPrefixes", ()))

    def remove(self, key: str) -> None:
        # One by one: deleting many in a request needs a checksum on which servers disagree.
        with translated():
            self._client.delete_object(Bucket=self._bucket, Key=key)


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code"))


def _status(error: Any) -> int:
    return int(error.response["ResponseMetadata"]["HTTPStatusCode"])


@contextmanager
def translated() -> Iterator[None]:
    """Turns what botocore raises into an OSError."""
    from botocore import exceptions as boto
    from urllib3.exceptions import HTTPError

    try:
        yield
    except boto.ClientError as error:
        code = _code(error)
        text = f"{error} {_HINTS.get(code, '')}".strip()
        if code == "RequestTimeout":  # it comes with the status of a malformed request
            raise OSError(text) from error
        raise failure(_status(error), text) from error
    except (boto.NoCredentialsError, boto.ProfileNotFound, boto.ParamValidationError) as error:
        raise Refused(str(error)) from error
    except (boto.BotoCoreError, HTTPError) as error:
        raise OSError(str(error)) from error
    except ValueError as error:  # a malformed endpoint
        raise Refused(str(error)) from error

"""A store on Google Cloud Storage."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import google.auth
from google.api_core.exceptions import GoogleAPICallError, NotFound, PreconditionFailed
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption
from google.oauth2.service_account import Credentials

from runner.store.bucket import TIMEOUTS, Bucket, Refused, failure

_ONCE = {"timeout": TIMEOUTS, "retry": None}  # `Store` does the retrying


@contextmanager
def _translated() -> Iterator[None]:
    """Turns what Google's client raises into an OSError, as those of `requests` are."""
    try:
        yield
    except GoogleAPICallError as error:
        raise failure(error.code or 500, " ".join(str(error).split())[:300]) from error
    except DefaultCredentialsError as error:
        raise Refused(str(error)) from error
    except (GoogleAuthError, DataCorruption) as error:
        raise OSError(str(error)) from error


def own_account() -> str | None:
    """The service account of the application default credentials, if they are one's."""
    with suppress(GoogleAuthError):
        return getattr(google.auth.default()[0], "service_account_email", None)
    return None


class Gcs(Bucket):
    def __init__(self, bucket: str, key: str | None = None) -> None:
        """`key` is a service account's key file. The default is the application's credentials."""
        try:
            account = key and Credentials.from_service_account_info(json.loads(key))
        except ValueError:
            raise Refused("the service account's key is malformed") from None
        with _translated():
            self._bucket = Client(project=None, credentials=account or None).bucket(bucket)

    def download(self, path: str, sink: IO[bytes]) -> bool:
        with _translated(), suppress(NotFound):
            self._bucket.blob(path).download_to_file(sink, **_ONCE)
            return True
        return False

    def upload(self, path: str, source: IO[bytes]) -> None:
        size, blob = source.seek(0, os.SEEK_END), self._bucket.blob(path, chunk_size=2**25)
        with _translated():
            blob.upload_from_file(source, rewind=True, size=size, **_ONCE)

    def create(self, path: str, data: bytes) -> bool:
        with _translated(), suppress(PreconditionFailed):
            self._bucket.blob(path).upload_from_string(data, if_generation_match=0, **_ONCE)
            return True
        return False

    def _listed(self, prefix: str, *, deep: bool) -> Iterator[tuple[str, int]]:
        with _translated():
            blobs = self._bucket.list_blobs(prefix=prefix, delimiter=None if deep else "/", **_ONCE)
            yield from ((blob.name, blob.size) for blob in blobs)
            yield from ((folder, 0) for folder in blobs.prefixes)

    def remove(self, key: str) -> None:
        with _translated(), suppress(NotFound):
            self._bucket.delete_blob(key, **_ONCE)

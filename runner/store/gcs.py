"""A store on Google Cloud Storage, through its JSON API."""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from runner.store.bucket import ANSWER_SECONDS, CONNECT_SECONDS, Bucket, Refused, failure

API = "https://storage.googleapis.com"
_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"


class Gcs(Bucket):
    def __init__(self, bucket: str) -> None:
        import google.auth
        from google.auth.transport.requests import AuthorizedSession

        with _translated():
            self._session = AuthorizedSession(google.auth.default([_SCOPE])[0])
        self._objects = f"{API}/storage/v1/b/{quote(bucket, safe='')}/o"
        self._uploads = f"{API}/upload{self._objects.removeprefix(API)}"

    def read(self, path: str) -> bytes | None:
        answer = self._ask("GET", self._url(path), {"alt": "media"}, allow=HTTPStatus.NOT_FOUND)
        return bytes(answer.content) if answer.ok else None

    def write(self, path: str, data: bytes) -> None:
        self._ask("POST", self._uploads, {"uploadType": "media", "name": path}, data)

    def create(self, path: str, data: bytes) -> bool:
        query = {"uploadType": "media", "name": path, "ifGenerationMatch": "0"}
        return bool(
            self._ask("POST", self._uploads, query, data, HTTPStatus.PRECONDITION_FAILED).ok
        )

    def _listed(self, prefix: str, *, deep: bool) -> Iterator[tuple[str, int]]:
        query = {"prefix": prefix} | ({} if deep else {"delimiter": "/"})
        while True:
            page = self._ask("GET", self._objects, query).json()
            yield from ((item["name"], int(item["size"])) for item in page.get("items", ()))
            yield from ((folder, 0) for folder in page.get("prefixes", ()))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def _remove(self, key: str) -> None:
        self._ask("DELETE", self._url(key), {}, allow=HTTPStatus.NOT_FOUND)

    def _url(self, key: str) -> str:
        return f"{self._objects}/{quote(key, safe='')}"

    def _ask(
        self, verb: str, url: str, query: dict[str, str], data: bytes | None = None, allow: int = 0
    ) -> Any:
        headers = {} if data is None else {"Content-Type": "application/octet-stream"}
        with _translated():  # what `requests` raises is an OSError already
            answer = self._session.request(
                verb, url, data, headers, params=query, timeout=(CONNECT_SECONDS, ANSWER_SECONDS)
            )
        if not answer.ok and answer.status_code != allow:
            said = " ".join(answer.text.split())[:300]
            raise failure(answer.status_code, f"{answer.status_code} {said}")
        return answer


@contextmanager
def _translated() -> Iterator[None]:
    from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError

    try:
        yield
    except DefaultCredentialsError as error:
        raise Refused(str(error)) from error
    except GoogleAuthError as error:
        raise OSError(str(error)) from error

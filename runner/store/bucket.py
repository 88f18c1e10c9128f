"""What a store asks of a backend, and what S3 and GCS share: flat keys, listed by prefix.

Neither goes through pyarrow.fs. It has no conditional write, and a second library for that would
find credentials and endpoints by other rules. On S3 it also reads a file's size and its bytes in
two requests, which tears a claim that is rewritten between them.
"""

from abc import abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from io import BytesIO
from typing import IO, Protocol

TIMEOUTS = (10, 60)  # in seconds: to connect, and for an answer
CONNECTIONS = 8
# A conflict is the answer to the loser of a race, who learns the outcome by asking again.
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)


class Refused(OSError):
    """The server's answer would be the same a second time."""


def failure(status: int, text: str) -> OSError:
    """The error for an HTTP status: `Refused`, unless trying again may help."""
    passing = status in _PASSING or (status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED)
    return (OSError if passing else Refused)(text)


class Backend(Protocol):
    """Every failure is an OSError. A path that is not there is no failure."""

    def download(self, path: str, sink: IO[bytes]) -> bool:
        """Copy a file of any size into `sink`. Returns whether there is one."""

    def upload(self, path: str, source: IO[bytes]) -> None:
        """Write a file of any size, entirely or not at all."""

    def create(self, path: str, data: bytes) -> bool:
        """Write a file only if there is none."""

    def names(self, path: str) -> list[str]:
        """The files and folders directly in a folder."""

    def sizes(self, path: str) -> dict[str, int]:
        """The bytes of each file anywhere below a folder."""

    def delete(self, path: str) -> None: ...

    def read(self, path: str) -> bytes | None:
        return sink.getvalue() if self.download(path, sink := BytesIO()) else None

    def write(self, path: str, data: bytes) -> None:
        self.upload(path, BytesIO(data))


class Bucket(Backend):
    @abstractmethod
    def _listed(self, prefix: str, *, deep: bool) -> Iterator[tuple[str, int]]:
        """Keys with their sizes, from every page. Unless `deep`, folders stand for their keys."""

    @abstractmethod
    def remove(self, key: str) -> None:
        """Delete one object, without listing anything."""

    def names(self, path: str) -> list[str]:
        prefix = _prefix(path)
        keys = (key for key, _ in self._listed(prefix, deep=False) if key != prefix)
        return list({key.removeprefix(prefix).rstrip("/") for key in keys})

    def sizes(self, path: str) -> dict[str, int]:
        prefix = _prefix(path)
        listed = self._listed(prefix, deep=True)
        # A key that ends in a slash is how consoles and other tools draw a folder.
        return {key.removeprefix(prefix): size for key, size in listed if not key.endswith("/")}

    def delete(self, path: str) -> None:
        prefix = _prefix(path)
        keys = [key for key, _ in self._listed(prefix, deep=True)]
        with ThreadPoolExecutor(CONNECTIONS) as pool:
            list(pool.map(self.remove, [key for key in keys if not key.endswith("/")]))
        # Servers that keep real folders would go on listing the empty ones.
        folders = {key[: at + 1] for key in keys for at, mark in enumerate(key) if mark == "/"}
        for key in sorted((key for key in folders if key.startswith(prefix)), reverse=True):
            self.remove(key)
        if not keys:
            self.remove(path)


def _prefix(path: str) -> str:
    return f"{path}/" if path else ""

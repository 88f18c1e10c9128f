"""Events in the store, as a file for each batch of them, since a bucket cannot append."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from runner.errors import DamagedError, StoreError
from runner.store.files import Store

FORMAT = 1


class BatchWriter:
    """Writes events from a thread of its own, and tries again after an outage of the store."""

    def __init__(self, folder: Store, seconds: float, prefix: str = "") -> None:
        self._folder, self._seconds, self._prefix = folder, seconds, prefix
        self._waiting, self._batch = deque[dict[str, Any]](), list[dict[str, Any]]()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)
        self._thread.start()

    def add(self, event: dict[str, Any]) -> None:
        self._waiting.append(event)

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _keep_writing(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(self._seconds)
            with suppress(StoreError):
                self._write()  # a failed write may have arrived, so its batch must not grow
                self._batch = [self._waiting.popleft() for _ in range(len(self._waiting))]
                self._write()

    def _write(self) -> None:
        if self._batch:
            name = f"{self._prefix}{self._batch[0]['seq']:09d}.json"
            self._folder.write_record(name, FORMAT, self._batch)
            self._batch = []


def new_events(folder: Store, read: set[str]) -> Iterator[tuple[str, Any]]:
    """Each event of the batches that are not in `read`, which grows, with its file's name."""
    for name in (name for name in folder.list() if name not in read):
        with suppress(DamagedError):
            batch = folder.read_record(name, FORMAT)
            yield from ((name, event) for event in (batch if isinstance(batch, list) else ()))
        read.add(name)

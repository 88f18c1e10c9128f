"""Keeps the bars of a sweep in a temporary file, so that only those in use take up memory."""

import os
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import IO

import pyarrow as pa

from runner.market.bars import Bars


class Shelf:
    """Stores bars in an unnamed temporary file, which is removed with the last reference to it."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[int, int]] = {}  # each table's size and start, by digest

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the shelf)
        weakref.finalize(self, file.raw.close)  # closes without a flush, as the disk may be full
        return file

    def put(self, bars: Bars) -> Callable[[], Bars]:
        """Returns a function that reads these bars again, unchanged. A shared pool is kept once."""
        pool, rest = [*map(self.put, bars.pool)], replace(bars, table=None, pool=())
        if (digest := replace(bars, pool=()).digest()) not in self._places:
            start = self._file.tell()
            with pa.ipc.new_stream(self._file, bars.table.schema) as writer:
                writer.write_table(bars.table)
            self._file.flush()
            self._places[digest] = self._file.tell() - start, start

        def take() -> Bars:
            table = pa.ipc.open_stream(os.pread(self._file.fileno(), *self._places[digest]))
            return replace(rest, table=table.read_all(), pool=tuple(each() for each in pool))

        return take

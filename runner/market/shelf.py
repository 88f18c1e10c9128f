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

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the shelf)
        weakref.finalize(self, file.raw.close)  # closes without a flush, as the disk may be full
        return file

    def put(self, bars: Bars) -> Callable[[], Bars]:
        """Returns a function that reads these bars again, unchanged."""
        start = self._file.tell()
        with pa.ipc.new_stream(self._file, bars.table.schema) as writer:
            writer.write_table(bars.table)
        self._file.flush()
        size, rest = self._file.tell() - start, replace(bars, table=None)

        def take() -> Bars:
            data = os.pread(self._file.fileno(), size, start)
            return replace(rest, table=pa.ipc.open_stream(data).read_all())

        return take

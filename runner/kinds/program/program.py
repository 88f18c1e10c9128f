"""A user's program with all that it is given, ready to start on any machine."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from runner.kinds.program.arguments import fill, places
from runner.kinds.program.files import unpack_program, write_folder
from runner.kinds.program.process import Process, scratch_folder
from runner.space import Point, Value

_NAMES = {
    "dir": "dir",
    "bars": "bars.parquet",
    "bars_csv": "bars.csv",
    "positions": "positions.csv",
}


@dataclass(frozen=True)
class Started:
    process: Process
    folder: Path  # its {dir}
    positions: Path


@dataclass(frozen=True)
class Program:
    archive: bytes  # of the files beside its YAML
    numbers: dict[str, Value]  # {epochs}, {seed} and {train_rows}

    @contextmanager
    def start(
        self,
        command: Sequence[Value],
        params: Point,
        bars: pa.Table,
        saved: Mapping[str, bytes],
        threads: int = 1,
    ) -> Iterator[Started]:
        """Run it beside a fresh copy of its files, with `saved` in its own folder."""
        with scratch_folder() as scratch:
            paths = {place: scratch / name for place, name in _NAMES.items()}
            unpack_program(self.archive, scratch / "files")
            write_folder(paths["dir"], {"./": b"", **saved})
            if "bars" in places(command):
                pyarrow.parquet.write_table(bars, paths["bars"])
            if "bars_csv" in places(command):
                pyarrow.csv.write_csv(bars, paths["bars_csv"])
            values = self.numbers | params | {place: str(path) for place, path in paths.items()}
            with Process(fill(command, values), scratch, scratch / "files", threads) as process:
                yield Started(process, paths["dir"], paths["positions"])

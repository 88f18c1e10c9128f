"""A user's program, ready to run: its source, its build and its commands."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from runner.kinds.program import library
from runner.kinds.program.arguments import PATHS, fill, places
from runner.kinds.program.build import build_key, built
from runner.kinds.program.outputs import Outputs
from runner.kinds.program.process import Process, scratch_folder
from runner.kinds.program.source import without_private
from runner.market.bars import Bars
from runner.space import Point, Value
from runner.store.tree import FOLDER, OUTPUTS
from runner.train.spec import ModelSpec

Restore = Callable[[Mapping[str, Path]], None]  # puts saved files into the folders of `ROOTS`


def table_for(bars: Bars) -> pa.Table:
    """The bars as a program gets them: a last column is 1 on the first bar after each roll."""
    starts = np.isin(bars.stamps(), bars.rolls).astype(np.int8)
    others = [name for name in bars.table.column_names if name != "new_contract"]
    return bars.table.select(others).append_column("new_contract", pa.array(starts))


@dataclass(frozen=True)
class Program:
    model: ModelSpec
    archive: bytes  # of its source
    build_key: str
    numbers: Point  # {epochs}, {seed} and {train_rows}

    @classmethod
    def of(cls, model: ModelSpec, numbers: Point, travels: bool = False) -> Self:
        archive = library.source_of(model)
        archive = without_private(archive, model) if travels else archive
        return cls(model, archive, build_key(model, archive), numbers)

    def build(self, should_stop: Callable[[], bool] = lambda: False) -> float:
        """Build it unless that is done, and return the seconds that the build took."""
        with built(self.model, self.archive, self.build_key, should_stop) as build:
            return build.seconds

    @contextmanager
    def start(
        self,
        command: Sequence[Value],
        params: Point,
        bars: pa.Table,
        restore: Restore | None = None,
        threads: int = 1,
        name: str | None = None,
    ) -> Iterator[tuple[Process, Outputs]]:
        """Run a command in a fresh copy of the project, whose path depends only on its `name`."""
        building = built(self.model, self.archive, self.build_key, lambda: False)
        with building as build, scratch_folder(name) as scratch:
            paths, cwd = {place: scratch / name for place, name in PATHS.items()}, scratch / "files"
            build.copy_to(cwd, self.model.outputs)
            paths["dir"].mkdir()
            outputs = Outputs({FOLDER: paths["dir"], OUTPUTS: cwd}, self.model.outputs, build)
            if restore:
                restore(outputs.roots)
            if "bars" in places(command):
                pyarrow.parquet.write_table(bars, paths["bars"])
            if "bars_csv" in places(command):
                pyarrow.csv.write_csv(bars, paths["bars_csv"])
            values = self.numbers | params | {place: str(path) for place, path in paths.items()}
            with closing(Process(fill(command, values), scratch, cwd, threads)) as process:
                yield process, outputs

"""A user's program: it is built once on each machine, and each process gets a working copy."""

import fcntl
import io
import json
import logging
import os
import shutil
import tarfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from runner.errors import Stopped, TrialError
from runner.kinds.program import library
from runner.kinds.program.arguments import PATHS, fill, places
from runner.kinds.program.outputs import Outputs, names_in
from runner.kinds.program.process import Process, how_it_ended, scratch_folder
from runner.kinds.program.source import unpack, without_private
from runner.market.bars import Bars
from runner.space import Point, Value
from runner.store.files import Store, sha256, to_json
from runner.store.tree import FOLDER, OUTPUTS
from runner.train.spec import ModelSpec

_KEPT_BUILDS = 12
_COPIED_BYTES = 2**16  # a larger file that the build has made is shared, through a link
_FILES, _RECORD = "files", "built.json"
log = logging.getLogger(__name__)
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
    numbers: Point  # {epochs}, {seed} and {train_rows}

    @classmethod
    def of(cls, model: ModelSpec, numbers: Point, travels: bool = False) -> Self:
        archive = library.source_of(model)
        return cls(model, without_private(archive, model) if travels else archive, numbers)

    def build(self, should_stop: Callable[[], bool] = lambda: False) -> float:
        """Build it unless that is done, and return the seconds that the build took."""
        with self._built(should_stop) as (_, record):
            return float(record["seconds"])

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
        with self._built(lambda: False) as (built, record), scratch_folder(name) as scratch:
            paths, cwd = {place: scratch / name for place, name in PATHS.items()}, scratch / "files"
            # Whatever the program is known to write to is its own, however large.
            patterns, sources = self.model.outputs, {*record["sources"]}
            matches = [path for pattern in patterns for path in built.glob(pattern)]
            written = (each for path in matches for each in (path, *path.rglob("*")))
            mirror(built, cwd, sources | {os.path.relpath(path, built) for path in written})
            paths["dir"].mkdir()
            outputs = Outputs({FOLDER: paths["dir"], OUTPUTS: cwd}, patterns, built, sources)
            if restore:
                restore(outputs.roots)
            if "bars" in places(command):
                pyarrow.parquet.write_table(bars, paths["bars"])
            if "bars_csv" in places(command):
                pyarrow.csv.write_csv(bars, paths["bars_csv"])
            values = self.numbers | params | {place: str(path) for place, path in paths.items()}
            with closing(Process(fill(command, values), scratch, cwd, threads)) as process:
                yield process, outputs

    @cached_property
    def _build_key(self) -> str:
        """Programs share a build if they start from the same files and build them alike."""
        with tarfile.open(fileobj=io.BytesIO(self.archive)) as entries:
            model, names = self.model, sorted((entry.name, entry.mode) for entry in entries)
        made_by = [model.files_sha256, names, model.build, model.is_staged and model.setup]
        return sha256(to_json(made_by))[:16]

    @contextmanager
    def _built(self, should_stop: Callable[[], bool]) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The build's files and its record. No clean-up removes them during the block."""
        (builds := library.folder() / "builds").mkdir(exist_ok=True)
        folder = builds / self._build_key
        use_lock, make_lock = folder.with_suffix(".use"), folder.with_suffix(".make")
        with use_lock.open("w") as use, make_lock.open("w") as make:
            fcntl.flock(use, fcntl.LOCK_SH)
            fcntl.flock(make, fcntl.LOCK_EX)
            if not (folder / _RECORD).exists():
                _remove_old(builds)
                _build(self.model, self.archive, folder, should_stop)
            fcntl.flock(make, fcntl.LOCK_UN)
            yield folder / _FILES, json.loads((folder / _RECORD).read_bytes())


def mirror(source: Path, target: Path, private: Collection[str] = ()) -> None:
    """Copy a folder, but only link its large files, unless they are `private`."""

    def copy(old: str, new: str) -> None:
        is_large = Path(old).stat().st_size > _COPIED_BYTES
        shared = is_large and os.path.relpath(old, source) not in private
        Path(new).unlink(missing_ok=True)
        (os.symlink if shared else shutil.copy2)(old, new)

    shutil.copytree(source, target, symlinks=True, copy_function=copy, dirs_exist_ok=True)


def _build(model: ModelSpec, archive: bytes, folder: Path, should_stop: Callable[[], bool]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    files, began = folder / _FILES, time.monotonic()
    if model.is_staged:
        shutil.copytree(str(model.files_folder), files, symlinks=True)
    else:
        unpack(archive, files)
    sources, words = list(names_in(files)), [str(word) for word in model.build]
    if words:
        log.info(f"Building {model.name}, once for this state of its source: {' '.join(words)}")
        with scratch_folder() as scratch, closing(Process(words, scratch, files)) as process:
            while (code := process.wait(1)) is None and process.idle_seconds < model.hang_seconds:
                if should_stop():
                    raise Stopped
            if code != 0:
                how = "hung" if code is None else how_it_ended(code)
                raise TrialError(f"The build of {model.name} {how}.{process.last_lines(20)}")
    record = {"seconds": time.monotonic() - began, "sources": sources}
    Store.at(folder).write(_RECORD, to_json(record))


def _remove_old(builds: Path) -> None:
    for mark in sorted(builds.glob("*.use"), key=os.path.getmtime)[:-_KEPT_BUILDS]:
        with suppress(OSError), mark.open() as use:
            fcntl.flock(use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (mark.with_suffix("") / _RECORD).unlink(missing_ok=True)
            shutil.rmtree(mark.with_suffix(""))

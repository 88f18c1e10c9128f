"""Builds a project once on each machine, and gives each of its processes a working copy."""

import fcntl
import io
import json
import logging
import os
import shutil
import tarfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from runner.errors import Stopped, TrialError
from runner.kinds.program import library
from runner.kinds.program.process import Process, how_it_ended, scratch_folder
from runner.kinds.program.source import unpack
from runner.store.files import Store, sha256, to_json
from runner.train.spec import ModelSpec

_KEPT_BUILDS = 12
_COPIED_BYTES = 2**16  # a larger file that the build has made is shared, through a link
_FILES, _RECORD = "files", "built.json"
log = logging.getLogger(__name__)


class Build:
    """The folder of a finished build."""

    def __init__(self, folder: Path) -> None:
        record = json.loads((folder / _RECORD).read_bytes())
        self.files, self.seconds = folder / _FILES, float(record["seconds"])
        self.sources: set[str] = {*record["sources"]}

    def copy_to(self, target: Path, outputs: Sequence[str]) -> None:
        """Whatever the program is known to write to is its own, however large."""
        matches = [path for pattern in outputs for path in self.files.glob(pattern)]
        written = (each for path in matches for each in (path, *path.rglob("*")))
        mirror(self.files, target, self.sources | {os.path.relpath(p, self.files) for p in written})


def build_key(model: ModelSpec, archive: bytes) -> str:
    """Programs share a build if they start from the same files and build them in the same way."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as entries:
        names = sorted((entry.name, entry.mode) for entry in entries)
    made_by = [model.files_sha256, names, model.build, model.is_staged and model.setup]
    return sha256(to_json(made_by))[:16]


@contextmanager
def built(
    model: ModelSpec, archive: bytes, key: str, should_stop: Callable[[], bool]
) -> Iterator[Build]:
    """Build unless that is done. No clean-up removes the build during the block."""
    folder = library.folder() / "builds" / key
    folder.parent.mkdir(exist_ok=True)
    with folder.with_suffix(".use").open("w") as use, folder.with_suffix(".make").open("w") as make:
        fcntl.flock(use, fcntl.LOCK_SH)
        fcntl.flock(make, fcntl.LOCK_EX)
        if not (folder / _RECORD).exists():
            _remove_old(folder.parent)
            _build(model, archive, folder, should_stop)
        fcntl.flock(make, fcntl.LOCK_UN)
        yield Build(folder)


def mirror(source: Path, target: Path, private: Collection[str] = ()) -> None:
    """Copy a folder, but only link its large files, unless they are `private`."""

    def copy(old: str, new: str) -> None:
        is_large = Path(old).stat().st_size > _COPIED_BYTES
        shared = is_large and os.path.relpath(old, source) not in private
        Path(new).unlink(missing_ok=True)
        (os.symlink if shared else shutil.copy2)(old, new)

    shutil.copytree(source, target, symlinks=True, copy_function=copy, dirs_exist_ok=True)


def names_in(root: Path) -> Iterator[str]:
    """All files, links and folders below `root`. No link is followed."""
    for parent, folders, files in os.walk(root):
        yield from (os.path.relpath(Path(parent, name), root) for name in (*folders, *files))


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

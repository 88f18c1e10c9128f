"""The folder that a rented machine starts from: our code, the frozen jobs, and what to install."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module, metadata
from pathlib import Path

from runner.cloud.agent.install import PACKAGES, REQUIREMENTS
from runner.cloud.machine import INBOX, ORDER
from runner.cloud.workdir import SKIPPED
from runner.errors import DamagedError, InputError
from runner.job import Job
from runner.market.bars import Bars
from runner.market.shelf import Shelf
from runner.program.files import pack_program, unpack_program
from runner.runs import Run
from runner.store import cipher
from runner.store.files import Store, to_json
from runner.train.spec import ModelSpec

FORMAT = 1
_PROGRAMS = "programs"
_MAIN = f"{__package__}.node"  # what the machine is to run
# A checkout links to these and an editable install maps them, so each is found by importing it.
_LINKED_PACKAGES = ("conf", "models")


def stage(folder: Path, runs: Sequence[Run]) -> None:
    """A copy, so that editing or upgrading the code does not change a job that is recovered."""
    package = Path(__file__).parents[1]

    def skipped(parent: str, names: list[str]) -> set[str]:
        return {
            *SKIPPED(parent, names),
            *((*_LINKED_PACKAGES, "sky") if Path(parent) == package else ()),
        }

    shutil.copytree(package, folder / "runner", ignore=skipped)
    for name in _LINKED_PACKAGES:
        source = next(iter(import_module(f"runner.{name}").__path__))
        shutil.copytree(source, folder / "runner" / name, ignore=SKIPPED)
    (folder / REQUIREMENTS).write_text("".join(f"{pin}\n" for pin in _pins(runs)))

    order = [{"id": r.id, "job": r.job.to_dict(), "bars": _name_of(r.bars)} for r in runs]
    (folder / ORDER).write_bytes(to_json({"format": FORMAT, "main": _MAIN, "runs": order}))
    for job in (run.job for run in runs if run.job.model.command):
        archive, digest = pack_program(job.model, job.store)
        Store.at(folder / _PROGRAMS).write(f"{digest}.tar", archive)
    store = Store.at(runs[0].job.store)
    _put_bars(store if store.remote else Store.at(folder / INBOX), runs)


def unstage(folder: Path, store: str) -> list[Run]:
    """On the machine: the runs as the client had them, but in `store`."""
    order = json.loads((folder / ORDER).read_bytes())
    shelf, names = Shelf(), {run["bars"] for run in order["runs"]}
    bars = {name: shelf.put(_get_bars(store, name)) for name in names}
    jobs = (replace(Job.from_dict(run["job"]), store=store) for run in order["runs"])
    return [
        Run(replace(job, model=_unpacked(folder, job.model)), bars[run["bars"]], run["id"])
        for job, run in zip(jobs, order["runs"], strict=True)
    ]


def staged_models(folder: Path) -> list[ModelSpec]:
    """On the machine: the models of the runs, with the files of programs unpacked."""
    runs = json.loads((folder / ORDER).read_bytes())["runs"]
    return [_unpacked(folder, Job.from_dict(run["job"]).model) for run in runs]


def _unpacked(folder: Path, model: ModelSpec) -> ModelSpec:
    """A program's set-up may change its files, so their checksum is dropped."""
    if not model.command:
        return model
    files = folder / _PROGRAMS / str(model.files_sha256)
    if not files.is_dir():
        unpack_program(files.with_suffix(".tar").read_bytes(), files)
    return replace(model, files_folder=str(files), files_sha256=None)


def _put_bars(store: Store, runs: Sequence[Run]) -> None:
    folder = store / "bars"
    there = set(folder.list())
    for bars in (run.bars for run in runs):
        if (name := _name_of(bars)) not in there:
            there.add(name)
            data = bars.to_parquet()
            folder.write(name, cipher.encrypt(data, name) if cipher.is_on() else data)


def _name_of(bars: Bars) -> str:
    """It has the key's id, so that a new key never depends on a copy that an old one wrote."""
    return ".".join(filter(None, (bars.digest(), cipher.newest_key_id(), "parquet")))


def _get_bars(store: str, name: str) -> Bars:
    folder, digest = Store.at(store) / "bars", name.partition(".")[0]
    try:
        bars = Bars.from_parquet(folder.read(name) or b"")
    except (DamagedError, ValueError, OSError, TypeError):
        bars = None
    if bars is None or bars.digest() != digest:
        raise DamagedError(
            f"{folder.root}/{name} is missing or damaged. Delete it, and repeat the command."
        )
    return bars


def _pins(runs: Sequence[Run]) -> list[str]:
    """The versions installed here. The machine picks the build of torch that suits its driver."""
    pins = []
    for package in (*PACKAGES, *(["optuna"] * any(r.job.search.name == "tpe" for r in runs))):
        try:
            version = metadata.version(package.partition("[")[0])
        except metadata.PackageNotFoundError:
            raise InputError(f"{package} is not installed. Install spotswarm again.") from None
        pins.append(f"{package}=={version.partition('+')[0]}")
    return pins + sorted({package for run in runs for package in run.job.model.packages})

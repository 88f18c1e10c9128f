"""The folder that a rented machine starts from: our code, the frozen jobs, and what to install."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from runner.cloud.agent.install import PACKAGES, REQUIREMENTS
from runner.cloud.machine import INBOX, ORDER
from runner.cloud.workdir import SKIPPED
from runner.errors import DamagedError, InputError
from runner.job import Job, TrackingSpec
from runner.kinds import kind_of
from runner.market.bars import Bars
from runner.market.shelf import Shelf
from runner.runs import Run
from runner.store import cipher
from runner.store.files import Store, to_json

FORMAT = 1
_MAIN = "runner.node"  # what the machine is to run
# A checkout links to these and an editable install maps them, so each is found by importing it.
_LINKED_PACKAGES = ("conf", "models")


def stage(folder: Path, runs: Sequence[Run]) -> None:
    """Copy the code and the jobs, so that a later edit or upgrade cannot change a recovery."""

    def skipped(parent: str, names: list[str]) -> set[str]:
        return {*SKIPPED(parent, names), *_LINKED_PACKAGES, "sky"}

    shutil.copytree(Path(__file__).parents[1], folder / "runner", ignore=skipped)
    for name in _LINKED_PACKAGES:
        source = next(iter(import_module(f"runner.{name}").__path__))
        shutil.copytree(source, folder / "runner" / name, ignore=SKIPPED)
    (folder / REQUIREMENTS).write_text("".join(f"{pin}\n" for pin in _pins(runs)))

    store, order = Store.at(runs[0].job.store), []
    uploads = (store if store.remote else Store.at(folder / INBOX)) / "bars"
    send = partial(_put_bars, uploads, {*uploads.list()})
    for run in runs:
        job, bars = replace(run.job, tracking=TrackingSpec()), run.bars  # tracking stays here
        kind_of(job.model).stage(job, folder)
        # Each market has a file of its own, so jobs share it whatever else they pool.
        pool = [[each.name, send(each)] for each in bars.pool if each.until(bars.stamps()[-1])]
        own = send(replace(bars, pool=()))
        order.append({"id": run.id, "job": job.to_dict(), "bars": own, "pool": pool})
    (folder / ORDER).write_bytes(to_json({"format": FORMAT, "main": _MAIN, "runs": order}))


def unstage(folder: Path, store: str) -> list[Run]:
    """On the machine: the runs as the client had them, but in `store`."""
    order, shelf = json.loads((folder / ORDER).read_bytes())["runs"], Shelf()
    names = {name for run in order for _, name in [("", run["bars"]), *run["pool"]]}
    shelved = {name: shelf.put(_get_bars(store, name)) for name in names}

    def bars_of(run: dict[str, Any]) -> Bars:
        pool = tuple(replace(shelved[file](), name=name) for name, file in run["pool"])
        return replace(shelved[run["bars"]](), pool=pool)

    return [
        Run(replace(job, store=store), partial(bars_of, run), run["id"])
        for job, run in zip(staged_jobs(folder), order, strict=True)
    ]


def staged_jobs(folder: Path) -> list[Job]:
    """On the machine: the jobs, with their models' files unpacked."""
    jobs = (Job.from_dict(run["job"]) for run in json.loads((folder / ORDER).read_bytes())["runs"])
    return [replace(job, model=kind_of(job.model).unstage(job.model, folder)) for job in jobs]


def _put_bars(folder: Store, there: set[str], bars: Bars) -> str:
    """Returns their file's name. It holds the key's id, so that each key writes its own copy."""
    name = ".".join(filter(None, (bars.digest(), cipher.newest_key_id(), "parquet")))
    if name not in there:
        there.add(name)
        data = bars.to_parquet()
        folder.write(name, cipher.encrypt(data, name) if cipher.is_on() else data)
    return name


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
    """Pin the versions installed here. The machine picks the torch build for its driver."""
    pins = []
    for package in (*PACKAGES, *(["optuna"] * any(r.job.search.name == "tpe" for r in runs))):
        try:
            version = metadata.version(package.partition("[")[0])
        except metadata.PackageNotFoundError:
            raise InputError(f"{package} is not installed. Install spotswarm again.") from None
        pins.append(f"{package}=={version.partition('+')[0]}")
    return pins + sorted({package for run in runs for package in run.job.model.packages})

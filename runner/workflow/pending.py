"""The jobs that rented machines are working on, kept until somebody concludes them.

A detached or killed command leaves its jobs here, for task=fetch or task=serve to conclude. They
stay on this computer, so that no rented machine has a say in what is promoted.
"""

import json
from collections.abc import Collection
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from runner.job import Job
from runner.judge.looks import Look
from runner.ledger.home import home
from runner.market.bars import Bars
from runner.runs import Run
from runner.store.files import Store, seal, sha256, to_json, unseal
from runner.study import Study, first_bars

FORMAT = 1
_STUDY, _BARS = "study.json", "bars.parquet"


def save(study: Study) -> None:
    runs = [[_anywhere(run.job), run.id, len(run.bars)] for run in study.runs]
    body = [_anywhere(study.job), runs, [asdict(look) for look in study.periods], study.looks]
    # Not `to_json`, which sorts keys: the order of a model's settings counts.
    files = {_STUDY: json.dumps(body).encode(), _BARS: study.runs[0].bars.to_parquet()}
    seal(_folder(study.job.store) / _name(study), FORMAT, files)


def forget(study: Study) -> None:
    _folder(study.job.store).delete(_name(study))


def studies_of(store: str, run_ids: Collection[str]) -> list[Study]:
    """The saved studies that any of these runs is part of."""
    folder = _folder(store)
    sealed = (unseal(folder / name, FORMAT) for name in folder.list())
    studies = map(_study, filter(None, sealed))
    return [study for study in studies if any(run.id in run_ids for run in study.runs)]


def _study(files: dict[str, bytes]) -> Study:
    job, runs, periods, looks = json.loads(files[_STUDY])
    source = partial(Bars.from_parquet, files[_BARS])
    own = (Run(Job.from_dict(each), partial(first_bars, n, source), id) for each, id, n in runs)
    return Study(Job.from_dict(job), tuple(own), tuple(Look(**each) for each in periods), looks)


def _anywhere(job: Job) -> dict[str, Any]:
    """The job with absolute paths, since another command may have another working folder."""
    path, folder = job.dataset.path, Store.at(job.dataset.dir).root
    dataset = replace(job.dataset, path=path and Store.at(path).root, dir=folder)
    return replace(job, store=Store.at(job.store).root, dataset=dataset).to_dict()


def _folder(store: str) -> Store:
    return Store.at(home() / "pending" / sha256(Store.at(store).root.encode())[:12])


def _name(study: Study) -> str:
    return study.runs[0].id + "-" + sha256(to_json(study.job.name))[:8]

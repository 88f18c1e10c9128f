"""The jobs that rented machines are working on, kept until somebody concludes them.

A detached or killed command leaves its jobs here, under its launch, for task=fetch or task=serve
to conclude. They stay on this computer, so no rented machine can ask for a promotion or a name.
"""

import fnmatch
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from runner.errors import InputError
from runner.job import Job
from runner.judge.looks import Look
from runner.ledger.home import home
from runner.market.bars import Bars
from runner.runs import Run
from runner.store.files import MANIFEST, Store, seal, sha256, to_json, unseal
from runner.study import Study, first_bars

FORMAT = 1
_STUDY, _BARS = "study.json", "bars.parquet"
log = logging.getLogger(__name__)


def save(launch: str, studies: Sequence[Study]) -> None:
    """What an earlier command asked of the same runs no longer counts."""
    for study in studies:
        forget(study)
    for number, study in enumerate(studies):
        runs = [[_anywhere(run.job), run.id, len(run.bars)] for run in study.runs]
        body = [_anywhere(study.job), runs, [asdict(look) for look in study.periods], study.looks]
        bars = study.runs[0].bars
        bars = bars if study.job.refit else replace(bars, pool=())
        files = {_STUDY: to_json(body), _BARS: bars.to_parquet()}
        seal(_folder() / f"{launch}.{number:04d}.{_key(study)}", FORMAT, files)


def forget(study: Study) -> None:
    _delete(f"*.{_key(study)}")


def forget_launch(launch: str) -> None:
    _delete(f"{launch}.*")


def studies_of(launch: str) -> list[Study]:
    studies: list[Study] = []
    for name in fnmatch.filter(_folder().list(), f"{launch}.*"):
        try:
            studies += map(_study, filter(None, [unseal(_folder() / name, FORMAT)]))
        except InputError as error:
            log.warning(f"{error} To refit and promote that run, repeat its command.")
    return studies


def _delete(pattern: str) -> None:
    for name in fnmatch.filter(_folder().list(), pattern):
        (_folder() / name).delete(MANIFEST)  # first, so that a kill leaves nothing that counts
        _folder().delete(name)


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


def _folder() -> Store:
    return Store.at(home() / "pending")


def _key(study: Study) -> str:
    return sha256(study.runs[0].folder.root.encode())[:12]

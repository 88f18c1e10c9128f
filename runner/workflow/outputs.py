"""Where each job of a command writes its predictions, its backtest or its export."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from runner.errors import InputError
from runner.job import Job
from runner.store.files import Store
from runner.workflow.choose import chooses_by_job, name_of, names_a_job


def name_suffixes(jobs: Sequence[Job], places: Sequence[object], key: str) -> list[str]:
    """What each job adds to the name of its output, so that no two write the same one.

    An experiment's only job does so too, or a second job would move what the user's program reads.
    """
    listed = jobs[0].origin.has_experiment and chooses_by_job(jobs[0])
    if len(set(places)) == len(jobs) and not (listed and len(jobs) == 1):
        return [""] * len(jobs)
    names = [re.sub(r"[^\w.-]+", "_", _title(job)).strip("._")[-100:] for job in jobs]
    if len(set(zip(places, names, strict=True))) < len(jobs):
        raise InputError(
            f"These jobs would all write the same place. Run them one by one, each with its own "
            f"{key}=<path>."
        )
    return names


def own_folders(jobs: Sequence[Job], key: str) -> list[Store]:
    """The folder that `key` names for each job, or one inside it where several jobs share it."""
    folders = [Store.at(getattr(job, key)) for job in jobs]
    names = name_suffixes(jobs, folders, key)
    return [each / name if name else each for each, name in zip(folders, names, strict=True)]


def _title(job: Job) -> str:
    """In an experiment this is the promoted name, which stays when a job's settings are edited."""
    if job.origin.has_experiment and (job.name or not job.origin.has_twin):
        return name_of(job)
    values = [PurePath(v).stem if k == "dataset.path" else v for k, v in job.particulars.items()]
    return "-".join([job.model.name, job.dataset.name] * names_a_job(job) + values)

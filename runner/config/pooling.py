"""Turns the entry `jobs` of `dataset.pool` into the files of a command's other jobs."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from runner.job import Job
from runner.kinds import kind_of
from runner.market.pool_entries import JOBS, WHERE, entry_for

log = logging.getLogger(__name__)


def pooling_each_other(jobs: Sequence[Job]) -> list[Job]:
    """No file is opened here. A job that has no other market to pool is left without a pool."""
    datasets = {job.dataset for job in jobs if job.dataset.name != "sample"}

    def resolved(job: Job) -> Job:
        own = job.dataset
        if JOBS not in own.pool:
            return job
        others = {
            entry_for(other)
            for other in datasets
            if any(getattr(other, key) != getattr(own, key) for key in WHERE)
        }
        job = replace(job, dataset=replace(own, pool=tuple(sorted({*own.pool, *others} - {JOBS}))))
        if job.dataset.pool:
            return job
        log.warning(f"{job.label} has no pool, since no other job has other bars.")
        return kind_of(job.model).checked(job, among_others=False)

    return list(map(resolved, jobs))

"""Reads the bars of a command's jobs."""

from collections.abc import Callable, Sequence
from functools import cache

from runner.ingest.load import load_bars
from runner.job import Job
from runner.market.bars import Bars
from runner.market.shelf import Shelf
from runner.market.spec import DatasetSpec


def dataset_reader(
    jobs: Sequence[Job], warn: Callable[[str], None]
) -> Callable[[DatasetSpec], Callable[[], Bars]]:
    """Reads each dataset of the jobs once. Of several, none stays in memory."""
    shelf, several = Shelf(), len({job.dataset for job in jobs}) > 1

    @cache
    def read(dataset: DatasetSpec) -> Callable[[], Bars]:
        bars = load_bars(dataset)
        for warning in bars.warnings:
            warn(warning if len(jobs) == 1 else f"{dataset.path or dataset.name}: {warning}")
        return shelf.put(bars) if several else lambda: bars

    return read

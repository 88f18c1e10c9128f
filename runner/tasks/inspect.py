"""task=inspect: what was read, what was changed, and how it would be split."""

from collections.abc import Sequence

from runner.console.bars import bars_fields, bars_view
from runner.console.output import Output
from runner.data.load import read_dataset
from runner.job import Job


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job, guard in out.each(jobs):
        with guard:
            reading = read_dataset(job.dataset)
            fields = bars_fields(reading, job.dataset.name, job.dataset.horizon)
            out.record(fields)
            if job is not jobs[0]:
                out.show("")
            out.show(bars_view(reading, fields))

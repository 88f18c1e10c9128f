"""task=inspect: what was read, what was changed, and how it would be split."""

from collections.abc import Sequence

from runner.console.bars import bars_fields, bars_view
from runner.console.output import Output
from runner.data.bars import Bars
from runner.data.features import require_movement
from runner.data.load import read_dataset
from runner.data.splits import bars_needed, split
from runner.job import Job

_FEWEST_STILL_BARS = 100  # fewer may be a quiet hour


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job, guard in out.each(jobs):
        with guard:
            reading = read_dataset(job.dataset)
            _require_movement(reading.bars, job.dataset.horizon)
            fields = bars_fields(reading, job.dataset.name, job.dataset.horizon)
            out.record(fields)
            if job is not jobs[0]:
                out.show("")
            out.show(bars_view(reading, fields, job.overrides))


def _require_movement(bars: Bars, horizon: int) -> None:
    if len(bars) >= bars_needed(horizon):
        require_movement(bars, split(len(bars), horizon).train)
    elif len(bars) >= _FEWEST_STILL_BARS:
        require_movement(bars, range(1, len(bars)))

"""task=inspect: what was read, what was changed, and how it would be split."""

from collections.abc import Sequence

from runner.console.bars import bars_fields, bars_view
from runner.console.output import Output
from runner.ingest.load import read_dataset
from runner.job import Job, as_words
from runner.market.bars import Bars
from runner.market.features import require_movement
from runner.market.spec import DatasetSpec
from runner.market.splits import bars_needed, split_bars

_FEWEST_STILL_BARS = 100  # fewer may be a quiet hour


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job, guard in out.each(jobs):
        with guard:
            reading = read_dataset(job.dataset)
            _require_movement(reading.bars, job.dataset)
            fields = bars_fields(reading, job.dataset)
            out.record(fields)
            if job is not jobs[0]:
                out.show("")
            out.show(bars_view(reading, fields, as_words(job.origin.varied)))


def _require_movement(bars: Bars, spec: DatasetSpec) -> None:
    if len(bars) >= bars_needed(spec.horizon):
        require_movement(bars, split_bars(bars, spec).train)
    elif len(bars) >= _FEWEST_STILL_BARS:
        require_movement(bars, range(1, len(bars)))

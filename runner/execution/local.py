"""Runs a sweep on this machine, be it the user's own or a rented node."""

import threading
import time
from collections.abc import Callable, Sequence

from runner import pipeline
from runner.console.output import Output
from runner.console.progress import ProgressTable
from runner.errors import SpotswarmError, Stopped
from runner.runs import Run
from runner.search.workers import Workers
from runner.signals import stop_on_signals


def run_locally(
    runs: Sequence[Run],
    out: Output,
    stop: threading.Event | None = None,
    usd_per_hour: float = 0.0,
    on_finished: Callable[[], None] = lambda: None,
    on_failure: Callable[[Run, SpotswarmError], None] | None = None,
) -> None:
    """A failure is reported and the sweep goes on. `stop` or a signal saves all and ends it."""
    stop, began = stop or threading.Event(), time.monotonic()
    with Workers() as workers:
        for number, (run, guard) in enumerate(out.each(runs, on_failure), 1):
            with guard, stop_on_signals(stop):
                if stop.is_set():
                    raise Stopped
                if not run.is_finished():
                    kind = "synthetic bars" if run.bars.synthetic else "bars"
                    place = f" ({number} of {len(runs)})" if len(runs) > 1 else ""
                    out.note(f"{run.label}, run {run.id}: {len(run.bars):,} {kind}{place}", "bold")
                    with ProgressTable(run, out, usd_per_hour, began) as table:
                        pipeline.execute(run, workers, table.update, stop.is_set)
                on_finished()

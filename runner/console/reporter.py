"""Turns the workflow's events into text and JSON."""

import time

from runner import events
from runner.console.launches import show_launch_event
from runner.console.output import Output
from runner.console.plan import plan_view
from runner.console.progress import ProgressTable
from runner.console.results import result_fields, show_result, show_sweep


def console_caller(out: Output, usd_per_hour: float = 0.0) -> events.Caller:
    """`usd_per_hour` is this machine's own price, for the running cost beside the progress."""
    return events.Caller(_Reporter(out, usd_per_hour).show, out.confirm)


class _Reporter:
    def __init__(self, out: Output, usd_per_hour: float) -> None:
        self._out, self._usd_per_hour, self._began = out, usd_per_hour, time.monotonic()
        self._table: ProgressTable | None = None
        self._waiting: dict[int, events.JobEnded] = {}  # for the jobs before them to end
        self._recorded = 0

    def show(self, event: events.Event) -> None:
        out = self._out
        match event:
            case events.Planned(proposal, shown):
                out.note(plan_view(proposal, shown))
            case events.RunStarted(run, number, count):
                bars = f"{len(run.bars):,} {'synthetic ' * run.bars.synthetic}bars"
                place = f" ({number} of {count})" if count > 1 else ""
                out.note(f"{run.job.label}, run {run.id}: {bars}{place}", "bold")
                self._table = ProgressTable(run, out, self._usd_per_hour, self._began)
            case events.Searching(progress) if self._table:
                self._table.update(progress)
            case events.RunEnded() if self._table:
                self._table.close()
            case events.Failed(error, label):
                out.fail(error, label)
            case events.Fetched(result):
                out.record(result_fields(result))
                show_result(result, out)
            case events.JobEnded():
                self._job_ended(event)
            case events.Outcome():
                for number in sorted(self._waiting):
                    self._record(self._waiting.pop(number))
                show_sweep(event, out)
            case _:
                show_launch_event(out, event)

    def _job_ended(self, ended: events.JobEnded) -> None:
        """Records keep the order of the jobs, and each is printed as soon as that allows."""
        self._waiting[ended.number] = ended
        while self._recorded in self._waiting:
            self._record(self._waiting.pop(self._recorded))
            self._recorded += 1
        if ended.result and ended.count == 1:
            show_result(ended.result, self._out)
        elif ended.result:
            self._out.note(f"{ended.job.label}: {ended.result['verdict_text']}")

    def _record(self, ended: events.JobEnded) -> None:
        if ended.result:
            self._out.record(result_fields(ended.result), ended.job)
        elif ended.error and ended.count > 1:
            self._out.record_failure(ended.job, ended.error)

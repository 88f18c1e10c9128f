"""Turns the workflow's typed events into the JSON events that docs/operating.md describes."""

from collections.abc import Sequence

from runner import events
from runner.console.announce import announce_budget, announce_results
from runner.console.launches import tell_of_launch
from runner.console.output import Output, failure_fields, with_overrides
from runner.console.plan import plan_event
from runner.console.results import result_fields, summary_of, sweep_row
from runner.console.stream import Stream
from runner.console.view import View
from runner.job import Job
from runner.judge.score_kinds import UNITS
from runner.kinds import kind_of
from runner.result import Delivered
from runner.runs import Run
from runner.search.journal import ranked
from runner.search.monitor import Progress

_HALF_A_CENT = 0.005  # a sum is approved as it was shown, in cents
_OF_AN_ENDED_TRIAL = ("status", "objective", "error", "resumed_step")


def run_and_tell(
    jobs: Sequence[Job], out: Output, approved_usd: float | None = None, launch: str | None = None
) -> events.Outcome:
    """Run a command's jobs, and send its notifications."""
    from runner.workflow.run import run  # a rented machine lacks some of what it imports

    reporter = _Reporter(out, approved_usd)
    outcome = run(jobs, events.Caller(reporter.tell, reporter.approve, out.stop, launch))
    announce_budget(jobs[0].budget.month_usd)
    if outcome.is_news:
        announce_results(outcome.results, out)
    return outcome


def console_caller(out: Output) -> events.Caller:
    return events.Caller(_Reporter(out).tell, out.confirm, out.stop)


class _Reporter:
    def __init__(self, out: Output, approved_usd: float | None = None) -> None:
        self._out, self._view = out, View(out)  # which draws if the command has no stream
        self._stream = out.stream or Stream(self._view.show)
        self._approved_usd, self._plan_is_approved = approved_usd, False
        self._search: _Search | None = None

    def approve(self, question: str) -> bool | None:
        """A sum that was approved beforehand answers the question of one plan, and no other."""
        if self._approved_usd is None:
            return self._out.confirm(question)
        approved, self._plan_is_approved, self._approved_usd = self._plan_is_approved, False, 0.0
        return approved

    def tell(self, event: events.Event) -> None:
        out, stream = self._out, self._stream
        match event:
            case events.Planned(proposal, shown):
                stream.emit("planned", **plan_event(proposal, shown))
                if (approved := self._approved_usd) is not None:
                    self._plan_is_approved = proposal.plan.worst_case_usd <= approved + _HALF_A_CENT
                    if not self._plan_is_approved:
                        out.warn(f"This may cost more than the ${approved:.2f} that was approved.")
            case events.RunStarted(run, number, count):
                self._search = _Search(run, stream)
                bars = f"{len(run.bars):,} {'synthetic ' * run.bars.synthetic}bars"
                among = f" ({number} of {count})" if count > 1 else ""
                self._search.say(f"{run.job.label}, run {run.id}: {bars}{among}", style="bold")
            case events.Searching(progress) if self._search:
                self._search.tell(progress)
            case events.RunEnded():
                self._view.close()
            case events.Failed(error, label):
                out.fail(error, label)
            case events.Fetched(result):
                self._tell_result(result, None, {})
            case events.JobEnded(job, number, count, run_id, result, error):
                row = sweep_row(job, run_id, result)
                place = {"number": number, "count": count, "label": job.label, "row": row}
                place["forecast"] = [job.dataset.target, job.dataset.horizon, job.dataset.resample]
                if result:
                    self._tell_result(result, job, place)
                elif error and count > 1:
                    stream.emit("result", run_id=run_id, record=failure_fields(job, error), **place)
            case events.Outcome(report=report):
                ending: events.Json = {"report": str(report) if report else None}
                if out.stream:
                    out.ending |= ending
                else:  # nobody else will close the drawing
                    stream.end(**out.how_it_ended() | ending)
            case _:
                tell_of_launch(out, stream, event)

    def _tell_result(self, result: Delivered, job: Job | None, place: events.Json) -> None:
        told = {"record": with_overrides(result_fields(result), job), "summary": summary_of(result)}
        self._stream.emit("result", run_id=result["run_id"], **told, **place)


class _Search:
    """Tells what has changed between one `Progress` of a run and the next."""

    def __init__(self, run: Run, stream: Stream) -> None:
        self._run, self._stream = run, stream
        self._score = kind_of(run.job.model).score_kind(run.job)
        self._members: bool | None = None
        self._epochs: dict[int, int] = {}  # that have been told of each trial
        self._ended: set[int] = set()

    def say(self, text: str, **fields: object) -> None:
        self._stream.emit("log", run_id=self._run.id, text=text, source="spotswarm", **fields)

    def tell(self, progress: Progress) -> None:
        job, emit = self._run.job, self._stream.emit
        if earlier := progress.members != self._members:
            self._members, self._epochs, self._ended = progress.members, {}, set()
            self._introduce(progress)
        search = {"run_id": self._run.id, "member": progress.members, "trials": progress.wanted}
        for number, line in progress.log:
            emit("log", **search, trial=number, source="program", text=line)
        for trial in progress.trials:
            number, told = trial.number, self._epochs.get(trial.number)
            if number in self._ended or not (trial.ended or number in progress.running):
                continue
            curve = trial.curve if trial.ended else progress.running[number]
            if told is not None and len(curve) <= told and not trial.ended:
                continue
            self._epochs[number] = max(told or 0, len(curve))
            self._ended |= {number} if trial.ended else set()
            best = next(iter(ranked(t for t in progress.trials if t.number in self._ended)), None)
            fields = search | {
                "trial": number,
                "params": {name: trial.params[name] for name in job.model.space},
                "epochs": job.train.epochs,
                "score": self._score,
                "trials_ended": len(self._ended),
                "best_trial": best and best.number,
                "best": best and best.objective,
                "seconds_left": progress.seconds_left(job.train.epochs),
                "earlier": earlier,
            }
            if told is None:
                emit("trial_started", **fields)
            for index in range(told or 0, len(curve)):
                emit("epoch", **fields, epoch=index + 1, objective=curve[index])
            if trial.ended:
                end = {key: getattr(trial, key) for key in _OF_AN_ENDED_TRIAL}
                emit("trial_ended", **fields, **end, epoch=len(curve))

    def _introduce(self, progress: Progress) -> None:
        packing, unit = progress.packing, UNITS[self._score]
        if progress.members:
            self.say(f"  The ensemble: {progress.wanted} more of the best trial, by seed.")
            return
        if progress.wanted > 1:
            self.say(
                f"  {progress.wanted} trials on {progress.device}, {packing.parallel} at a time "
                f"(limited by {packing.limit})."
            )
        else:
            self.say(f"  Training once, on {progress.device}.")
        better = unit.better.capitalize()
        self.say(f"  A score is the {unit.meaning}, on validation. {better} is better.")
        if progress.trials:
            self.say(f"  Resuming: {len(progress.ended)} of its trials had ended.")

"""Keeps track of a command's jobs, and concludes each as soon as its runs have finished."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from runner.errors import LedgerError, SpotswarmError
from runner.events import Caller, Failed, JobEnded, Outcome
from runner.job import Job, as_words
from runner.ledger.home import has_ledger
from runner.result import Delivered
from runner.runs import Run
from runner.study import Study
from runner.workflow import pending
from runner.workflow.conclude import conclude_study, write_sweep

_UNFINISHED = SpotswarmError("It did not finish. Repeat the command to carry on.")
log = logging.getLogger(__name__)


@dataclass
class Sweep:
    caller: Caller
    jobs: Sequence[Job] = ()
    studies: Sequence[Study] = ()  # one for each job, once all their bars are read
    earlier: Collection[str] = ()  # the ids of the runs that were finished before this command
    detached: bool = False  # the unfinished jobs go on elsewhere
    costs: dict[str, float | None] = field(default_factory=dict)  # by run id; None if unknown
    outcome: Outcome = field(default_factory=Outcome)
    _ended: dict[int, JobEnded] = field(default_factory=dict)

    def add_costs(self, runs: Sequence[Run], reconciling: bool = True) -> None:
        """Without the ledger, results are delivered all the same, with their cost unknown."""
        if not runs or not has_ledger():
            return
        from runner.renting.rental import costs_of_runs  # the ledger is slow to import

        try:
            self.costs |= costs_of_runs(runs, self.caller, reconciling)
        except LedgerError as error:
            self.costs |= dict.fromkeys(run.id for run in runs)
            if not any(isinstance(earlier, LedgerError) for earlier in self.outcome.errors):
                log.warning(f"What this has cost is unknown. {error}")

    def fail(self, error: SpotswarmError, label: str | None = None) -> None:
        self.outcome.errors.append(error)
        self.caller.on_event(Failed(error, label))

    def fail_job(self, number: int, error: SpotswarmError) -> None:
        self.fail(error, self.jobs[number].label if len(self.jobs) > 1 else None)
        self._end(number, None, error)

    def run_ended(self, run: Run, error: SpotswarmError | None) -> None:
        if error:
            several = sum(len(study.runs) for study in self.studies) > 1
            self.fail(error, run.job.label if several else None)
        for number, study in self._open():
            if error and any(own.id == run.id for own in study.runs):
                self._end(number, None, error)
        self._conclude_finished()

    def close(self) -> Outcome:
        self._conclude_finished()
        outcome = self.outcome
        for number, _ in () if self.detached else self._open():
            self._end(number, None, next(iter(outcome.errors), _UNFINISHED))
        outcome.jobs = [self._ended[number] for number in sorted(self._ended)]
        results = [each.result for each in outcome.jobs if each.result]
        if results and len(self.jobs) > 1 and not self.detached:
            missing = [each.job.label for each in outcome.jobs if not each.result]
            words = [as_words(each.job.particulars) for each in outcome.jobs if each.result]
            outcome.report = write_sweep(results, missing, overrides=words)
        outcome.results += results
        self.caller.on_event(outcome)
        return outcome

    def _open(self) -> list[tuple[int, Study]]:
        return [(n, study) for n, study in enumerate(self.studies) if n not in self._ended]

    def _conclude_finished(self) -> None:
        for number, study in self._open():
            try:
                if all(run.is_finished() for run in study.runs):
                    self._conclude(number, study)
            except SpotswarmError as error:
                self.fail_job(number, error)

    def _conclude(self, number: int, study: Study) -> None:
        fresh = any(run.id not in self.earlier for run in study.runs)
        result, error = conclude_study(study, self.studies, self.costs, fresh)
        if error:
            self.fail(error, study.job.label)
        else:
            pending.forget(study)
        self._end(number, result, None)

    def _end(self, number: int, result: Delivered | None, error: SpotswarmError | None) -> None:
        run_id = self.studies[number].runs[0].id if self.studies else None
        ended = JobEnded(self.jobs[number], number, len(self.jobs), run_id, result, error)
        self._ended[number] = ended
        self.caller.on_event(ended)

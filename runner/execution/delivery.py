"""Brings finished runs home, has them judged together, and draws their reports."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.console.output import Output
from runner.console.results import result_fields, short_path, show_result, sweep_table
from runner.errors import SpotswarmError
from runner.execution.announce import total_cost
from runner.judge.conclusions import conclude, pool
from runner.judge.looks import Look, note_look
from runner.ledger.lookup import rentals_of
from runner.report.pages import run_page, sweep_page
from runner.result import Delivered, fields_of
from runner.run import Run
from runner.store.files import Store, sha256
from runner.store.results import BUNDLE, fetch_result, revise_verdict
from runner.study import Study

HOME = "runs"  # where the results from a bucket are put
REPORT = "report.html"
_UNFINISHED = SpotswarmError("It did not finish. Repeat the command to carry on.")


def deliver(folder: Store, out: Output, cost_usd: float | None) -> Delivered:
    """Verify one finished run, bring it home and print it."""
    result = _collect(folder, cost_usd)
    out.record(result_fields(result))
    show_result(result, out)
    return result


class Summary:
    """Shows each job of a command once, as soon as it has finished, and a sweep in one table."""

    def __init__(self, studies: Sequence[Study], out: Output, earlier: set[str]) -> None:
        self._studies, self._out = studies, out
        self._earlier = earlier  # the runs that were finished before this command
        self._shown: dict[int, Delivered] = {}
        self._costs: dict[str, float | None] = {}
        self._errors: dict[str, SpotswarmError] = {}
        self.detached = False  # the rest goes on elsewhere, so a table would be premature

    def add_costs(self, cost_usd: Mapping[str, float | None]) -> None:
        self._costs.update(cost_usd)

    def failed(self, run: Run, error: SpotswarmError) -> None:
        self._errors[run.id] = error

    def show_finished(self) -> None:
        for index, study in enumerate(self._studies):
            runs = () if index in self._shown else study.runs
            if runs and all(run.is_finished() for run in runs):
                self._shown[index] = result = self._conclude(study)
                self._out.record(result_fields(result))
                if len(self._studies) == 1:
                    show_result(result, self._out)
                else:
                    self._out.note(f"{study.label}: {result['verdict_text']}")

    def close(self) -> None:
        self.show_finished()
        if len(self._studies) == 1 or self.detached:
            return
        results = [self._shown[index] for index in sorted(self._shown)]
        missing = [s for index, s in enumerate(self._studies) if index not in self._shown]
        for study in missing:
            errors = (self._errors[run.id] for run in study.runs if run.id in self._errors)
            self._out.record_failure(study, next(errors, self._out.first_error or _UNFINISHED))
        if not results:
            return
        page = _write_sweep(results, unfinished=[study.label for study in missing])
        self._out.show(sweep_table(results, missing))
        if not self._out.json:
            home = short_path(Path(results[0]["bundle"]).parents[1])
            self._out.write(f"Bundles  {home}/<run>/{BUNDLE}\nReport   {short_path(page)}")

    def _conclude(self, study: Study) -> Delivered:
        results = [_collect(run.folder, self._costs.get(run.id, 0.0)) for run in study.runs]
        first, result = study.runs[0], results[0]
        if revised := conclude(results, study.job.judge, study.looks):
            revise_verdict(first.folder, revised)
            result = _collect(first.folder, total_cost(results))
        if len(results) > 1:
            # The list of runs shows the first one's own verdict, and not the pooled one.
            results[0]["verdict"] = pool(results[:1], first.job.judge.looks or 1).verdict
            result["report"] = str(_write_sweep(results, headline=result["verdict_text"]))
            keys = ("run_id", "seed", "test", "verdict")
            result["evidence"] = [fields_of(each, keys) for each in results]
        if {run.id for run in study.runs} <= self._earlier:
            self._out.note(f"{study.label} had already finished, as run {first.id}.")
            result["resumed"] = True
        return result


def _collect(folder: Store, cost_usd: float | None) -> Delivered:
    home = Store.at(HOME) / folder.name if folder.remote else folder
    if folder.remote and (home / "journal").list():
        home = Store.at(HOME) / "fetched" / folder.name  # beside a local search of the same id
    result = fetch_result(folder, home)
    test = result["test"]
    look = Look(folder.name, result["asked"], test["start"], test["end"], result["synthetic"])
    note_look(folder.parent, look)
    home.write(REPORT, run_page(result, rentals_of(folder.name)).encode())
    bundle, report = (home / BUNDLE).root, (home / REPORT).root
    return {**result, "bundle": bundle, "report": report, "cost_usd": cost_usd, "evidence": []}


def _write_sweep(
    results: Sequence[Delivered], unfinished: Sequence[str] = (), headline: str | None = None
) -> Path:
    ids = " ".join(result["run_id"] for result in results)
    page = Path(results[0]["bundle"]).parents[1] / "sweeps" / f"{sha256(ids.encode())[:11]}.html"
    links = [os.path.relpath(result["report"], page.parent) for result in results]
    text = sweep_page(results, links, unfinished, headline)
    Store.at(page.parent).write(page.name, text.encode())
    return page

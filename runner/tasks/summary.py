"""Brings finished runs home, draws their reports, and prints what came of them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.table import Table

from runner.errors import SpotswarmError
from runner.judge.looks import Look, note_look
from runner.judge.verdict import dollars, on_forecasts, pool
from runner.ledger.timeline import rentals_of
from runner.report.pages import run_page, sweep_page
from runner.run import Run
from runner.store.files import Store, sha256
from runner.store.results import BUNDLE, Result, bring_home, revise_verdict
from runner.study import Study
from runner.tasks.announce import cost_text, total_cost
from runner.tasks.comparison import comparison
from runner.tasks.output import Output

HOME = "runs"  # where the results from a bucket are put
REPORT = "report.html"
_UNFINISHED = SpotswarmError("It did not finish. Repeat the command to carry on.")
_FIELDS = (
    *("run_id", "model", "dataset", "synthetic", "seed", "weights_sha256", "device", "parallel"),
    *("parallel_limit", "resumed", "best_trial", "test", "verdict", "verdict_text"),
    *("forecast_text", "looks", "last_trained_bar", "warnings"),
)
_TRIAL_FIELDS = ("params", "objective", "status", "steps", "resumed_step", "seconds", "error")


def deliver(folder: Store, out: Output, cost_usd: float | None) -> Result:
    """Verify one finished run, bring it home and print it."""
    result = _collect(folder, cost_usd)
    out.record(_record(result))
    _show(result, out)
    return result


class Summary:
    """Shows each job of a command once, as soon as it has finished, and a sweep in one table."""

    def __init__(self, studies: Sequence[Study], out: Output, earlier: set[str]) -> None:
        self._studies, self._out = studies, out
        self._earlier = earlier  # the runs that were finished before this command
        self._shown: dict[int, Result] = {}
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
                self._out.record(_record(result))
                if len(self._studies) == 1:
                    _show(result, self._out)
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
        self._out.show(_table(results, missing))
        if not self._out.json:
            home = _short(Path(results[0]["bundle"]).parents[1])
            self._out.write(f"Bundles  {home}/<run>/{BUNDLE}\nReport   {_short(page)}")

    def _conclude(self, study: Study) -> Result:
        results = [_collect(run.folder, self._costs.get(run.id, 0.0)) for run in study.runs]
        first, judge = study.runs[0], study.job.judge
        result = results[0]
        if len(results) > 1 or (judge.looks and judge.looks != result["looks"]):
            revise_verdict(first.folder, _rejudged(study, results))
            result = _collect(first.folder, total_cost(results))
        if len(results) > 1:
            results[0]["verdict"] = pool(results[:1], first.job.judge.looks or 1).verdict
            result["report"] = str(_write_sweep(results, headline=result["verdict_text"]))
            keys = ("run_id", "seed", "test", "verdict")
            result["evidence"] = [{key: each[key] for key in keys} for each in results]
        if {run.id for run in study.runs} <= self._earlier:
            self._out.note(f"{study.label} had already finished, as run {first.id}.")
            result["resumed"] = True
        return result


def _rejudged(study: Study, results: Sequence[Result]) -> Result:
    verdict, judge, test = pool(results, study.looks), study.job.judge, results[0]["test"]
    over = f" (Folds: {judge.folds}; seeds on each: {judge.seeds}.)" if len(results) > 1 else ""
    return {
        "verdict": verdict.verdict,
        "verdict_text": verdict.sentence + over,
        "forecast_text": on_forecasts(test, study.looks) if "pinball" in test else None,
        "looks": study.looks,
    }


def _collect(folder: Store, cost_usd: float | None) -> Result:
    home = Store.at(HOME) / folder.name if folder.remote else folder
    if folder.remote and (home / "journal").list():
        home = Store.at(HOME) / "fetched" / folder.name  # beside a local search of the same id
    result = bring_home(folder, home)
    test = result["test"]
    look = Look(folder.name, result["asked"], test["start"], test["end"], result["synthetic"])
    note_look(folder.parent, look)
    home.write(REPORT, run_page(result, rentals_of(folder.name)).encode())
    paths = {"bundle": (home / BUNDLE).root, "report": (home / REPORT).root}
    return result | paths | {"cost_usd": cost_usd}


def _write_sweep(
    results: Sequence[Result], unfinished: Sequence[str] = (), headline: str | None = None
) -> Path:
    ids = " ".join(result["run_id"] for result in results)
    page = Path(results[0]["bundle"]).parents[1] / "sweeps" / f"{sha256(ids.encode())[:11]}.html"
    links = [os.path.relpath(result["report"], page.parent) for result in results]
    text = sweep_page(results, links, unfinished, headline)
    Store.at(page.parent).write(page.name, text.encode())
    return page


def _record(result: Result) -> dict[str, Any]:
    trials = [
        {key: trial[key] for key in _TRIAL_FIELDS} | {"epochs": len(trial["epochs"])}
        for trial in result["trials"]
    ]
    keys = ("bundle", "report", "cost_usd", *_FIELDS, "evidence")
    record = {key: result[key] for key in keys if key in result} | {"trials": trials}
    record["engine"] = result.get("engine", "eager")  # the only one before it was recorded
    if result["device"] != "cpu":
        record["gpu_utilisation"] = result.get("gpu_utilisation")
    return record


def _show(result: Result, out: Output) -> None:
    if out.json:
        return
    test = result["test"]
    low, high = test["sharpe_interval"]
    rows = Table.grid(padding=(0, 2))
    rows.add_column(no_wrap=True)
    rows.add_row(
        "Verdict", " ".join(filter(None, (result["verdict_text"], result["forecast_text"])))
    )
    if result["synthetic"]:
        rows.add_row("Bars", "Synthetic. This says nothing about any real market.")
    sharpe = f", Sharpe {test['sharpe']:.1f} ({low:.1f} to {high:.1f})" if test["sides"] else ""
    period = f"{test['start'][:10]} to {test['end'][:10]}"
    rows.add_row("Test", f"{period}: {dollars(test['net_pnl_usd'])}{sharpe}")
    if "pinball" in test:
        ratios = (f"{test['pinball'] / v:.3f} of {k}" for k, v in test["baselines"].items() if v)
        rows.add_row("Pinball", ", ".join(ratios))
    rows.add_row("Trained", f"on bars up to {result['last_trained_bar']}")
    trials = f"trial {result['best_trial']} was best of {len(result['trials'])}"
    busy = result.get("gpu_utilisation")
    device = result["device"] + ("" if busy is None else f" ({busy:.0%} busy)")
    rows.add_row("Search", f"{trials}, on {device}, for {cost_text(result['cost_usd'])}")
    out.show("")
    out.show(rows)
    out.write(f"Report   {_short(result['report'])}\nBundle   {_short(result['bundle'])}")


def _table(results: Sequence[Result], missing: Sequence[Study]) -> Table:
    table = comparison(results, "cost", [cost_text(result["cost_usd"], "?") for result in results])
    for study in missing:
        job = study.job
        table.add_row(study.runs[0].id, job.model.name, job.dataset.name, "unfinished", style="red")
    return table


def _short(path: str | Path) -> str:
    here, full = Path.cwd(), Path(path)
    return str(full.relative_to(here) if full.is_relative_to(here) else full)

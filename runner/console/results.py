"""Finished runs, as text that fits 80 columns and as JSON."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.table import Table

from runner.console.output import Output, Rows, cost_text, grid
from runner.events import Json
from runner.job import Job, as_words
from runner.judge.score_kinds import unit_of
from runner.judge.significance import trading_text
from runner.judge.verdict import dollars, in_brief
from runner.report.importance import pool_text
from runner.result import Backtest, Delivered, FollowUp, Result, Scores, TradeScores, fields_of
from runner.store.promotions import title_of

if TYPE_CHECKING:
    from runner.judge.contest import Contest  # it needs torch

_FIELDS = (
    *("run_id", "model", "dataset", "synthetic", "seed", "weights_sha256", "device", "parallel"),
    *("parallel_limit", "resumed", "best_trial", "test", "verdict", "verdict_text"),
    *("forecast_text", "looks", "last_trained_bar", "warnings"),
    *("clear_loss", "too_good", "stays_flat", "features", "trades", "rule", "trading"),
    *("significance", "ensemble", "pool", "input_effects", *FollowUp.__annotations__),
)
_TRIAL_FIELDS = ("params", "objective", "status", "steps", "resumed_step", "seconds", "error")
_FIGURES = ("net", "Sharpe", "/EWMA", "cost")
_TITLES = ("run", "model", "bars", "verdict", *_FIGURES, "overrides")  # of a sweep's table


def figures(result: Result) -> dict[str, str]:
    """A run's test in a table's cells, by their titles. Empty if it has no test."""
    if (test := result["test"]) is None:
        return {}
    ewma, equity = test.get("baselines", {}).get("ewma"), result["equity"]
    only_held = bool(equity and equity["usd"]["model"] == equity["usd"]["buy_and_hold"])
    return {
        "net": "=" * only_held + dollars(test["net_pnl_usd"]),
        "Sharpe": f"{test['sharpe']:.1f}" if test["sides"] else "",
        "/EWMA": f"{test['pinball'] / ewma:.3f}" if ewma else "",
    }


def result_fields(result: Delivered) -> dict[str, Any]:
    """A result, as output=json gives it."""
    trials = [fields_of(t, _TRIAL_FIELDS) | {"epochs": len(t["epochs"])} for t in result["trials"]]
    keys = ("bundle", "report", "cost_usd", *_FIELDS, *["evidence"] * bool(result["evidence"]))
    record = fields_of(result, keys) | {"trials": trials}
    record["warnings"] = [*result["warnings"], *result.get("remarks", ())]
    record["engine"] = result.get("engine", "eager")  # the only one before it was recorded
    if result["device"] != "cpu":
        record["gpu_utilisation"] = result.get("gpu_utilisation")
    return record


def summary_of(result: Delivered) -> Rows:
    rows = Rows()
    if live := result.get("live"):
        rows.add_row("Live", live["text"])
    rows.add_row("Verdict", _verdict(result))
    if trading := trading_text(result):
        rows.add_row("Trading", trading)
    if result["synthetic"]:
        rows.add_row("Bars", "Synthetic. This says nothing about any real market.")
    if result["test"]:
        _add_test(rows, result["test"], result.get("trades"))
    if features := result.get("features"):
        rows.add_row("Yours", ", ".join(features))
    best = next(each for each in result["trials"] if each["number"] == result["best_trial"])
    if result.get("score", "").startswith("program") and best["objective"] is not None:
        settings = " ".join(f"{name}={value}" for name, value in best["params"].items())
        score = unit_of(result).of(best["objective"])
        rows.add_row("Best", f"score {score}, with {settings or 'no settings'}")
    if pool := pool_text(result):
        rows.add_row("Pool", pool)
    rows.add_row("Trained", f"on bars up to {result['last_trained_bar']}")
    trials = f"trial {result['best_trial']} was best of {len(result['trials'])}"
    if (members := len(result.get("ensemble", ()))) > 1:
        trials += f", and is averaged over {members} seeds"
    busy = result.get("gpu_utilisation")
    device = result["device"] + ("" if busy is None else f" ({busy:.0%} busy)")
    rows.add_row("Search", f"{trials}, on {device}, for {cost_text(result['cost_usd'])}")
    if refit := result.get("refit"):
        rows.add_row("Refit", refit_text(refit))
    if text := result.get("promotion_text"):
        rows.add_row("Promote", text)
    return rows


def show_result(event: Json, out: Output) -> None:
    """Draw the `result` event of a finished run."""
    result = event["record"]
    out.show("")
    out.show(grid(event["summary"]))
    out.write(f"Report   {short_path(result['report'])}\nBundle   {short_path(result['bundle'])}")
    if refit := result.get("refit"):
        out.write(f"Refit    {short_path(refit['bundle'])}")
    if onnx := result.get("onnx"):
        out.write(f"Live     {short_path(onnx)}")


def refit_text(refit: Mapping[str, Any]) -> str:
    check = f"fails its check: {refit['fault']}" if refit["fault"] else "passes its check"
    if not (refit["checked"] or refit["fault"]):
        check = "was not compared with the judged model"
    if refit["agreement"] is not None and "agrees" not in check:
        check += f" ({refit['agreement']:.0%} agreement with the judged model's positions)"
    return f"trained on all bars up to {refit['last_trained_bar']}, and {check}"


def show_backtest(result: Backtest, files: Sequence[str], out: Output) -> None:
    if out.json:
        return
    rows = Rows()
    rows.add_row("Model", f"{result['model']}, {title_of(result['run_id'], result['is_refit'])}")
    rows.add_row("Verdict", _verdict(result))
    if result["looks"] > 1 and not result["in_sample"]:
        tries = f"{result['looks']} runs and backtests have tried this period"
        rows.add_row("Looks", f"{tries}, so the verdict is stricter")
    if result["synthetic"]:
        rows.add_row("Bars", "Synthetic. This says nothing about any real market.")
    _add_test(rows, result["test"], result["trades"], "Learnt" if result["in_sample"] else "Test")
    for part in (part for part in result["parts"] if part["start"] != result["test"]["start"]):
        made = f"{part['start'][:10]} to {part['end'][:10]}: {dollars(part['net_pnl_usd'])}"
        if part["learnt"]:
            rows.add_row("Learnt", f"{made}, on bars that it was trained or tuned on")
        else:
            rows.add_row("Earlier", f"{made}, on bars from before its training")
    out.show("")
    out.show(grid(rows))
    out.write("Wrote    " + "\n         ".join(map(short_path, files)))


def _verdict(result: Result | Backtest) -> str:
    return f"{result['verdict_text']} {result['forecast_text'] or ''}".strip()


def _add_test(rows: Rows, test: Scores, trades: TradeScores | None, title: str = "Test") -> None:
    low, high = test["sharpe_interval"]
    sharpe = f", Sharpe {test['sharpe']:.1f} ({low:.1f} to {high:.1f})" if test["sides"] else ""
    period = f"{test['start'][:10]} to {test['end'][:10]}"
    rows.add_row(title, f"{period}: {dollars(test['net_pnl_usd'])}{sharpe}")
    if trades and trades["trades"]:
        money = f"{dollars(trades['gross_usd'])} gross, {dollars(trades['costs_usd'])} of costs"
        count = f"{trades['trades']:,}, of which {trades['hit_rate']:.0%} won"
        rows.add_row("Trades", f"{count}; {money}")
    if "pinball" in test:
        baselines = sorted(test["baselines"].items())
        ratios = (f"{test['pinball'] / loss:.3f} of {name}" for name, loss in baselines if loss)
        rows.add_row("Pinball", ", ".join(ratios))


def sweep_row(job: Job, run_id: str | None, result: Delivered | None) -> list[str]:
    """A job's cells under `_TITLES`."""
    cells = [job.dataset.name, "unfinished", *[""] * 4]
    if result:
        cells = [result["dataset"] + "*" * result["synthetic"], in_brief(result)]
        cells += [*(figures(result).values() or [""] * 3), cost_text(result["cost_usd"], "?")]
    return [run_id or "", job.model.name, *cells, " ".join(as_words(job.particulars))]


def show_sweep(events: Sequence[Json], report: str, out: Output) -> None:
    """The `result` events of several jobs in one table, each with its cost if it finished."""
    results = [each["record"] for each in events if "summary" in each]
    rows = [dict(zip(_TITLES, each["row"], strict=True)) for each in events]
    # Losses on other targets, horizons or bar lengths cannot be compared.
    forecasts = {
        str(e.get("forecast")) for e, row in zip(events, rows, strict=True) if row["/EWMA"]
    }
    shown = {"/EWMA": len(forecasts) < 2, "overrides": any(row["overrides"] for row in rows)}
    titles = [title for title in _TITLES if shown.get(title, True)]
    notes = ["* synthetic bars"] * any(row["bars"].endswith("*") for row in rows)
    notes += ["= the same as buy and hold"] * any(row["net"].startswith("=") for row in rows)
    table = Table(box=None, pad_edge=False, caption="; ".join(notes), caption_justify="left")
    for title in titles:
        table.add_column(title, justify="right" if title in _FIGURES else "left", no_wrap=True)
    for each, row in zip(events, rows, strict=True):
        table.add_row(*(row[title] for title in titles), style=None if "summary" in each else "red")
    for live in filter(None, (result.get("live") for result in results)):
        out.show(live["text"])
    out.show_whole(table)
    for result in results:
        if refit := result.get("refit"):
            out.show(f"The refit of run {result['run_id']} {refit_text(refit)}.")
        if text := result.get("promotion_text"):
            out.show(text)
    home = short_path(Path(results[0]["bundle"]).parents[1])
    out.write(f"Bundles  {home}/<run>/bundle\nReport   {short_path(report)}")


def short_path(path: str | Path) -> str:
    here, full = Path.cwd(), Path(path)
    return str(full.relative_to(here) if full.is_relative_to(here) else path)


def show_contest(contest: "Contest", out: Output) -> None:
    rival = "current" if contest.showings else "staying flat"
    if contest.by_parent:
        out.show("A refit has learnt from all its bars, so its judged parent stands in for it.")
    period = f"{contest.start[:10]} to {contest.end[:10]}"
    unseen = "neither saw" if contest.showings else "it never saw"
    out.show(f"On {contest.bars:,} bars that {unseen}, {period}:")
    for who, showing in (("challenger", contest.challenger), (rival, contest.current)):
        loss = "" if showing.pinball is None else f", pinball loss {showing.pinball:.5g}"
        out.show(f"  {who:<12} {dollars(showing.net_pnl_usd)} after costs{loss}")

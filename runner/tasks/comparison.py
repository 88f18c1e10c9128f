"""Runs side by side, in a table that fits 80 columns."""

from collections.abc import Sequence

from rich.table import Table

from runner.judge.verdict import dollars
from runner.store.results import Result


def comparison(results: Sequence[Result], last_title: str, last_column: Sequence[str]) -> Table:
    notes = ["* synthetic bars"] * any(result["synthetic"] for result in results)
    notes += ["= the same as buy and hold"] * any(map(_only_held, results))
    caption = "; ".join(notes) or None
    table = Table(box=None, pad_edge=False, caption=caption, caption_justify="left")
    for title in ("run", "model", "bars", "verdict"):
        table.add_column(title, no_wrap=True)
    for title in ("net", "Sharpe", "÷EWMA", last_title):
        table.add_column(title, justify="right", no_wrap=True)
    for result, last in zip(results, last_column, strict=True):
        test = result["test"]
        ewma = test.get("baselines", {}).get("ewma")
        table.add_row(
            result["run_id"],
            result["model"],
            result["dataset"] + "*" * result["synthetic"],
            result["verdict"],
            "=" * _only_held(result) + dollars(test["net_pnl_usd"]),
            f"{test['sharpe']:.1f}" if test["sides"] else "",
            f"{test['pinball'] / ewma:.3f}" if ewma else "",
            last,
        )
    return table


def _only_held(result: Result) -> bool:
    curves = result["equity"]["usd"]
    return bool(curves["model"] == curves["buy_and_hold"])

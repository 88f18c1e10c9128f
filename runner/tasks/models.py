"""task=models: the store's finished runs side by side, and what is promoted."""

from collections.abc import Container, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from rich.table import Table

from runner.console.output import Output
from runner.console.results import comparison, short_path
from runner.job import Job
from runner.result import fields_of
from runner.search.spec import RUN_ID
from runner.store.bundle import last_bar_of
from runner.store.files import Store
from runner.store.promotions import Change, Promotions, names, rolled_back
from runner.store.refits import refits_of
from runner.store.results import BUNDLE, finished
from runner.workflow.going_live import age_of

_FIELDS = ("run_id", "model", "dataset", "synthetic", "finished_at", "last_trained_bar")
_SCORES = ("test", "verdict", "weights_sha256")


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job, guard in out.each(jobs):
        with guard:
            _list(Store.at(job.store), out)


def _list(store: Store, out: Output) -> None:
    found = {name: finished(store / name) for name in store.list() if RUN_ID.fullmatch(name)}
    results = sorted(filter(None, found.values()), key=lambda result: result["finished_at"])
    unfinished = [name for name, result in found.items() if result is None]
    histories = {name: Promotions(store, name).history() for name in names(store)}
    keys = (*_FIELDS, *_SCORES)
    runs = [fields_of(r, keys) | {"bundle": (store / r["run_id"] / BUNDLE).root} for r in results]
    promoted = {name: [_fields(change) for change in past] for name, past in histories.items()}
    refits = [refit for result in results for refit in refits_of(store / result["run_id"])]
    live = {
        name: Promotions(store, name).bundle(past[-1]) for name, past in histories.items() if past
    }
    last_bars = {
        name: stamp for name, bundle in live.items() if (stamp := last_bar_of(bundle.read))
    }
    listed = {"runs": runs, "refits": refits, "unfinished": unfinished, "promoted": promoted}
    out.record(listed | {"last_bars": last_bars})
    if results:
        ends = [result["test"]["end"][:10] if result["test"] else "" for result in results]
        out.show(comparison(results, "tested to", ends))
    else:
        out.show(f"{store.root} holds no finished run.")
    if refits:
        out.show("")
        out.show_whole(_refits(refits))
    if unfinished:
        out.show(f"Running, unfinished or damaged: {', '.join(unfinished)}")
    if any(histories.values()):
        out.show("")
        out.show(_history(histories, rolled_back(store)))
    for name in last_bars:
        out.show(f"{name}'s {age_of(live[name].read)}.")


def _refits(refits: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in ("refit of run", "trained to", "check", "agreement", "bundle"):
        table.add_column(title)
    for refit in refits:
        check = "failed" if refit["fault"] else "passed" if refit["checked"] else ""
        share = "" if refit["agreement"] is None else f"{refit['agreement']:.0%}"
        day = refit["last_trained_bar"][:10]
        table.add_row(refit["run_id"], day, check, share, short_path(refit["bundle"]))
    return table


def _fields(change: Change) -> dict[str, Any]:
    return {key: asdict(change)[key] for key in ("action", "run_id", "at", "by", "details")}


def _history(histories: dict[str, list[Change]], barred: Container[str]) -> Table:
    table = Table("name", "run", "since (UTC)", "by", "", box=None, pad_edge=False)
    for name, past in histories.items():
        for change in reversed(past):
            when = datetime.fromtimestamp(change.at, UTC).strftime("%Y-%m-%d %H:%M")
            marks = [mark for mark in ("refit", "forced") if change.details.get(mark)]
            action = ", ".join([change.action, *marks, *["undone"] * (change.run_id in barred)])
            current = change is past[-1]
            cells = (name if current else "  earlier", change.run_id, when, change.by, action)
            table.add_row(*cells, style=None if current else "dim")
    return table

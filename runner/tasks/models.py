"""task=models: the store's finished runs side by side, and what is promoted."""

from collections.abc import Container, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from rich.table import Table

from runner.console.output import Output
from runner.console.results import figures, short_path
from runner.console.stream import printable
from runner.job import Job
from runner.judge.score_kinds import unit_of
from runner.store.files import Store
from runner.store.promotions import Change, rolled_back
from runner.store.results import BUNDLE
from runner.workflow.choose import describing_keys, differing_key
from runner.workflow.going_live import age_of
from runner.workflow.models import Models, Row, best_score, list_models, standing


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job, guard in out.each(jobs):
        with guard:
            _list(job, out)


def _list(job: Job, out: Output) -> None:
    store, keys = Store.at(job.store), describing_keys(job)
    models = list_models(store)
    if keys:
        models = _only(models, job, keys)
    out.record(models.fields())
    groups = sorted({row.group for row in models.runs})  # by market, and then by period
    for group in groups:
        out.show("\n" * (group != groups[0]) + group)
        out.show(_runs([row for row in models.runs if row.group == group]))
    if not groups:
        out.show(f"{store.root} holds no finished run{' with these settings' * bool(keys)}.")
    if models.refits:
        out.show("")
        out.show_whole(_refits(models.refits))
    if models.unfinished:
        out.show(f"Running, unfinished or damaged: {', '.join(models.unfinished)}")
    if models.downloaded:
        out.show(f"Downloaded, with their figures on the server: {', '.join(models.downloaded)}")
    if models.live:
        out.show("")
        out.show(_history(models.promoted, rolled_back(store)))
    for name in models.last_bars:
        out.show(f"{name}'s {age_of(models.live[name].read)}.")
    for name, why in models.flagged.items():
        out.show(f"Warning: {name} is live, but would be refused today: {why}.")


def _only(models: Models, job: Job, keys: list[str]) -> Models:
    """The runs, refits and names whose bundles agree with the job in these keys."""
    store, ids = Store.at(job.store), [row.result["run_id"] for row in models.runs]
    ids = [run_id for run_id in ids if not differing_key(job, store / run_id / BUNDLE, keys)]
    others = {name for name, bundle in models.live.items() if differing_key(job, bundle, keys)}
    by_name: dict[str, Any] = {
        field: {name: value for name, value in getattr(models, field).items() if name not in others}
        for field in ("promoted", "live", "last_bars", "flagged")
    }
    runs = [row for row in models.runs if row.result["run_id"] in ids]
    refits = [refit for refit in models.refits if refit["run_id"] in ids]
    return replace(models, runs=runs, refits=refits, **by_name)


def _runs(rows: Sequence[Row]) -> Table:
    """Runs that can be compared. A column that none of them fills is left out."""
    cells = [
        {"run": row.result["run_id"], "model": row.result["model"], "verdict": standing(row.result)}
        | (figures(row.result) or _score(row))
        | {"differs in": " ".join(_word(*item) for item in row.differences.items())}
        for row in rows
    ]
    titles = [title for title in cells[0] if any(each[title] for each in cells)]
    held = any(each.get("net", "").startswith("=") for each in cells)
    caption = "= the same as buy and hold" * held
    table = Table(box=None, pad_edge=False, caption=caption, caption_justify="left")
    for title in titles:
        if title in ("run", "model", "verdict", "differs in"):
            table.add_column(title, no_wrap=title != "differs in", overflow="fold")
        else:
            table.add_column(title, no_wrap=True, justify="right")
    for each in cells:
        table.add_row(*(printable(each[title]) for title in titles))
    return table


def _score(row: Row) -> dict[str, str]:
    score, unit = best_score(row.result), unit_of(row.result)
    return {"score": "" if score is None else unit.text(score)}


def _word(key: str, value: str) -> str:
    """A setting under the last part of its key, unless that alone would mislead."""
    short = {"search.name": "search", "dataset.hours": "session"}.get(key, key.rpartition(".")[2])
    return f"{short}={value or 'null'}"


def _refits(refits: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for title in ("refit of run", "trained to", "check", "agreement", "bundle"):
        table.add_column(title)
    for refit in refits:
        check = "failed" if refit["fault"] else "passed" if refit["checked"] else ""
        share = "" if refit["agreement"] is None else f"{refit['agreement']:.0%}"
        day = refit["last_trained_bar"][:10]
        table.add_row(*printable([refit["run_id"], day, check, share, short_path(refit["bundle"])]))
    return table


def _history(histories: dict[str, list[Change]], barred: Container[str]) -> Table:
    table = Table("name", "run", "since (UTC)", "by", "", box=None, pad_edge=False)
    for name, past in histories.items():
        for change in reversed(past):
            when = datetime.fromtimestamp(change.at, UTC).strftime("%Y-%m-%d %H:%M")
            marks = [mark for mark in ("refit", "forced") if change.details.get(mark)]
            action = ", ".join([change.action, *marks, *["undone"] * (change.run_id in barred)])
            current = change is past[-1]
            cells = (name if current else "  earlier", change.run_id, when, change.by, action)
            table.add_row(*printable(cells), style=None if current else "dim")
    return table

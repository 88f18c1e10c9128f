"""The live table of a search. A notebook gets a bar, and a log one line for each trial."""

import sys
import time
from html import escape
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table

from runner.console.output import Output, duration
from runner.judge.score_kinds import UNITS
from runner.kinds import kind_of
from runner.runs import Run
from runner.search.journal import Trial, ranked
from runner.search.monitor import Progress
from runner.space import Value

_ROWS = 10
_REDRAW_SECONDS = 0.5


def _setting(value: Value) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


class ProgressTable:
    def __init__(self, run: Run, out: Output, usd_per_hour: float, since: float) -> None:
        self._run, self._out = run, out
        self._usd_per_hour, self._since = usd_per_hour, since
        self._live = Live(console=out.progress, auto_refresh=False, redirect_stdout=False)
        self._told: set[int] | None = None
        self._members = False
        self._drawn = 0.0
        self._unit = UNITS[kind_of(run.job.model).score_kind(run.job)]
        self._cell: Any = None  # IPython's handle of the bar

    def close(self) -> None:
        self._live.stop()

    def update(self, progress: Progress) -> None:
        ended = {trial.number for trial in progress.ended}
        if self._told is None or progress.members != self._members:
            self._members, self._told = progress.members, ended
            self._introduce(progress)
        news = [trial for trial in progress.ended if trial.number not in self._told]
        self._told = ended
        if not (self._out.notebook or self._out.progress.is_terminal):
            for trial in news:
                self._out.note(f"  {self._line(trial)}; {self._standing(progress)}")
        elif news or time.monotonic() - self._drawn > _REDRAW_SECONDS:
            self._drawn = time.monotonic()
            if self._out.notebook:
                self._draw_bar(progress)
            else:
                self._live.start()
                self._live.update(self._table(progress), refresh=True)
        for trial in news:
            if trial.error:
                self._out.note(f"  trial {trial.number}: {trial.error}", "yellow")

    def _draw_bar(self, progress: Progress) -> None:
        """Draw or update a notebook's progress bar, as plain HTML that needs no widgets."""
        begun = sum(epoch for epoch, _ in progress.running.values()) / self._run.job.train.epochs
        share, text = (len(progress.ended) + begun) / progress.wanted, self._standing(progress)
        html = f'<progress value="{min(share, 1):.3f}"></progress> {escape(text)}'
        forms = {"text/html": html, "text/plain": text}
        if self._cell is None:
            self._cell = sys.modules["IPython.display"].display(forms, raw=True, display_id=True)
        else:
            self._cell.update(forms, raw=True)

    def _introduce(self, progress: Progress) -> None:
        packing = progress.packing
        if progress.members:
            self._live.stop()
            self._out.note(f"  The ensemble: {progress.wanted} more of the best trial, by seed.")
            return
        if progress.wanted > 1:
            self._out.note(
                f"  {progress.wanted} trials on {progress.device}, {packing.parallel} at a time "
                f"(limited by {packing.limit})."
            )
        else:
            self._out.note(f"  Training once, on {progress.device}.")
        measure, better = self._unit.meaning, self._unit.better.capitalize()
        self._out.note(f"  A score is the {measure}, on validation. {better} is better.")
        if progress.trials:
            self._out.note(f"  Resuming: {len(progress.ended)} of its trials had ended.")

    def _standing(self, progress: Progress) -> str:
        parts = [f"{len(progress.ended)}/{progress.wanted}"]
        if best := ranked(progress.trials):
            parts.append(f"best {self._score(best[0].objective)}")
        if left := progress.seconds_left(self._run.job.train.epochs):
            parts.append(f"{duration(left)} left")
        spent = self._usd_per_hour * (time.monotonic() - self._since) / 3600
        return ", ".join([*parts, f"${spent:.2f}"])

    def _table(self, progress: Progress) -> RenderableType:
        job = self._run.job
        table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
        for title in ("trial", "status", "epoch", "score"):
            table.add_column(title, justify="left" if title == "status" else "right", no_wrap=True)
        table.add_column("settings", no_wrap=True, max_width=max(10, self._out.progress.width - 41))
        best = ranked(progress.trials)[:1]
        running = [trial for trial in progress.trials if trial.number in progress.running]
        recent = sorted(progress.ended, key=lambda trial: -trial.number)
        shown = {trial.number: trial for trial in (best + running + recent)}
        for number in sorted(list(shown)[:_ROWS]):
            trial = shown[number]
            epoch, score = progress.running.get(number, (len(trial.epochs), trial.objective))
            table.add_row(
                str(number),
                "best" if trial in best else trial.status if trial.ended else "running",
                f"{epoch}/{job.train.epochs}",
                self._score(score),
                " ".join(f"{name}={_setting(trial.params[name])}" for name in job.model.space),
                style="green" if trial in best else None,
            )
        return Group(table, f"  {self._standing(progress)}")

    def _line(self, trial: Trial) -> str:
        said = f"{'seed' if self._members else 'trial'} {trial.number} {trial.status}"
        if trial.objective is None:
            return said
        resumed = f" from step {trial.resumed_step}" if trial.resumed_step else ""
        return f"{said}{resumed}: {self._score(trial.objective)}"

    def _score(self, objective: float | None) -> str:
        return "" if objective is None else self._unit.of(objective)

"""The live table of a search. A notebook gets a bar, and a log one line for each trial."""

import sys
import time
from html import escape
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table

from runner.console.output import Output, duration
from runner.events import Json
from runner.judge.score_kinds import UNITS
from runner.space import Value
from runner.wording import marked

_ROWS = 10
_REDRAW_SECONDS = 0.5


def trial_line(event: Json) -> str:
    happened = event.get("status") or f"epoch {event['epoch']}"
    said = f"{'seed' if event['member'] else 'trial'} {event['trial']} {happened}"
    if event["objective"] is None:
        return said
    resumed = f" from step {step}" if (step := event.get("resumed_step")) else ""
    return f"{said}{resumed}: {_score(event, 'objective')}"


def _score(event: Json, key: str) -> str:
    return "" if event.get(key) is None else UNITS[event["score"]].of(event[key])


def _setting(value: Value) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


class ProgressTable:
    def __init__(self, first: Json, out: Output) -> None:
        self.search = (first["run_id"], first["member"])
        self._out, self._last, self._usd = out, first, 0.0
        self._trials: dict[int, Json] = {}  # the latest event of each
        self._drawn = 0.0
        self._cell: Any = None  # IPython's handle of the bar
        self._live = Live(
            console=out.progress,
            get_renderable=self._table,
            refresh_per_second=1 / _REDRAW_SECONDS,
            redirect_stdout=False,
        )

    def close(self) -> None:
        self._live.stop()

    def update(self, event: Json, usd: float) -> None:
        self._last, self._usd = event, usd
        self._trials[event["trial"]] = event
        has_ended = event["event"] == "trial_ended"
        is_news = has_ended and not event["earlier"]
        if self._out.notebook:
            if has_ended or time.monotonic() - self._drawn > _REDRAW_SECONDS:
                self._draw_bar()
        elif self._out.progress.is_terminal:
            self._live.start()
        elif is_news:
            self._out.print_note(f"  {trial_line(event)}; {self._standing()}")
        if is_news and event["error"]:
            self._out.print_note(marked(event["error"], event["trial"]), "yellow")
        if is_news and event["trials_ended"] >= event["trials"]:
            self.close()

    def _draw_bar(self) -> None:
        """Draw or update a notebook's progress bar, as plain HTML that needs no widgets."""
        last, self._drawn = self._last, time.monotonic()
        begun = sum(e["epoch"] for e in self._trials.values() if e["event"] == "epoch")
        share = (last["trials_ended"] + begun / last["epochs"]) / last["trials"]
        text = self._standing()
        html = f'<progress value="{min(share, 1):.3f}"></progress> {escape(text)}'
        forms = {"text/html": html, "text/plain": text}
        if self._cell is None:
            self._cell = sys.modules["IPython.display"].display(forms, raw=True, display_id=True)
        else:
            self._cell.update(forms, raw=True)

    def _standing(self) -> str:
        last = self._last
        parts = [f"{last['trials_ended']}/{last['trials']}"]
        if best := _score(last, "best"):
            parts.append(f"best {best}")
        if last["seconds_left"]:
            parts.append(f"{duration(last['seconds_left'])} left")
        return ", ".join([*parts, f"${self._usd:.2f}"])

    def _table(self) -> RenderableType:
        table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
        for title in ("trial", "status", "epoch", "score"):
            table.add_column(title, justify="left" if title == "status" else "right", no_wrap=True)
        table.add_column("settings", no_wrap=True, max_width=max(10, self._out.progress.width - 41))
        trials, best = self._trials.copy(), self._last["best_trial"]  # another thread draws
        wanted = sorted(trials, key=lambda n: (n != best, "status" in trials[n], -n))
        for number in sorted(wanted[:_ROWS]):
            event = trials[number]
            table.add_row(
                str(number),
                "best" if number == best else event.get("status", "running"),
                f"{event.get('epoch', 0)}/{event['epochs']}",
                _score(event, "objective"),
                " ".join(f"{name}={_setting(value)}" for name, value in event["params"].items()),
                style="green" if number == best else None,
            )
        return Group(table, f"  {self._standing()}")

"""Results go to stdout, and everything else to stderr. Text is never read as markup."""

import json as jsonlib
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from functools import partial
from textwrap import TextWrapper
from typing import Any, Literal

from rich.console import Console, RenderableType
from rich.table import Table

from runner.console.stream import Stream, printable
from runner.credentials import redact
from runner.errors import SpotswarmError, UnsuitedError
from runner.events import Json
from runner.job import Job, as_words

INTERRUPTED = 130  # what a shell reports for Ctrl-C
_WIDEST = 10_000


class Output:
    """Prints a command's results and messages, and remembers how it ends.

    While it has a `stream`, each record and message becomes an event, which a `View` then prints.
    """

    def __init__(self, mode: Literal["text", "json", "events", "silent"] = "text") -> None:
        self.mode = mode
        self.stream: Stream | None = None
        self.before_asking: Sequence[Callable[[], None]] = ()  # they wait for the plan to be drawn
        self.stop = threading.Event()
        self.ending: Json = {}  # what `ended` is to say, beyond what the errors do
        self.ended_with: int | None = None  # the exit code of the `ended` that was drawn
        self._seq = 0  # of the last event that was printed
        self.errors: list[tuple[str, SpotswarmError]] = []  # each with the text that was shown
        self._stdout = sys.stdout
        self._job: Job | None = None  # the job whose guard from `each` is open
        ipython = sys.modules.get("IPython")
        self.notebook = hasattr(ipython and ipython.get_ipython(), "kernel")
        plain = partial(Console, markup=False, highlight=False, emoji=False, force_jupyter=False)
        self.results = plain(file=self._stdout)
        # A notebook draws stderr in red, and cannot redraw a line.
        self.progress = (
            plain(file=self._stdout, force_terminal=False) if self.notebook else plain(stderr=True)
        )

    @property
    def json(self) -> bool:
        """Whether results are records, and not text."""
        return self.mode != "text"

    @property
    def exit_code(self) -> int:
        first = self.errors[0][1].exit_code if self.errors else self.ended_with or 0
        return int(self.ending.get("exit_code", first))

    def how_it_ended(self) -> Json:
        """The fields of `ended`."""
        code, error = self.exit_code, str(self.errors[0][1]) if self.errors else None
        usual = {"state": "failed" if code else "done", "error": error, "report": None}
        return {"exit_code": code, **usual, **self.ending}

    def close(self) -> None:
        """End the events of a command that was refused or interrupted outside a stream."""
        if self.mode == "events" and self.ended_with is None:
            head = {"event": "ended", "seq": self._seq or 1, "at": round(time.time(), 3)}
            self.print_event(head | {"job": None} | printable(self.how_it_ended()))

    def record(self, fields: Mapping[str, Any], job: Job | None = None) -> None:
        """A job's result, unless output=text. `job` defaults to the one whose guard is open."""
        fields = with_overrides(fields, job or self._job)
        if self.stream:
            run = {"run_id": fields["run_id"]} if "run_id" in fields else {}
            self.stream.emit("result", **run, record=fields)
        else:
            self.print_record(fields)

    def print_record(self, fields: Mapping[str, Any]) -> None:
        if self.mode == "json":
            self._line(jsonlib.dumps(printable(fields), allow_nan=False))

    def print_event(self, event: Json) -> None:
        self._line(jsonlib.dumps(event))
        self._seq = event["seq"]

    def show(self, result: RenderableType) -> None:
        """Print a result, if output=text."""
        if not self.json:
            self.results.print(printable(result) if isinstance(result, str) else result)

    def show_whole(self, table: RenderableType) -> None:
        """`show`, for a table that must not be cut to the terminal's width."""
        width, self.results.width = self.results.width, _WIDEST
        self.show(table)
        self.results.width = width

    def write(self, text: str) -> None:
        """`show`, for text that must not be wrapped, such as a path to copy."""
        if not self.json:
            self._line(redact(text))

    def note(self, text: RenderableType, style: str | None = None) -> None:
        if self.stream and isinstance(text, str):
            styled = {"style": style} if style else {}
            self.stream.emit("log", text=text, source="spotswarm", **styled)
        else:
            self.print_note(text, style)

    def print_note(self, text: RenderableType, style: str | None = None) -> None:
        if isinstance(text, str):
            text = redact(text)
            text = _wrapped(text, self.progress) if self.progress.is_terminal else text
        self.progress.print(text, style=style, soft_wrap=isinstance(text, str))

    def confirm(self, question: str) -> bool | None:
        """Ask for a yes. None if there is no terminal to ask on."""
        if not sys.stdin.isatty():
            return None
        for wait in self.before_asking:
            wait()
        self.progress.print(f"{question} [y/N] ", end="")
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def warn(self, text: str) -> None:
        if self.stream:
            self.stream.emit("warning", text=text)
        else:
            self.print_note(f"Warning: {text}", "yellow")

    def fail(self, error: SpotswarmError, label: str | None = None) -> None:
        """Report a failure now. The first one decides the exit code."""
        text = f"Error{f' in {label}' if label else ''}: {error}"
        self.errors.append((text, error))
        if self.stream:
            self.stream.emit("warning", text=text, error=str(error), exit_code=error.exit_code)
        else:
            self.print_note(text, "red")

    def interrupt(self, state: str = "interrupted", text: str = "", **more: str) -> None:
        """Report, once, that the command was stopped. If it only watched a job, that goes on."""
        if self.ending.get("exit_code") != INTERRUPTED:
            text = text or f"{state.capitalize()}. The same command carries on from here."
            self.ending = {"exit_code": INTERRUPTED, "state": state, "error": text, **more}
            self.note(text)
            if not self.stream:
                self.print_record(self.ending)

    def each(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, AbstractContextManager[None]]]:
        """Pair each job with a guard, which reports that job's failure and lets the rest run."""

        @contextmanager
        def guard(job: Job) -> Iterator[None]:
            self._job = job
            try:
                yield
            except SpotswarmError as error:
                if isinstance(error, UnsuitedError) and len(jobs) > 1:
                    self.note(f"{job.label} is passed over. {error}")
                    return
                self.fail(error, job.label if len(jobs) > 1 else None)
                if len(jobs) > 1:
                    self.record(failure_fields(job, error))
            finally:
                self._job = None

        return ((job, guard(job)) for job in jobs)

    @contextmanager
    def capturing(self) -> Iterator[None]:
        """Show what the layers below log. What a library prints, as Ray does, goes to stderr."""
        note, warn = self.note, self.warn

        class Shown(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                (warn if record.levelno >= logging.WARNING else note)(record.getMessage())

        logger, handler = logging.getLogger("runner"), Shown()
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False  # to a handler that a library set up, which hides no secret
        try:
            with redirect_stdout(sys.stderr):
                yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(logging.NOTSET)
            logger.propagate = True

    def _line(self, text: str) -> None:
        self._stdout.write(text + "\n")
        self._stdout.flush()


class Rows(list[Sequence[str]]):
    """A table's cells as plain text, which an event can carry."""

    def add_row(self, *cells: str) -> None:
        self.append(cells)


def grid(rows: Sequence[Sequence[str]]) -> Table:
    """Titles, each with its text beside it."""
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    for row in rows:
        table.add_row(*row)
    return table


def with_overrides(fields: Mapping[str, Any], job: Job | None) -> Json:
    """In a sweep, add the overrides that distinguish a job to its record."""
    varied = job and job.origin.varied
    return {**fields, "overrides": tuple(as_words(varied))} if varied else {**fields}


def failure_fields(job: Job, error: SpotswarmError) -> Json:
    fields = {"job": job.label, "error": str(error), "exit_code": error.exit_code}
    return with_overrides(fields, job)


def _wrapped(text: str, console: Console) -> str:
    """Wrap only between words, and never a command to copy. Rich would also break paths."""
    wrapper = TextWrapper(console.width, break_long_words=False, break_on_hyphens=False)
    lines = text.split("\n")
    return "\n".join(line if "spotswarm " in line else wrapper.fill(line) for line in lines)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def cost_text(usd: float | None, unknown: str = "an unknown cost") -> str:
    return unknown if usd is None else f"${usd:.2f}"

"""Results go to stdout, and everything else to stderr. Text is never read as markup."""

import json as jsonlib
import logging
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from functools import partial
from textwrap import TextWrapper
from typing import Any

from rich.console import Console, RenderableType

from runner.credentials import redact
from runner.errors import SpotswarmError, UnsuitedError
from runner.job import Job, as_words

_WIDEST = 10_000


class Output:
    """Prints a command's results and messages, and remembers its errors for the exit code."""

    def __init__(self, json: bool = False) -> None:
        self.json = json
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
    def exit_code(self) -> int:
        return self.errors[0][1].exit_code if self.errors else 0

    def record(self, fields: Mapping[str, Any], job: Job | None = None) -> None:
        """Print a job's result, if output=json. `job` defaults to the one whose guard is open."""
        if self.json:
            fields = with_overrides(fields, job or self._job)
            self._line(jsonlib.dumps(_printable(fields), allow_nan=False))

    def show(self, result: RenderableType) -> None:
        """Print a result, if output=text."""
        if not self.json:
            self.results.print(redact(result) if isinstance(result, str) else result)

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
        if isinstance(text, str):
            text = redact(text)
            text = _wrapped(text, self.progress) if self.progress.is_terminal else text
        self.progress.print(text, style=style, soft_wrap=isinstance(text, str))

    def confirm(self, question: str) -> bool | None:
        """Ask for a yes. None if there is no terminal to ask on."""
        if not sys.stdin.isatty():
            return None
        self.progress.print(f"{question} [y/N] ", end="")
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    def warn(self, text: str) -> None:
        self.note(f"Warning: {text}", "yellow")

    def fail(self, error: SpotswarmError, label: str | None = None) -> None:
        """Report a failure now. The first one decides the exit code."""
        text = f"Error{f' in {label}' if label else ''}: {error}"
        self.errors.append((text, error))
        self.note(text, "red")

    def record_failure(self, job: Job, error: SpotswarmError) -> None:
        self.record({"job": job.label, "error": str(error), "exit_code": error.exit_code}, job)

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
                    self.record_failure(job, error)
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


def with_overrides(fields: Mapping[str, Any], job: Job | None) -> Mapping[str, Any]:
    """In a sweep, add the overrides that distinguish a job to its record."""
    varied = job and job.origin.varied
    return {**fields, "overrides": tuple(as_words(varied))} if varied else fields


def _wrapped(text: str, console: Console) -> str:
    """Wrap only between words, and never a command to copy. Rich would also break paths."""
    wrapper = TextWrapper(console.width, break_long_words=False, break_on_hyphens=False)
    lines = text.split("\n")
    return "\n".join(line if "spotswarm " in line else wrapper.fill(line) for line in lines)


def _printable(value: Any) -> Any:
    """JSON has no NaN or infinity; they become null. Secrets are hidden."""
    if isinstance(value, Mapping):
        return {key: _printable(item) for key, item in value.items()}
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def cost_text(usd: float | None, unknown: str = "an unknown cost") -> str:
    return unknown if usd is None else f"${usd:.2f}"

"""The commands, called from Python. Each argument is what one would type."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from runner.cli import checked_jobs
from runner.config.composer import Composer
from runner.console.output import Output, with_overrides
from runner.console.recording import recorded
from runner.console.reporter import run_and_tell
from runner.console.results import result_fields
from runner.errors import InputError
from runner.events import Listener
from runner.ingest.frames import Frame, Source, as_path
from runner.job import Job
from runner.result import Delivered, Scores
from runner.signals import stop_at_once
from runner.space import Point
from runner.store.files import Store
from runner.workflow.export import Export, write_export
from runner.workflow.stored import open_model

if TYPE_CHECKING:
    from runner.predict.predictor import Predictor

Folder = str | os.PathLike[str]
_ENCLOSED = r"""'[^']*'|"[^"]*"|\[[^]]*]|{[^}]*}|\([^)]*\)"""
# All up to a space that stands before key=, and outside quotes and brackets.
_SETTING = re.compile(rf"(?:{_ENCLOSED}|\S|\s(?!\s*[+~]*[\w.]+=))+")


@dataclass(frozen=True)
class TrialResult:
    params: Point
    objective: float | None  # on validation; lower is better
    status: str
    epochs: int
    seconds: float
    error: str | None


@dataclass(frozen=True)
class RunResult:
    """A finished run. `record` has all that `output=json` prints."""

    run_id: str
    verdict: Literal["edge", "no_edge"] | None  # None for a program that writes no positions
    verdict_text: str
    bundle: Path
    report: Path
    cost_usd: float | None
    test: Scores | None = field(repr=False)
    trials: tuple[TrialResult, ...] = field(repr=False)
    best_trial: int = field(repr=False)
    warnings: tuple[str, ...] = field(repr=False)
    record: Mapping[str, Any] = field(repr=False)
    job: Job = field(repr=False)

    @property
    def settings(self) -> Point:
        """Those of the winning trial."""
        return self.trials[self.best_trial].params

    @cached_property
    def model(self) -> "Predictor":
        """The verified model, loaded on the CPU."""
        return open_model(self.job, Store.at(self.bundle)).predictor


def run(
    *overrides: str,
    bars: Source | None = None,
    config_dir: Folder | None = None,
    on_event: Listener | None = None,
) -> RunResult:
    """Tune, judge and bundle one model, as in `run("model=tft", "search.trials=10", bars=frame)`.

    `bars` takes the place of `dataset.path`. A failure is raised as a `SpotswarmError`, and the
    same call carries on after an interrupt. `on_event` gets each event of `output=events` as a
    dict, in a thread of its own.
    """
    (result,) = _run(overrides, bars, config_dir, on_event, several=False)
    return result


def sweep(
    *overrides: str,
    bars: Source | None = None,
    config_dir: Folder | None = None,
    on_event: Listener | None = None,
) -> list[RunResult]:
    """`run`, for an experiment or every combination of `key=a,b,c`. The first failure is raised
    once the other jobs have finished."""
    return _run(overrides, bars, config_dir, on_event, several=True)


def export(
    model: "Predictor | RunResult", folder: Folder = "export", bars: Frame | None = None
) -> Export:
    """Write a model as `task=export` does. It is checked on generated bars, and on `bars`."""
    model = model.model if isinstance(model, RunResult) else model
    if isinstance(model, str | os.PathLike):
        raise InputError(f"export takes a model, such as spotswarm.load({os.fspath(model)!r}).")
    if model.history.fault:
        logging.getLogger("runner").warning(model.verdict_text)
    return write_export(model, Store.at(folder), None if bars is None else model.bars_from(bars))


def _run(
    overrides: Sequence[str],
    bars: Source | None,
    config_dir: Folder | None,
    on_event: Listener | None,
    several: bool,
) -> list[RunResult]:
    words, out = [word for text in overrides for word in _words(text)], Output()
    with ExitStack() as stack:
        if bars is not None:
            words.append(f"dataset.path={stack.enter_context(as_path(bars))}")
        jobs = checked_jobs(Composer(os.fspath(config_dir or "")), words, multirun=True)
        if any(job.task.name != "run" or job.detach or job.server for job in jobs):
            raise InputError("From Python, a job ends here. Leave out task, detach and server.")
        if len(jobs) > 1 and not several:
            raise InputError(f"These settings make {len(jobs)} jobs. Call sweep in place of run.")
        if on_event is not None and not callable(on_event):
            raise InputError(f"on_event must be a function that takes a dict, not {on_event!r}.")
        with stop_at_once(), out.capturing(), recorded(jobs, out, on_event):
            outcome = run_and_tell(jobs, out)
    if out.errors:
        raise out.errors[0][1]
    return [_result(each.result, each.job) for each in outcome.jobs if each.result]


def _words(text: str) -> list[str]:
    """One text may hold several settings. A single one may have spaces in its value."""
    if not isinstance(text, str):
        raise InputError(f'Give each setting as text, such as "model=tft", and not as {text!r}.')
    return [word.strip() for word in _SETTING.findall(text) if word.strip()]


def _result(result: Delivered, job: Job) -> RunResult:
    record = with_overrides(result_fields(result), job)
    names = [each.name for each in fields(TrialResult)]
    return RunResult(
        **{key: record[key] for key in ("run_id", "verdict", "verdict_text", "cost_usd", "test")},
        bundle=Path(record["bundle"]),
        report=Path(record["report"]),
        trials=tuple(TrialResult(*(trial[name] for name in names)) for trial in record["trials"]),
        best_trial=record["best_trial"],
        warnings=tuple(record["warnings"]),
        record=record,
        job=job,
    )

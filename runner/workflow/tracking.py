"""Puts finished runs into an outbox for MLflow, and starts the process that sends them.

A command never talks to the server itself, so no server can fail it or hold it up. What has not
been sent stays in the outbox until the next command that names the same server.
"""

import logging
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

from runner.credentials import redact
from runner.judge.score_kinds import unit_of
from runner.ledger.home import home
from runner.result import Delivered, fields_of
from runner.store.files import Store, sha256, to_json
from runner.workflow import mlflow_sender
from runner.workflow.compare import Described
from runner.workflow.models import best_score, standing

_WAIT_SECONDS = 1.0  # long enough to learn of a wrong address or token
# The sender gets no other secret, nor the mark by which Ray's reaper would end it with the command.
_PASSED_ON = re.compile(r"MLFLOW_TRACKING_.*|SSL_CERT_.*|.*_proxy|PYTHON.*|LD_LIBRARY_PATH", re.I)
_TEST_FIGURES = ("net_pnl_usd", "sharpe", "p_value", "max_drawdown_usd", "sides_per_day")
log = logging.getLogger(__name__)

Curves = Mapping[str, Sequence[tuple[int, Any]]]  # each metric's steps and values


def track(uri: str | None, results: Sequence[Delivered]) -> None:
    """Have the MLflow server at `uri`, if there is one, show these runs as they are now."""
    if uri is None:
        return
    uri = uri.rstrip("/")
    outbox = Store.at(home() / "mlflow" / sha256(uri.encode())[:12])
    try:
        for result in results:
            ending = f"-{result['run_id']}.json"
            outdated = [name for name in outbox.list() if name.endswith(ending)]
            outbox.write(f"{time.time_ns()}{ending}", to_json(_record(result)))
            for name in outdated:
                outbox.delete(name)
        sender = subprocess.Popen(
            [sys.executable, "-P", mlflow_sender.__file__, uri, outbox.root],
            env={name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        with suppress(subprocess.TimeoutExpired):
            sender.wait(_WAIT_SECONDS)
        if fault := outbox.read(mlflow_sender.FAULT):
            log.warning(
                f"MLflow at {uri} did not take some runs at the last try: {fault.decode()}. They "
                "are kept, and each run with this tracking.mlflow tries again, a repeated one too."
            )
    except Exception as error:  # the run has finished, and its refit and promotion must follow
        log.warning(f"Nothing is sent to MLflow, after this {type(error).__name__}: {error}")


def _record(result: Delivered) -> dict[str, Any]:
    """A run and its trials, in MLflow's terms. An experiment holds one market and forecast."""
    run, unit = Described.of(result, Store.at(result["bundle"])), unit_of(result)
    score = _score_name(result)
    trials, ended = result["trials"], result["finished_at"]
    began = min((each["began"] for each in result["attempts"]), default=ended)
    best = next(each for each in trials if each["number"] == result["best_trial"])
    figures: dict[str, object] = {"cost_usd": result["cost_usd"], "trials": len(trials)}
    figures[f"best/{score}"] = best_score(result)
    if test := result["test"]:
        figures |= {f"test/{key}": dict(test)[key] for key in _TEST_FIGURES}
        if ewma := test.get("baselines", {}).get("ewma"):
            figures["test/pinball_over_ewma"] = test["pinball"] / ewma
    curves: dict[str, Any] = {name: [(0, value)] for name, value in figures.items()}
    scored = [each for each in trials if each["status"] == "done" and each["objective"] is not None]
    so_far = accumulate((each["objective"] for each in scored), min)
    curves[f"search/{score}"] = [
        (each["number"], unit.shown(least)) for each, least in zip(scored, so_far, strict=True)
    ]
    tags = fields_of(result, ("run_id", "verdict_text", "best_trial", "device", "bundle", "report"))
    tags |= {"verdict": standing(result), "period": run.group.partition("\n")[2]}
    tags |= {f"best.{name}": value for name, value in best["params"].items()}
    # A longer search has more trials under the same id, and MLflow lets no parameter change.
    settings = {k: v for k, v in run.settings.items() if v and k != "search.trials"}
    name = f"{result['model']} {result['run_id']}"
    span = (began, ended)
    return {
        "experiment": redact(f"spotswarm: {run.subject}")[:250],
        "key": result["run_id"],
        "run": _entry(name, "FINISHED", span, settings | {"model": result["model"]}, tags, curves),
        "trials": [_trial(each, result, began) for each in trials],
    }


def _trial(trial: Mapping[str, Any], result: Delivered, began: float) -> dict[str, Any]:
    """Its error stays out, since a program's output may hold a secret that we do not know of."""
    unit, score = unit_of(result), _score_name(result)
    curves: dict[str, list[tuple[int, Any]]] = {"seconds": [(0, trial["seconds"])]}
    if trial["objective"] is not None:
        curves[f"best/{score}"] = [(0, unit.shown(trial["objective"]))]
    for epoch in trial["epochs"]:
        training = {"loss": epoch.get("loss"), **epoch.get("diagnostics", {})}
        values = {f"train/{_metric_name(name)}": value for name, value in training.items()}
        if epoch["objective"] is not None:
            values[f"validation/{score}"] = unit.shown(epoch["objective"])
        for name, value in values.items():
            curves.setdefault(name, []).append((epoch["number"], value))
    params = {f"model.params.{name}": value for name, value in trial["params"].items()}
    tags = {"run_id": result["run_id"], "outcome": trial["status"]}
    began += trial["number"] / 1000  # no result has its real start, and MLflow sorts by that
    name = f"trial {trial['number']}" + f" ({trial['status']})" * (trial["status"] != "done")
    status = "FINISHED" if trial["status"] in ("done", "pruned") else "FAILED"
    return _entry(name, status, (began, began + trial["seconds"]), params, tags, curves)


def _entry(
    name: str,
    status: str,
    span: tuple[float, float],
    params: Mapping[str, object],
    tags: Mapping[str, object],
    curves: Curves,
) -> dict[str, Any]:
    """One run of MLflow's, with a checksum that shows whether the server's copy is up to date."""
    content = {
        "name": name,
        "status": status,
        "params": _pairs(params),
        "tags": _pairs(tags),
        "metrics": [
            {"key": key, "step": step, "value": value}
            for key, points in curves.items()
            for step, value in points
            if value is not None and math.isfinite(value)
        ],
    }
    start, end = (round(1000 * seconds) for seconds in span)
    return content | {"checksum": sha256(to_json(content))[:16], "start": start, "end": end}


def _pairs(values: Mapping[str, object]) -> list[dict[str, str]]:
    """MLflow refuses a longer value."""
    return [{"key": _metric_name(k), "value": redact(str(v))[:5000]} for k, v in values.items()]


def _score_name(result: Delivered) -> str:
    """Each kind of score, and each program's, has its own metric, so that no chart mixes two."""
    return _metric_name(
        unit_of(result).meaning.replace("program's own", result["model"]).replace("'", "")
    )


def _metric_name(text: str) -> str:
    """MLflow refuses other characters, and names that would be odd as a path."""
    return re.sub(r"[^\w.-]+|\.\.+|^\.|^$", "_", redact(text))[:200]

"""How long a run's trials take: from the user's figure, from earlier runs, or from a probe."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import islice
from typing import Any

from runner.cloud.cards import card_called
from runner.cloud.effort import CPU_SPEED, UNKNOWN_CARD_SPEED, Effort, crowding
from runner.errors import InputError
from runner.run import Run
from runner.search.journal import Journal
from runner.search.sizing import GB
from runner.search.spec import RUN_ID
from runner.store.files import Store
from runner.store.results import FORMAT, RESULT

_MOST_RECORDS = 60  # each is one request to a bucket


def efforts_of(runs: Sequence[Run]) -> list[Effort]:
    records = cache(_records)
    efforts = []
    for run in runs:
        job = run.job
        ended = sum(trial.ended for trial in Journal(run.folder).read().values())
        if job.plan.hours is not None:
            seconds, source = 0.0, "plan.hours"
        else:
            seconds, source = _from_earlier(run, records(Store.at(job.store))) or _from_probe(run)
        efforts.append(
            Effort(
                trials=max(1, job.search.count - ended),
                trial_gb=job.model.peak_bytes(job.model.largest_params(), len(run.bars)) / GB,
                trial_seconds=seconds,
                source=source,
                hours=job.plan.hours,
                parallel=job.search.parallel,
            )
        )
    return efforts


def _records(store: Store) -> list[dict[str, Any]]:
    records = []
    for name in islice(filter(RUN_ID.fullmatch, store.list()), _MOST_RECORDS):
        try:
            records.append((store / name).read_record(RESULT, FORMAT))
        except InputError:
            continue  # a damaged record is no reason to refuse another run's plan
    return list(filter(None, records))


def _from_earlier(run: Run, records: list[dict[str, Any]]) -> tuple[float, str] | None:
    alike = [r for r in records if r["model"] == run.job.model.name and _epochs(r)]
    if not alike:
        return None
    record = max(alike, key=lambda r: (r["device"] != "cpu", r["finished_at"]))
    steps = sum(trial["steps"] for trial in record["trials"])
    step_seconds = sum(trial["seconds"] for trial in record["trials"]) / steps
    if record["device"] != "cpu":
        step_seconds /= crowding(record["parallel"])
    scaled = steps / _epochs(record) * len(run.bars) / record["bars"]
    planned = run.job.train.epochs * (run.job.train.steps_per_epoch or math.ceil(scaled))
    seconds = planned * step_seconds * _speed(record["device"])
    return seconds, f"your earlier runs on {record['device']}"


def _from_probe(run: Run) -> tuple[float, str]:
    from runner.tasks.probe import probe  # torch takes seconds to import

    seconds, device = probe(run)
    return seconds * _speed(device), f"a short probe on this machine's {device}"


def _epochs(record: dict[str, Any]) -> int:
    return sum(len(trial["epochs"]) for trial in record["trials"])


def _speed(device: str) -> float:
    if device == "cpu":
        return CPU_SPEED
    card = card_called(device)
    return card.speed if card else UNKNOWN_CARD_SPEED

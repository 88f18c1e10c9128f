"""How long a run's trials take: from the user's figure, from earlier runs, or from a probe."""

import socket
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from statistics import fmean
from typing import Any

from runner.cloud.cards import card_called, cards_here
from runner.cloud.effort import Effort
from runner.cloud.spec import GpuSpec
from runner.errors import InputError
from runner.job import Job
from runner.run import Run
from runner.search import machine
from runner.search.journal import Journal
from runner.search.sizing import GB, Machine
from runner.search.spec import RUN_ID
from runner.store.files import Store
from runner.store.results import FORMAT, RESULT
from runner.train.outcome import EpochWork

_MOST_RECORDS = 60  # each is one request to a bucket
_UNPRUNED = 3  # the first trials, which have too few rivals
_PRUNED_SHARE = 0.45  # of their epochs, that the others train on average
_UNKNOWN_CARD = GpuSpec("unknown", tflops=5, gb_per_s=190)  # like a small laptop's


def efforts_of(runs: Sequence[Run]) -> list[Effort]:
    records = cache(_records)
    efforts = []
    for run in runs:
        job = run.job
        ended = sum(trial.ended for trial in Journal(run.folder).read().values())
        epochs = _expected_epochs(job)
        efforts.append(
            Effort(
                replace(job.search, trials=max(1, job.search.count - ended)),
                trial_gb=job.model.peak_bytes(job.model.largest_params(), len(run.bars)) / GB,
                hours=job.plan.hours,
                work=_probe(run) if job.plan.hours is None else None,
                epochs=epochs,
                graphs=job.train.engine_on("cuda") == "graphs",
                measured=_measured(run, epochs, records(Store.at(job.store))),
            )
        )
    return efforts


def local_hours(efforts: Sequence[Effort]) -> float | None:
    """How long this machine would take over them all; None if that is not known."""
    cards = cards_here()
    card = (card_called(*cards[0]) or _UNKNOWN_CARD) if cards else None
    if cards and not all(effort.fits(GpuSpec(vram_gb=cards[0][1])) for effort in efforts):
        return None
    here = Machine(machine.cores(), machine.free_ram_gb(), tuple(gb for _, gb in cards))
    hours = [effort.hours_here(here, card) for effort in efforts]
    return None if None in hours else sum(filter(None, hours))


def _expected_epochs(job: Job) -> float:
    count = job.search.count
    prunable = max(0, count - _UNPRUNED) if job.search.prune else 0
    return job.train.epochs * (1 - prunable / count * (1 - _PRUNED_SHARE))


def _probe(run: Run) -> EpochWork:
    from runner.data.market import prepare
    from runner.train.workload import measure_epoch  # torch takes seconds to import

    return measure_epoch(run.job.model, prepare(run.bars, run.job.dataset.horizon), run.job.train)


def _records(store: Store) -> list[dict[str, Any]]:
    records = []
    for name in islice(filter(RUN_ID.fullmatch, store.list()), _MOST_RECORDS):
        try:
            records.append((store / name).read_record(RESULT, FORMAT))
        except InputError:
            continue  # a damaged record is no reason to refuse another run's plan
    return sorted(filter(None, records), key=lambda record: record["finished_at"])


def _measured(run: Run, epochs: float, records: list[dict[str, Any]]) -> dict[str, float]:
    """Seconds for each trial, by the latest run of the same kind on each card and here."""
    job, measured = run.job, {}
    for record in records:
        on_gpu = record["device"] != "cpu"
        alike = (
            record["model"] == job.model.name
            and record.get("steps_per_second")
            and record["engine"] == job.train.engine_on("cuda" if record["cards"] else "cpu")
            and (record["asked"] > 1) == (job.search.count > 1)
        )
        if not alike:
            continue
        trials = [trial for trial in record["trials"] if trial["steps"] and trial["epochs"]]
        per_epoch = fmean(trial["epochs"][0]["step"] for trial in trials)
        steps = job.train.steps_per_epoch or per_epoch * len(run.bars) / record["bars"]
        # A setting that the search does not vary, such as a larger batch, may differ from then.
        fixed = {k: v for k, v in job.model.params.items() if k not in job.model.space}
        dearer = fmean(
            job.model.step_cost(t["params"] | fixed, on_gpu)
            / job.model.step_cost(t["params"], on_gpu)
            for t in trials
        )
        seconds = epochs * steps * dearer / record["steps_per_second"]
        if record["attempts"][-1]["host"] == socket.gethostname():
            measured["local"] = seconds
        if card := card_called(record["device"], record["vram_gb"]):
            measured[card.name] = seconds * record["cards"]
    return measured

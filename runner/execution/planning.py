"""Gathers what a plan needs: the offers, what is left of the budget, and how long runs take."""

import socket
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from statistics import fmean

from runner import hardware
from runner.cloud.backends.skypilot.controller import controller_state
from runner.cloud.pricing.cards import UNKNOWN_CARD, card_called, cards_here
from runner.cloud.pricing.offers import Market, find_offers
from runner.cloud.pricing.plan import LaunchOptions, Limits, Proposal, make_plan
from runner.cloud.pricing.work import WorkEstimate
from runner.cloud.providers import set_up
from runner.cloud.spec import GpuSpec
from runner.console.output import Output
from runner.errors import InputError
from runner.hardware import GB
from runner.job import Job
from runner.ledger.lookup import existing_ledger
from runner.ledger.records import Launch
from runner.result import Result
from runner.runs import Run
from runner.search.journal import Journal
from runner.search.sizing import Machine
from runner.search.spec import RUN_ID, SearchSpec
from runner.store.backends import is_bucket
from runner.store.files import Store
from runner.store.results import FORMAT, RESULT
from runner.train.outcome import EpochWork

_MOST_RECORDS = 60  # each is one request to a bucket
_UNPRUNED = 3  # the first trials, which have too few rivals
_REFIT_BARS = 100 / 70  # all of them, against the training part
_PRUNED_SHARE = 0.25  # of their epochs, that the others train on average


def market_of(job: Job, prices: str, out: Output) -> Market:
    """The offers for a job. A provider that does not answer is left out, with a warning."""
    market = find_offers(job.gpu, job.provider, prices)
    for name, error in market.failures.items():
        out.warn(f"The plan has no offers from {name}. {error}")
    return market


def propose(runs: Sequence[Run], estimates: Sequence[WorkEstimate], market: Market) -> Proposal:
    """The plan for runs that share a machine. They agree on where to run and what to spend."""
    job = runs[0].job
    bucket, controller = is_bucket(job.store), controller_state() != "off"
    options = LaunchOptions(
        bucket,
        controller,
        job.provider.volume_gb,
        job.keep_alive,
        job.detach,
        job.image is not None,
        job.provider.hold_days,
    )
    plan = make_plan(market.offers, market.cards, estimates, options, _limits_of(runs), set_up())
    return Proposal(job.gpu.name, job.budget, market, estimates, plan, local_hours(estimates))


def _limits_of(runs: Sequence[Run]) -> Limits:
    budget = runs[0].job.budget
    if (ledger := existing_ledger()) is None:
        return Limits(budget.run_usd, budget.month_usd, budget.hours)
    earlier: list[Launch] = []
    for launch in ledger.of_runs([run.id for run in runs], Store.at(runs[0].job.store).root):
        # A search that is extended after it finished is a new piece of work.
        earlier = [] if launch.outcome == "done" else [*earlier, launch]
    return Limits(
        budget.run_usd - sum(launch.cost_usd for launch in earlier),
        budget.month_usd - ledger.held_usd(time.time()),
        budget.hours - sum(launch.rented_hours for launch in earlier),
    )


def estimate_work(runs: Sequence[Run]) -> list[WorkEstimate]:
    """What is left to do of each run, with a probe of its model unless plan.hours is given."""
    records = cache(_records)
    return [_estimate(run, records(Store.at(run.job.store))) for run in runs]


def _estimate(run: Run, records: list[Result]) -> WorkEstimate:
    job, count = run.job, run.job.search.count
    ended = sum(trial.ended for trial in Journal(run.folder).read().values())
    prunable = max(0, count - _UNPRUNED) if job.search.prune else 0
    epochs = job.train.epochs * (1 - prunable / count * (1 - _PRUNED_SHARE))
    search = replace(job.search, trials=max(1, count - ended))
    if job.model.command:
        return _estimate_program(run, search, epochs)
    # An ensemble's further seeds are never pruned.
    epochs += job.train.epochs * (job.search.ensemble - 1) / search.trials
    return WorkEstimate(
        search,
        trial_gb=job.model.peak_bytes(job.model.largest_params(), len(run.bars)) / GB,
        hours=job.plan.hours,
        work=_probe(run) if job.plan.hours is None else None,
        epochs=epochs,
        graphs=job.train.engine_on("cuda") == "graphs",
        measured=_measured(run, epochs, records),
        refit_epochs=job.refit * job.search.ensemble * job.train.epochs * _REFIT_BARS,
    )


def _estimate_program(run: Run, search: SearchSpec, epochs: float) -> WorkEstimate:
    """Its first epoch runs here, unless plan.hours is given."""
    job = run.job
    stated_gb = job.model.peak_bytes(job.model.largest_params(), len(run.bars)) / GB
    estimate = WorkEstimate(search, stated_gb, job.plan.hours, epochs=epochs, graphs=False)
    if job.plan.hours is not None:
        return estimate
    from runner.program.workload import ProgramWorkload  # torch takes seconds to import

    usage = ProgramWorkload.of(job, run.bars).measured().usage
    if usage.epoch_seconds is None:
        raise InputError(
            f"The program {job.model.name} gave no score within a minute on this machine, so its "
            "time cannot be estimated. Give plan.hours. To see what it prints, run it here with "
            "gpu=local search=none."
        )
    trial_gb = max(stated_gb, usage.gpu_gb)
    return replace(estimate, trial_gb=trial_gb, program_seconds=usage.epoch_seconds)


def local_hours(estimates: Sequence[WorkEstimate]) -> float | None:
    """How long this machine would take over them all; None if that is not known."""
    cards = cards_here()
    card = (card_called(*cards[0]) or UNKNOWN_CARD) if cards else None
    if cards and not all(estimate.fits(GpuSpec(vram_gb=cards[0][1])) for estimate in estimates):
        return None
    here = Machine(hardware.cores(), hardware.free_ram_gb(), tuple(gb for _, gb in cards))
    hours = [estimate.hours_here(here, card) for estimate in estimates]
    return None if None in hours else sum(filter(None, hours))


def _probe(run: Run) -> EpochWork:
    from runner.market.dataset import dataset_for
    from runner.train.epoch_work import measure_epoch  # torch takes seconds to import

    job = run.job
    return measure_epoch(job.model, dataset_for(run.bars, job.dataset), job.train)


def _records(store: Store) -> list[Result]:
    records = []
    for name in islice(filter(RUN_ID.fullmatch, store.list()), _MOST_RECORDS):
        try:
            records.append((store / name).read_record(RESULT, FORMAT))
        except InputError:
            continue  # a damaged record is no reason to refuse another run's plan
    return sorted(filter(None, records), key=lambda record: record["finished_at"])


def _measured(run: Run, epochs: float, records: list[Result]) -> dict[str, float]:
    """Seconds for each trial, by the latest run of the same kind on each card and here."""
    job, measured, searched = run.job, {}, run.job.search.count > 1
    for record in records:
        speed = record.get("steps_per_second")
        alike = record["model"] == job.model.name and (record["asked"] > 1) == searched
        engine = job.train.engine_on("cuda" if record.get("cards") else "cpu")
        if not (speed and alike and record["engine"] == engine):
            continue
        trials = [trial for trial in record["trials"] if trial["steps"] and trial["epochs"]]
        per_epoch = fmean(trial["epochs"][0]["step"] for trial in trials)
        steps = job.train.steps_per_epoch or per_epoch * len(run.bars) / record["bars"]
        # A setting that the search does not vary, such as a larger batch, may differ from then.
        fixed = {k: v for k, v in job.model.params.items() if k not in job.model.space}
        cost = partial(job.model.step_cost, on_gpu=record["device"] != "cpu")
        dearer = fmean(cost(t["params"] | fixed) / cost(t["params"]) for t in trials)
        seconds = epochs * steps * dearer / speed
        if record["attempts"][-1]["host"] == socket.gethostname():
            measured["local"] = seconds
        if card := card_called(record["device"], record["vram_gb"]):
            measured[card.name] = seconds * record["cards"]
    return measured

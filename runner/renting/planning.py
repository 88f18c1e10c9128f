"""Gathers what a plan needs: the offers, what is left of the budget, and how long runs take."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

from runner import hardware
from runner.cloud.backends.skypilot.controller import controller_state
from runner.cloud.pricing.cards import UNKNOWN_CARD, card_called, cards_here
from runner.cloud.pricing.offers import Market, find_offers
from runner.cloud.pricing.plan import LaunchOptions, Limits, Proposal, make_plan
from runner.cloud.pricing.work import WorkEstimate
from runner.cloud.providers import set_up
from runner.cloud.spec import GpuSpec
from runner.errors import InputError
from runner.hardware import GB
from runner.ingest.pool import in_training
from runner.job import Job
from runner.kinds import kind_of
from runner.ledger.lookup import existing_ledger
from runner.ledger.records import Launch
from runner.result import Result
from runner.runs import Run
from runner.search.journal import Journal
from runner.search.sizing import Machine
from runner.search.spec import RUN_ID
from runner.store.backends import is_bucket
from runner.store.files import Store
from runner.store.results import FORMAT, RESULT

_MOST_RECORDS = 60  # each is one request to a bucket
_UNPRUNED = 3  # the first trials have too few others to be compared with
_PRUNED_SHARE = 0.25  # the mean share of their epochs that the later trials train
log = logging.getLogger(__name__)


def market_of(job: Job, prices: str) -> Market:
    """The offers for a job. A provider that does not answer is left out, with a warning."""
    market = find_offers(job.gpu, job.provider, prices)
    for name, error in market.failures.items():
        log.warning(f"The plan has no offers from {name}. {error}")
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
    job, bars, count = run.job, run.bars, run.job.search.count
    ended = sum(trial.ended for trial in Journal(run.folder).read().values())
    prunable = max(0, count - _UNPRUNED) if job.search.prune else 0
    epochs = job.train.epochs * (1 - prunable / count * (1 - _PRUNED_SHARE))
    search = replace(job.search, trials=max(1, count - ended))
    rows = len(bars) + sum(map(len, in_training(bars, job.dataset)))
    trial_gb = job.model.peak_bytes(job.model.largest_params(), rows) / GB
    work = WorkEstimate(search, trial_gb, job.plan.hours, epochs=epochs)
    return kind_of(job.model).estimate(job, bars, work, records)


def local_hours(estimates: Sequence[WorkEstimate]) -> float | None:
    """The hours that this machine would need for all the runs; None if that is not known."""
    cards = cards_here()
    card = (card_called(*cards[0]) or UNKNOWN_CARD) if cards else None
    if cards and not all(estimate.fits(GpuSpec(vram_gb=cards[0][1])) for estimate in estimates):
        return None
    here = Machine(hardware.cores(), hardware.free_ram_gb(), tuple(gb for _, gb in cards))
    hours = [estimate.hours_here(here, card) for estimate in estimates]
    return None if None in hours else sum(filter(None, hours))


def _records(store: Store) -> list[Result]:
    records = []
    for name in islice(filter(RUN_ID.fullmatch, store.list()), _MOST_RECORDS):
        try:
            records.append((store / name).read_record(RESULT, FORMAT))
        except InputError:
            continue  # a damaged record is no reason to refuse another run's plan
    return sorted(filter(None, records), key=lambda record: record["finished_at"])

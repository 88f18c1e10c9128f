"""The function that Tune runs for each trial.

With the eager engine it trains in its own process. With the graph engine it hands the trial to a
card's worker and waits, so this module must not import torch: there can be 32 such processes.
"""

import time
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from runner.errors import StoreError
from runner.search.journal import Trial
from runner.search.messages import Assignment, TrialContext, Unfinished
from runner.search.on_ray.cluster import environment, restore_home
from runner.search.on_ray.mailbox import Mailbox, MailboxLink
from runner.search.sizing import Layout
from runner.store.cipher import WrongKeyError

_POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Instruction:
    """What a Tune trial is to do. It may have to wait for this."""

    assignment: Assignment | None  # None: nothing, for its place is not needed
    card: str | None = None  # the name of the worker that trains it


@dataclass(frozen=True)
class TuneContext:
    """What the Tune trials of one search share."""

    context: TrialContext
    layout: Layout
    mailbox: Mailbox
    workload: Any  # references to Ray's objects: one copy on each node, which its workers map
    keys: Any  # a cluster's nodes need the run's key. Tune would write a config to disk.


def run_trial(shared: TuneContext, tune_id: str) -> None:
    """Reports as `end` the trial, why it is unfinished, a fault of the store, or None."""
    while (order := shared.mailbox.get(f"order/{tune_id}")) is None:
        time.sleep(_POLL_SECONDS)
    link = MailboxLink(shared.mailbox, tune_id)
    end: Trial | Unfinished | str | None = None
    try:
        if order.card:
            arguments = (shared.context, shared.workload, order.assignment, link, shared.keys)
            answer: ray.ObjectRef[Any] = ray.get_actor(order.card).train.remote(*arguments)
            end = ray.get(answer)
        elif order.assignment:
            end = _train_here(shared, order.assignment, link)
    except (StoreError, WrongKeyError) as error:
        end = str(getattr(error, "cause", error))  # Ray wraps what a card's worker raises
    tune.report({"end": end})


def _train_here(
    shared: TuneContext, assignment: Assignment, link: MailboxLink
) -> Trial | Unfinished:
    import torch

    from runner.search.worker import require_store, work_alone

    restore_home()
    per_card = shared.layout.packing.per_card
    if per_card and torch.cuda.is_available():
        # Ray only counts shares. Without this, a greedy trial would make a neighbour fail.
        share = shared.layout.card_fraction * assignment.slots
        torch.cuda.set_per_process_memory_fraction(1.0 if assignment.slots >= per_card else share)
    with environment(ray.get(shared.keys)):
        require_store(shared.context.journal)
        return work_alone(shared.context, ray.get(shared.workload), assignment, link)

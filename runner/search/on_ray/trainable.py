"""The function that Tune runs for each trial.

With the eager engine it trains in its own process. With the graph engine it hands the trial to a
card's worker and passes on its epochs, so this module must not import torch: there can be 32 such
processes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray import tune

from runner.errors import StoreError
from runner.search.journal import Trial
from runner.search.messages import Assignment, Link, Report, Unfinished
from runner.search.on_ray.board import Board
from runner.search.on_ray.cluster import restore_home
from runner.search.sizing import Layout
from runner.store.cipher import WrongKeyError


@dataclass(frozen=True)
class Trainable:
    """What the Tune trials of one search share."""

    layout: Layout
    board: Board
    workload: Any  # references to Ray's objects: one copy on each node, which its workers map
    keys: Any  # a cluster's nodes need the run's key. Tune would write a config to disk.

    def run(self, config: dict[str, Any]) -> None:
        """Train `config["assignment"]`, and report to Tune at the start and after each epoch.

        The last result also has `end`: the trial, why it is unfinished, or a fault of the store.
        """
        assignment = config["assignment"]
        if config["card"]:
            card: Any = ray.get_actor(config["card"])
            stream = card.train.remote(self.board, self.keys, self.workload, assignment)
            events: Iterator[Any] = map(ray.get, stream)
        else:
            events = self.board.follow(partial(self._train_here, assignment))
        result: dict[str, Any] = {}
        try:
            for event in events:
                result = _result_of(event) if isinstance(event, Report) else result | {"end": event}
                tune.report(result)
        except (StoreError, WrongKeyError) as error:
            cause = getattr(error, "cause", error)  # Ray wraps what a card's worker raises
            tune.report(result | {"end": str(cause)})

    def _train_here(self, assignment: Assignment, link: Link) -> Trial | Unfinished:
        import torch

        from runner.search.worker import open_store, work_alone

        restore_home()
        slots, per_card = assignment.slots, self.layout.packing.per_card
        if per_card and torch.cuda.is_available():
            # Ray only counts shares. Without this, a greedy trial would make a neighbour fail.
            share = 1.0 if slots >= per_card else self.layout.card_fraction * slots
            torch.cuda.set_per_process_memory_fraction(share)
        open_store(assignment.journal, ray.get(self.keys))
        return work_alone(ray.get(self.workload), assignment, link)


def _result_of(report: Report) -> dict[str, Any]:
    objective = report.curve[-1] if report.curve else None
    return {"epoch": len(report.curve), "objective": objective, "report": report}

"""Trees on bars, as a search sees them. `search/workload.py` says when each method is called."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from runner.hardware import GB
from runner.kinds.trees.boosting import Booster
from runner.kinds.trees.forest import Forest, quantiles_from
from runner.market.dataset import Dataset
from runner.market.positions import MEMORY, with_memory
from runner.market.profit import pinball
from runner.space import Point
from runner.store.checkpoints import Checkpoints
from runner.store.files import Store
from runner.train.curves import write_curves
from runner.train.outcome import Epoch, Outcome, Probe, Status
from runner.train.rule import best_merit
from runner.train.spec import MEMBER, Engine, ModelSpec, TrainSpec
from runner.train.stepper import Stepper

_ROUNDS_PER_EPOCH = 4


@dataclass
class TreeWorkload:
    """A step is one round of boosting, which adds a tree for each quantile."""

    model: ModelSpec
    dataset: Dataset
    spec: TrainSpec
    seed: int

    def with_engine(self, engine: Engine) -> Self:
        return self

    def estimated_gb(self) -> float:
        return self.model.peak_bytes(self.model.largest_params(), len(self.dataset)) / GB

    def probe(self, engine: Engine) -> Probe | None:
        return None

    def capture_fault(self, stepper: Stepper) -> str | None:
        return "trees grow on a CPU"

    def useful_trials(self, stepper: Stepper, most: int) -> int:
        return most

    def epoch_seconds(self) -> float:
        """Time the second epoch at the default settings. The first also prepares the rows."""
        ends: list[float] = []

        def note(epochs: Sequence[Epoch]) -> bool:
            ends.append(time.monotonic())
            return True

        replace(self, spec=replace(self.spec, epochs=2)).train(self.model.params, on_epoch=note)
        return ends[1] - ends[0]

    def train(
        self,
        params: Point,
        *,
        checkpoints: Checkpoints | None = None,
        curves: Store | None = None,
        on_epoch: Callable[[Sequence[Epoch]], bool | None] = lambda epochs: True,
        should_stop: Callable[[], bool] = lambda: False,
        keep_last: bool = False,
        **_: Any,
    ) -> Outcome:
        began = saved_at = time.monotonic()
        dataset, rounds = self.dataset, self.spec.steps_per_epoch or _ROUNDS_PER_EPOCH
        booster = Booster(params, dataset, (self.seed, int(params.get(MEMBER, 0))))
        forest, epochs = Forest.blank(0, int(params["max_depth"])), list[Epoch]()
        if checkpoints and (latest := checkpoints.latest()):
            forest, epochs = Forest.of(latest[0]), [Epoch(**e) for e in latest[1]["epochs"]]
            began -= latest[1]["seconds"]
        booster.add(forest)
        rows, resumed = with_memory(dataset.splits.validation), len(epochs) * rounds
        validation = dataset.features.values[rows.start : rows.stop]
        corrections = booster.for_own_market(forest).corrections(validation)
        while True:
            status = self._status(epochs, on_epoch) or ("interrupted" if should_stop() else None)
            steps, now = len(epochs) * rounds, time.monotonic()
            due = not status and now >= saved_at + self.spec.checkpoint_seconds
            if checkpoints and (due or status == "interrupted"):
                state = {"epochs": [asdict(each) for each in epochs], "seconds": now - began}
                checkpoints.save(steps, forest.tensors(), state)
                saved_at = time.monotonic()
            if status:
                break
            grown = booster.grow(rounds, steps)
            booster.add(grown)
            forest = Forest.joined([forest, grown])
            corrections += booster.for_own_market(grown).corrections(validation)
            scores = (booster.loss(), self._objective(corrections))
            epochs.append(Epoch(len(epochs) + 1, steps + rounds, *scores))
        if not epochs:
            return Outcome(status, None, None, (), 0, 0, now - began)
        if curves is not None:
            write_curves(curves, params, epochs)
        best = min(epochs, key=lambda epoch: epoch.objective)
        weights = booster.for_own_market(forest).tensors(None if keep_last else 3 * best.step)
        return Outcome(status, best.objective, weights, tuple(epochs), steps, resumed, now - began)

    def _status(
        self, epochs: Sequence[Epoch], on_epoch: Callable[[Sequence[Epoch]], bool | None]
    ) -> Status | None:
        wanted = on_epoch(tuple(epochs)) if epochs else True
        if self.spec.is_done([epoch.objective for epoch in epochs]):
            return "done"
        return "interrupted" if wanted is None else None if wanted else "pruned"

    def _objective(self, corrections: NDArray[np.float64]) -> float:
        dataset, rows = self.dataset, self.dataset.splits.validation
        unit = dataset.features.unit[with_memory(rows).start : rows.stop]
        quantiles = quantiles_from(corrections, dataset.multiples[-1], unit)
        if dataset.metric == "loss":
            scored = dataset.scored()  # as a network's, so that the two compare
            return float(
                pinball(quantiles[MEMORY - 1 :][scored], dataset.outcomes(rows)[scored]).mean()
            )
        return 0.0 - best_merit(dataset, quantiles)

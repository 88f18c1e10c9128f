"""What the parts of the check share: the device, the bars, and the sizes to work at."""

from dataclasses import dataclass, field, replace
from functools import cache

import torch

from benchmarks.presets import preset
from runner.hardware import CUDA_CONTEXT_GB, Utilization, cores, free_ram_gb
from runner.market.dataset import Dataset, make_dataset
from runner.market.sample import generate_bars
from runner.search.sizing import Machine, pack
from runner.search.spec import SearchSpec
from runner.space import Point
from runner.train.device import card_of
from runner.train.spec import Engine, ModelSpec, TrainSpec
from runner.train.workload import NetworkWorkload

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Rig:
    device: torch.device
    bars: int = 180_000  # as in half a year of one-minute bars
    train: TrainSpec = field(default_factory=TrainSpec)
    seconds: float = 1.5  # for each measurement of speed
    processes: int = 8  # of the eager engine, where memory holds them
    counts: tuple[int, ...] = (1, 2, 4, 8, 16, 32)  # of trials in the graph engine's worker
    trials: int = 30
    smaller: Point = field(default_factory=dict)  # settings, for the models that have them

    @classmethod
    def rehearsal(cls) -> "Rig":
        """So small that a CPU gets through every part of the check. Its figures mean nothing."""
        smaller: Point = {"batch": 16, "lookback": 8, "width": 32, "layers": 1}
        smaller |= {"episodes": 4, "episode_bars": 4, "passes": 1}
        return cls(CPU, 3000, TrainSpec(3, 2), 0.01, 2, (1, 2), 4, smaller)

    @property
    def dataset(self) -> Dataset:
        return _market(self.bars)

    def model(self, name: str) -> ModelSpec:
        model = preset(name)
        changes = {key: value for key, value in self.smaller.items() if key in model.params}
        space = {key: dimension for key, dimension in model.space.items() if key not in changes}
        return replace(model, params=model.params | changes, space=space)

    def fitting(self, name: str, engine: Engine, most: int) -> int:
        """How many of `most` trials a search would fit in the card's and the host's memory."""
        workload, shared = (
            NetworkWorkload(self.model(name), self.dataset, self.train),
            engine == "graphs",
        )
        if self.device == CPU or (probe := workload.probe(engine)) is None:
            return most
        # Eager trials have processes of their own, and this one stays on the card beside them.
        here = Machine(cores(), free_ram_gb(), (probe.free_gb - CUDA_CONTEXT_GB * (not shared),))
        search = SearchSpec("random", trials=most, parallel=most)
        return pack(probe.trial_gb, here, search, shared=shared).parallel

    def meter(self) -> Utilization:
        return Utilization([card.uuid for card in [card_of(self.device)] if card])


@cache
def _market(bars: int) -> Dataset:
    return make_dataset(generate_bars(bars, edge=0.3), horizon=5)

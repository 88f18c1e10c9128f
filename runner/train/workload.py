"""A network on bars, as a search sees it. `search/workload.py` says when each method is called."""

import gc
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import torch

from runner.hardware import GB, cores, threads_for
from runner.market.dataset import Dataset
from runner.space import Point
from runner.train.device import best_device, out_of_memory, probe_card
from runner.train.loop import train
from runner.train.outcome import Outcome, Probe
from runner.train.spec import MEMBER, Engine, ModelSpec, TrainSpec
from runner.train.stepper import Stepper
from runner.train.throughput import saturation, throughputs
from runner.train.trainer import GRAPH_TOO_LARGE

_MEASURED_SECONDS = 0.5  # for each number of trials
_SEED_STRIDE = 1_000_003  # between members, so that runs with neighbouring seeds share none


@dataclass
class NetworkWorkload:
    """Trains one of `models/`, or a user's own model, on a dataset."""

    model: ModelSpec
    dataset: Dataset
    spec: TrainSpec
    seed: int = 0

    def with_engine(self, engine: Engine) -> Self:
        return replace(self, spec=replace(self.spec, engine=engine))

    def train(self, params: Point, **options: Any) -> Outcome:
        options.pop("on_log", None)  # a network prints nothing
        settings = dict(params)
        seed = (self.seed + _SEED_STRIDE * int(settings.pop(MEMBER, 0))) % 2**31
        return train(self.model, settings, self.dataset, self.spec, seed=seed, **options)

    def estimated_gb(self) -> float:
        bars = len(self.dataset) + (len(pool.targets) if (pool := self.dataset.pool) else 0)
        return self.model.peak_bytes(self.model.largest_params(), bars) / GB

    def use_threads(self, wanted: int | None) -> None:
        """Set torch's threads for work on a model that has this machine to itself."""
        torch.set_num_threads(wanted or threads_for(self.estimated_gb(), cores()))

    def probe(self, engine: Engine) -> Probe | None:
        device = best_device()
        if (found := probe_card(device)) is None:
            return None
        # If the largest corner does not fit or does not train, the trials themselves will say so.
        trial_gb = self.estimated_gb()
        for params in (self.model.largest_params(), self.model.params):
            with suppress(Exception):
                trial_gb = peak_on_card(self.model, params, self.dataset, device, engine) / GB
                break
        return replace(found, trial_gb=trial_gb)

    def capture_fault(self, stepper: Stepper) -> str | None:
        reasons: list[str] = []
        # One short epoch captures a step and a validation, and compares replays with eager steps.
        trial = replace(self, spec=TrainSpec(epochs=1, steps_per_epoch=3, engine="graphs"))
        try:
            trial.train(self.model.params, device=stepper, on_fallback=reasons.append)
        except Exception as error:  # of any other, the trials themselves will say what is wrong
            if out_of_memory(error):
                reasons.append(GRAPH_TOO_LARGE)
        return next(iter(reasons), None)

    def useful_trials(self, stepper: Stepper, most: int) -> int:
        if most == 1:
            return 1
        counts = sorted({*(2**n for n in range(most.bit_length())), most})
        spec = replace(self.spec, engine="graphs")
        rates = throughputs(stepper, self.model, self.dataset, spec, counts, _MEASURED_SECONDS)
        with closing(rates):
            return saturation(rates)


def peak_on_card(
    model: ModelSpec, params: Point, dataset: Dataset, device: torch.device, engine: Engine
) -> int:
    """The bytes that the allocator reserves for a few steps and a validation, bars included."""
    gc.collect()
    torch.cuda.init()  # the allocator has no statistics to reset until then
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved(device)
    torch.cuda.reset_peak_memory_stats(device)
    try:
        spec = TrainSpec(epochs=1, steps_per_epoch=2, engine=engine)
        train(model, params, dataset, spec, seed=0, device=device)
        return torch.cuda.max_memory_reserved(device) - before
    finally:
        gc.collect()
        torch.cuda.empty_cache()

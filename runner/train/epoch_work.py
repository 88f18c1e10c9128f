"""What one trial asks of a machine: a few steps are counted and timed on this one's CPU."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

from runner.market.dataset import Dataset
from runner.train.device import private_randomness
from runner.train.outcome import EpochWork
from runner.train.spec import ModelSpec, TrainSpec
from runner.train.step import Step, make_learner, schedule

_MOST_STEPS, _MOST_SECONDS = 40, 1.0
_MOST_BYTES = 2**29  # a larger trial is measured on a part of its batch
_GATHERING = (torch.ops.aten.index, torch.ops.aten.index_select, torch.ops.aten.index_copy_)


def measure_epoch(model: ModelSpec, dataset: Dataset, spec: TrainSpec) -> EpochWork:
    """Count and time the work of an epoch with the model's default settings, on one thread."""
    params, cpu = dict(model.params), torch.device("cpu")
    scale = scored = 1.0  # how much larger the real batch and the real validation are
    if "lookback" in params and (peak := model.peak_bytes(params, bars=0)) > _MOST_BYTES:
        params["batch"] = max(1, int(int(params["batch"]) * _MOST_BYTES / peak))
        scale = int(model.params["batch"]) / int(params["batch"])
        rows = dataset.splits.validation
        fewer = replace(dataset.splits, validation=rows[: max(1, int(len(rows) / scale**1.5))])
        scored, dataset = len(rows) / len(fewer.validation), replace(dataset, splits=fewer)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with private_randomness(cpu):
            learner = make_learner(model, params, dataset, cpu)
            step = Step(learner, float(params["learning_rate"]), _MOST_STEPS, 0, cpu)
            stepping, validating = _Counter(), _Counter()
            with stepping:
                step.take(0)
            step_seconds = _mean_seconds(step.take)
            with validating:
                learner.start_validation()
            began = time.perf_counter()
            learner.start_validation()()
            validation_seconds = time.perf_counter() - began
    finally:
        torch.set_num_threads(threads)
    on_pool, steps = schedule(learner, dataset, spec, scale)
    return EpochWork(
        steps,
        kernels=steps * stepping.kernels,
        flops=steps * scale * stepping.flops + scored * validating.flops,
        bytes=steps * scale * stepping.bytes + scored * validating.bytes,
        core_seconds=steps * scale * step_seconds + scored * validation_seconds,
        pool_epochs=on_pool / steps,
    )


def _mean_seconds(take: Callable[[int], None]) -> float:
    steps, began = 0, time.perf_counter()
    while steps < _MOST_STEPS and time.perf_counter() - began < _MOST_SECONDS:
        steps += 1
        take(steps)
    return (time.perf_counter() - began) / steps


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.kernels = self.flops = self.bytes = 0

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = op(*args, **kwargs or {})
        if not op.is_view:
            self.kernels += 1
            read = args[1:] if op.overloadpacket in _GATHERING else args  # not the whole table
            written = () if op.overloadpacket is torch.ops.aten.index_copy_ else result
            self.bytes += sum(t.nbytes for t in tree_leaves((read, written)) if torch.is_tensor(t))
            if count := flop_registry.get(op.overloadpacket):
                self.flops += count(*args, out_val=result)
        return result

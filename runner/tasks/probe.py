"""Times a few training steps here, for a plan that has no earlier run to go by."""

import time

import torch

from runner.data.market import prepare
from runner.run import Run
from runner.train.device import best_device
from runner.train.learner import make_learner

_WARM_UP_STEPS = 2
_MOST_STEPS, _MOST_SECONDS = 40, 1.0


def probe(run: Run) -> tuple[float, str]:
    """The seconds of one trial with the default settings, to its last epoch; and the device."""
    job, device, threads = run.job, best_device(), torch.get_num_threads()
    prepared = prepare(run.bars, job.dataset.horizon)
    torch.set_num_threads(1)  # speeds are scaled from one core
    try:
        learner = make_learner(job.model, job.model.params, prepared, device)
        learner.optimiser.rate = float(job.model.params["learning_rate"])
        for step in range(_WARM_UP_STEPS):
            float(learner.step(step, 0.0)["loss"])
        steps, began = 0, time.perf_counter()
        while steps < _MOST_STEPS and time.perf_counter() - began < _MOST_SECONDS:
            float(learner.step(_WARM_UP_STEPS + steps, 0.0)["loss"])  # waits for the device
            steps += 1
        trained = time.perf_counter()
        learner.validate()
        validating = time.perf_counter() - trained
    finally:
        torch.set_num_threads(threads)
    per_epoch = job.train.steps_per_epoch or len(prepared.splits.train) / learner.bars_per_step
    seconds = job.train.epochs * (per_epoch * (trained - began) / steps + validating)
    return seconds, torch.cuda.get_device_name(device) if device.type == "cuda" else device.type

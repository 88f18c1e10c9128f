"""A forecaster that takes no time to train, and gets into the trouble that it is told to."""

import os
import time
from pathlib import Path

import torch

from runner.models.base import Forecaster
from runner.models.registry import register


@register("toy")
class Toy(Forecaster):
    def __init__(self, settings, inputs):
        super().__init__(settings, inputs)
        self.settings = settings
        self.linear = torch.nn.Linear(inputs.features, 3)

    def forward(self, past, future):
        corrections = self.linear(past[:, -1:]) / 10
        return self.misbehave(corrections) if torch.is_grad_enabled() else corrections

    def misbehave(self, corrections):
        trouble = self.settings["trouble"]
        time.sleep(self.settings["pause"])
        if self.settings["log"]:
            with Path(self.settings["log"]).open("a") as log:
                log.write(f"{self.settings['learning_rate']} {os.getpid()} {Path.home()}\n")
        if trouble == "bug":
            raise KeyError("a bug in <the> model")
        if trouble == "too_large" or (trouble == "large" and _share_of_card() < 0.9):
            raise torch.OutOfMemoryError("CUDA out of memory")
        if trouble == "dies_loudly":
            os.write(2, b"libfoo: the driver is too old\n")
            os._exit(1)
        if trouble == "dies_once" and not (mark := Path(self.settings["log"] + ".died")).exists():
            mark.touch()
            os._exit(1)
        if trouble == "dies_beside_a_checkpoint":
            run = Path(self.settings["log"]).with_suffix("")
            corrections.sum().item()  # so that it trains eagerly, and gets here at each step
            time.sleep(0.05)
            if any(run.glob("trials/00000-*/*/*/manifest.json")) or any(run.glob("*/*/best-*")):
                os._exit(1)
        if trouble == "reads":
            corrections.sum().item()
        return corrections * torch.nan if trouble == "diverges" else corrections


def _share_of_card():
    from ray import tune

    return tune.get_context().get_trial_resources().required_resources["GPU"]

"""Mamba-2 at a size that needs a GPU. Its settings are in conf/model/mamba2_large.yaml."""

import torch

from runner.models.base import Inputs, Settings
from runner.models.mamba2 import Mamba2
from runner.models.registry import register

_FIRST_WITH_BF16 = 8  # compute capability: Ampere


@register("mamba2_large")
class LargeMamba2(Mamba2):
    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.bf16 = bool(settings["bf16"])

    def block_dtype(self, past: torch.Tensor) -> torch.dtype:
        """bfloat16 only in training, so that scores and predictions do not depend on a card."""
        wanted = self.bf16 and self.training and past.is_cuda
        if wanted and torch.cuda.get_device_capability(past.device)[0] >= _FIRST_WITH_BF16:
            return torch.bfloat16
        return past.dtype

"""Fixed inputs for a network. A bundle stores the outputs, to detect changed code at loading."""

import numpy as np
import torch
from torch import Tensor

from runner.models.base import Forecaster, Inputs, Network

# Stored answers belong to these sizes and to the formula below, so neither may change.
_WINDOWS, _OBSERVATIONS, _KEPT = 4, 32, 96
_ROUNDING = 1e-4  # of the largest answer, between machines and releases of torch


def made_up_inputs(network: Network, inputs: Inputs, batch: int, variant: int = 0) -> list[Tensor]:
    """The arguments of `forward`, in double precision. Like features, they lie within ±5."""

    def scattered(*shape: int) -> Tensor:
        places = np.arange(1, np.prod(shape) + 1).reshape(shape) + variant * 100_003
        return torch.tensor(np.sin(places**2 % 999_983))

    def features(*shape: int) -> Tensor:
        values = scattered(*shape)
        return values + 4 * values**63

    if isinstance(network, Forecaster):
        future = scattered(batch, inputs.leads, inputs.known)
        return [features(batch, network.lookback, inputs.features), future]
    held = (torch.arange(batch) + variant) % 3 - 1
    return [torch.cat([features(batch, inputs.features), held[:, None]], 1)]


@torch.no_grad()
def answers(network: Network, inputs: Inputs) -> list[float]:
    """Some of a network's outputs for the fixed inputs."""
    if isinstance(network, Forecaster):
        outputs = network(*made_up_inputs(network, inputs, _WINDOWS)).transpose(0, 1)
    else:
        outputs = network(*made_up_inputs(network, inputs, _OBSERVATIONS))
    return list(outputs.flatten()[-_KEPT:].nan_to_num(0, 0, 0).tolist())


def same_answers(now: list[float], then: list[float]) -> bool:
    slack = _ROUNDING * max(map(abs, then))
    return len(now) == len(then) and bool(np.allclose(now, then, rtol=0, atol=slack))

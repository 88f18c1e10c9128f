"""Mamba-2 (Dao and Gu, 2024) in plain torch, forecasting from every bar of its window."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from runner.models.base import QUANTILES, Forecaster, Inputs, Settings
from runner.models.registry import register
from runner.models.ssd import ssd

_EXPAND = 2
_TAPS = 4
_CHUNK = 32
_EPS = 1e-5


class Block(nn.Module):
    def __init__(self, width: int, state: int, head: int) -> None:
        super().__init__()
        inner = _EXPAND * width
        self.heads = inner // head
        self.mixed = [inner, state, state]  # x, b and c pass through the convolution
        self.norm = nn.RMSNorm(width, _EPS)
        self.project = nn.Linear(width, inner + sum(self.mixed) + self.heads, bias=False)
        bound = _TAPS**-0.5
        self.taps = nn.Parameter(torch.empty(_TAPS, sum(self.mixed)).uniform_(-bound, bound))
        self.tap_bias = nn.Parameter(torch.zeros(sum(self.mixed)))
        dt = torch.empty(self.heads).uniform_(math.log(1e-3), math.log(1e-1)).exp()
        self.dt_bias = nn.Parameter(dt.expm1().log())  # the inverse of softplus
        self.log_rate = nn.Parameter(torch.arange(1.0, self.heads + 1).log())
        self.skip = nn.Parameter(torch.ones(self.heads))
        self.gated_norm = nn.RMSNorm(inner, _EPS)
        self.out = nn.Linear(inner, width, bias=False)

    def forward(self, stream: Tensor) -> Tensor:  # (batch, length, width)
        sizes = [self.mixed[0], sum(self.mixed), self.heads]
        gate, mixed, dt = self.project(self.norm(stream)).split(sizes, -1)
        padded = F.pad(mixed, (0, 0, _TAPS - 1, 0))
        mixed = self.tap_bias
        for n in range(_TAPS):
            mixed = torch.addcmul(mixed, padded[:, n : n + stream.shape[1]], self.taps[n])
        x, b, c = F.silu(mixed).split(self.mixed, -1)
        x, dt = x.unflatten(-1, (self.heads, -1)), F.softplus(dt + self.dt_bias)
        y = ssd(x, dt, -self.log_rate.exp(), b, c, self.skip, _CHUNK).flatten(2)
        update: Tensor = self.out(self.gated_norm(y * F.silu(gate)))
        return stream + update


@register("mamba2")
class Mamba2(Forecaster):
    every_bar = True

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        width = settings["width"]
        self.embed = nn.Linear(inputs.features, width)
        self.blocks = nn.Sequential(
            *(Block(width, settings["state"], settings["head"]) for _ in range(settings["layers"]))
        )
        self.norm = nn.RMSNorm(width, _EPS)
        self.quantiles = nn.Linear(width, len(QUANTILES))
        nn.init.zeros_(self.quantiles.weight)
        nn.init.zeros_(self.quantiles.bias)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        forecast: Tensor = self.quantiles(self.norm(self.blocks(self.embed(past))))
        return forecast

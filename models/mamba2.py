"""Mamba-2 (Dao and Gu, 2024) in plain torch, forecasting from every bar of its window."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from runner.models.base import QUANTILES, Forecaster, Inputs, Settings
from runner.models.fused import causal_convolution, gated_norm_linear, rms_norm
from runner.models.registry import register
from runner.models.ssd import ssd

_EXPAND = 2
_TAPS = 4
_CHUNK = 32
_EPS = 1e-5
_CACHED = 2**17  # bars times width


class Block(nn.Module):
    def __init__(self, width: int, state: int, head: int) -> None:
        super().__init__()
        inner = _EXPAND * width
        self.heads = inner // head
        self.mixed = [inner, 2 * state]  # x, and b with c, pass through the convolution
        self.gain = nn.Parameter(torch.ones(width))
        self.project = nn.Linear(width, inner + sum(self.mixed) + self.heads, bias=False)
        bound = _TAPS**-0.5
        self.taps = nn.Parameter(torch.empty(_TAPS, sum(self.mixed)).uniform_(-bound, bound))
        self.tap_bias = nn.Parameter(torch.zeros(sum(self.mixed)))
        dt = torch.empty(self.heads).uniform_(math.log(1e-3), math.log(1e-1)).exp()
        self.dt_bias = nn.Parameter(dt.expm1().log())  # the inverse of softplus
        self.log_rate = nn.Parameter(torch.arange(1.0, self.heads + 1).log())
        self.skip = nn.Parameter(torch.ones(self.heads))
        self.gated_gain = nn.Parameter(torch.ones(inner))
        self.out = nn.Linear(inner, width, bias=False)

    def forward(
        self, stream: Tensor, dtype: torch.dtype, factors: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """`stream` is (batch, length, width). Where it is `F.linear(*factors)` of something
        narrower, the projection starts from that instead: the same result for less work.

        The wide tensors have `dtype`. The stream and the rates of decay keep their precision."""
        inner, both = self.mixed
        projection = self.project.weight * self.gain
        if factors is None:
            normed = rms_norm(stream, _EPS)
        else:
            narrow, basis = factors
            mean_square = (narrow @ (basis.t() @ basis / len(basis)) * narrow).sum(-1, keepdim=True)
            normed, projection = narrow * (mean_square + _EPS).rsqrt(), projection @ basis
        normed = normed.to(dtype)
        # Splitting the weights, not their product, keeps the wide tensors contiguous.
        parts = projection.to(dtype).split([inner, inner, both + self.heads])
        gate, x, rest = (F.linear(normed, part) for part in parts)
        bc, dt = rest.split([both, self.heads], -1)
        taps, biases = (t.to(dtype).split(self.mixed, -1) for t in (self.taps, self.tap_bias))
        x, bc = map(causal_convolution, (x, bc), taps, biases)
        b, c = bc.chunk(2, -1)
        x, dt = x.unflatten(-1, (self.heads, -1)), F.softplus(dt + self.dt_bias)
        y = ssd(x, dt, -self.log_rate.exp(), b, c, self.skip, _CHUNK)
        out = (self.out.weight * self.gated_gain).to(dtype)
        update = gated_norm_linear(y.reshape(-1, inner), gate.flatten(0, 1), out, _EPS)
        return stream + update.view_as(stream)


@register("mamba2")
class Mamba2(Forecaster):
    every_bar = True

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        width = settings["width"]
        self.cached_bars = max(_CACHED // width, 512)
        self.embed = nn.Linear(inputs.features, width)
        self.blocks = nn.ModuleList(
            Block(width, settings["state"], settings["head"]) for _ in range(settings["layers"])
        )
        self.gain = nn.Parameter(torch.ones(width))
        self.quantiles = nn.Linear(width, len(QUANTILES))
        nn.init.zeros_(self.quantiles.weight)
        nn.init.zeros_(self.quantiles.bias)

    def block_dtype(self, past: Tensor) -> torch.dtype:
        return past.dtype

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        (first, *others), dtype = self.blocks, self.block_dtype(past)
        basis = torch.cat([self.embed.weight, self.embed.bias[:, None]], 1)
        stream = first(self.embed(past), dtype, (F.pad(past, (0, 1), value=1.0), basis))
        for block in others:
            stream = block(stream, dtype)
        normed = rms_norm(stream, _EPS)
        return F.linear(normed, self.quantiles.weight * self.gain, self.quantiles.bias)

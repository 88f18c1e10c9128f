"""The Temporal Fusion Transformer (Lim, Arik, Loeff and Pfister, 2021).

A model covers one instrument, so there are no static covariates: the four contexts that the paper
derives from them are constants, learnt directly.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from runner.models.base import QUANTILES, Forecaster, Inputs, Settings
from runner.models.gating import Dense, GatedResidual, GatedSkip
from runner.models.registry import register

EMBEDDING = 8  # numbers for each variable
GRID = 12  # inputs are rounded to this many levels in a standard deviation
_REACH = 63  # levels on each side of 0


def to_levels(values: Tensor) -> Tensor:
    return (values * GRID).round().clamp(-_REACH, _REACH)


class VariableSelection(nn.Module):
    """Each variable passes through a network of its own, and a learnt weighting mixes them.

    Those networks are most of a TFT's work. But each is a function of one rounded number, so it
    is evaluated once for each level, not once for each bar of each window.
    """

    def __init__(self, variables: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.each = GatedResidual(EMBEDDING, min(EMBEDDING, hidden), hidden, dropout, (variables,))
        self.mix = GatedResidual(variables * EMBEDDING, min(hidden, variables), variables, dropout)

    def forward(self, values: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
        """(batch, time, variables) to (batch, time, hidden), embedded by (variables, EMBEDDING)."""
        levels = to_levels(values).flatten(0, 1)
        grid = torch.arange(-_REACH, _REACH + 1, dtype=values.dtype, device=values.device) / GRID
        table = self.each(torch.addcmul(offset[:, None], grid[:, None], slope[:, None]))
        zeros = torch.arange(len(slope), device=values.device) * len(grid) + _REACH
        weights = self.weigh(levels, slope, offset)
        mixed = F.embedding_bag(
            levels.long() + zeros, table.flatten(0, 1), mode="sum", per_sample_weights=weights
        )
        return mixed.view(*values.shape[:2], -1)

    def weigh(self, levels: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
        """How much each variable counts: (rows, variables), adding up to 1 in each row."""
        own = torch.eye(len(slope), dtype=slope.dtype, device=slope.device)[..., None] / GRID
        embedded = torch.addmm(offset.flatten(), levels, (own * slope).flatten(1))
        weights: Tensor = self.mix(embedded).softmax(-1)
        return weights


class Attention(nn.Module):
    """Interpretable attention: the heads share their values, so their weights can be averaged."""

    def __init__(self, hidden: int, heads: int) -> None:
        super().__init__()
        size = hidden // heads
        self.query, self.value = Dense(hidden, heads * size), Dense(hidden, size)
        # Keys have no bias: softmax would cancel it.
        self.key = nn.Parameter(torch.randn(heads, size, hidden) / hidden**0.5)
        self.out = nn.Linear(size, hidden, bias=False)

    def forward(self, x: Tensor, leads: int) -> Tensor:
        """Each of the last `leads` steps of (batch, time, hidden) attends to those before it."""
        (heads, size, _), time = self.key.shape, x.shape[1]
        queries = self.query(x[:, -leads:]).unflatten(-1, (heads, size)) / size**0.5
        # There are few queries and many steps, so both projections are applied on the few.
        probes = torch.einsum("blhs,hsd->blhd", queries, self.key).flatten(1, 2)
        unseen = x.new_full((leads, time), -torch.inf).triu(time - leads)
        scores = (probes @ x.mT).unflatten(1, (leads, heads)) + unseen[:, None]
        attended: Tensor = self.out(self.value(scores.softmax(-1).mean(2) @ x))
        return attended


@register("tft")
class TemporalFusion(Forecaster):
    int8 = True

    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        hidden, dropout = settings["hidden"], settings["dropout"]
        self.slope = nn.Parameter(torch.empty(inputs.features, EMBEDDING).uniform_(-1, 1))
        self.offset = nn.Parameter(torch.empty(inputs.features, EMBEDDING).uniform_(-1, 1))
        self.past = VariableSelection(inputs.features, hidden, dropout)
        self.future = VariableSelection(inputs.known, hidden, dropout)
        self.start = nn.Parameter(torch.zeros(2, hidden))  # the encoder's first output and cell
        self.encoder = nn.LSTM(hidden, hidden, batch_first=True)
        self.decoder = nn.LSTM(hidden, hidden, batch_first=True)
        self.after_lstm = GatedSkip(hidden, hidden, dropout)
        self.enrich = GatedResidual(hidden, hidden, hidden, dropout)
        self.attention = Attention(hidden, settings["heads"])
        self.after_attention = GatedSkip(hidden, hidden, dropout)
        self.feed_forward = GatedResidual(hidden, hidden, hidden, dropout)
        self.before_output = GatedSkip(hidden, hidden, 0.0)
        self.quantiles = Dense(hidden, len(QUANTILES))
        nn.init.zeros_(self.quantiles.weight)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        batch, leads, known = future.shape
        seen = self.past(past, self.slope, self.offset)
        ahead = self.future(future, self.slope[-known:], self.offset[-known:])
        encoded, state = self.encoder(seen, tuple(s.repeat(1, batch, 1) for s in self.start))
        decoded, _ = self.decoder(ahead, state)
        local = self.after_lstm(torch.cat([encoded, decoded], 1), torch.cat([seen, ahead], 1))
        enriched = self.enrich(local)  # (batch, lookback + leads, hidden)
        attended = self.after_attention(self.attention(enriched, leads), enriched[:, -leads:])
        fused = self.before_output(self.feed_forward(attended), local[:, -leads:])
        forecast: Tensor = self.quantiles(fused)
        return forecast

    def variable_weights(self, bars: Tensor) -> Tensor:
        """The mean weight of each feature over `bars` (rows, features)."""
        return self.past.weigh(to_levels(bars), self.slope, self.offset).mean(0)

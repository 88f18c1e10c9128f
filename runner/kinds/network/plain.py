"""The networks in a form that torch can export, and that runs quickly on a few windows.

Mamba-2 trains with gradients written by hand, and TFT with an operation that ONNX has only as a
loop. Their forms here use the same weights.
"""

import contextlib
import copy
import io
import logging
import warnings

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from runner.kinds.network.ensemble import Mean, members_of
from runner.kinds.portable.graph import OPSET
from runner.models.base import Forecaster, Network
from runner.models.gating import Stretch
from runner.models.mamba2 import _EPS, Block, Mamba2
from runner.models.mamba2_large import LargeMamba2
from runner.models.tft import _REACH, GRID, TemporalFusion, VariableSelection, to_levels


class OnWindows(nn.Module):
    """A forecaster that takes the features of all bars, and each window as its rows among them."""

    def __init__(self, network: Forecaster) -> None:
        super().__init__()
        self.network = network

    def forward(self, values: Tensor, rows: Tensor, future: Tensor) -> Tensor:
        forecast: Tensor = self.network(F.embedding(rows, values), future)
        return forecast


class PlainMamba2(nn.Module):
    def __init__(self, network: Mamba2) -> None:
        super().__init__()
        self.network, length = network, network.lookback
        self.earlier = nn.Buffer(torch.ones(length, length).tril())

    def forward(self, values: Tensor, rows: Tensor, future: Tensor) -> Tensor:
        network = self.network
        stream = F.embedding(rows, network.embed(values))
        for block in network.blocks:
            assert isinstance(block, Block)
            # Only the later half of a window gives forecasts.
            first = network.lookback // 2 * (block is network.blocks[-1])
            stream = stream[:, first:] + self._update(block, _normed(stream), first)
        weight = network.quantiles.weight * network.gain
        return F.linear(_normed(stream), weight, network.quantiles.bias)

    def _update(self, block: Block, normed: Tensor, first: int) -> Tensor:
        """For the bars from `first` on, with the window as one chunk: attention that decays."""
        (inner, both), length, heads = block.mixed, len(self.earlier), block.heads
        weights = (block.project.weight * block.gain).split([inner, inner + both, heads])
        gate, mixed, dt = map(F.linear, (normed[:, first:], normed, normed), weights)
        padded = F.pad(mixed, (0, 0, len(block.taps) - 1, 0))
        # Written out for each bar, since ONNX Runtime is slow to broadcast a short row.
        mixed, taps = block.tap_bias.repeat(length, 1), block.taps[:, None].repeat(1, length, 1)
        for lag in range(len(block.taps)):
            mixed = mixed + padded[:, lag : lag + length] * taps[lag]
        mixed = F.silu(mixed)
        x = mixed[..., :inner].unflatten(-1, (heads, -1)).transpose(1, 2)
        b, c = mixed[..., inner : inner + both // 2], mixed[:, first:, inner + both // 2 :]
        dt = F.softplus(dt + block.dt_bias).mT  # (batch, heads, length)
        faded = (dt * -block.log_rate.exp()[:, None]) @ self.earlier.t()
        decay = (faded[..., first:, None] - faded[..., None, :]).clamp(-30, 0).exp()
        y = (decay * ((c @ b.mT) * self.earlier[first:])[:, None]) @ (x * dt[..., None])
        y = (y + x[:, :, first:] * block.skip[:, None, None]).transpose(1, 2).flatten(2)
        return F.linear(_normed(y * F.silu(gate)), block.out.weight * block.gated_gain)


def _normed(x: Tensor) -> Tensor:
    return x / ((x * x).mean(-1, keepdim=True) + _EPS).sqrt()


class Selection(nn.Module):
    """TFT's variable selection, with each variable's network replaced by its table of results."""

    def __init__(self, selection: VariableSelection, slope: Tensor, offset: Tensor) -> None:
        super().__init__()
        grid = torch.arange(-_REACH, _REACH + 1) / GRID
        table = selection.each(torch.addcmul(offset[:, None], grid[:, None], slope[:, None]))
        self.mix, self.table = selection.mix, nn.Buffer(table.flatten(0, 1))
        self.zeros = nn.Buffer(torch.arange(len(slope)) * len(grid) + _REACH)
        # The embedding is linear, so it joins the two linear layers that read it.
        first, stretch = self.mix.first, self.mix.stretch
        assert isinstance(stretch, Stretch)
        both = torch.cat([first.weight.t(), stretch.matrix * 2 * stretch.mask.sigmoid()], 1)
        self.weight = nn.Buffer(torch.block_diag(*slope[:, None] / GRID) @ both)
        self.bias = nn.Buffer(offset.flatten() @ both + F.pad(first.bias, (0, len(slope))))
        self.norm, self.sizes = stretch.norm, [len(first.bias), len(slope)]

    def forward(self, values: Tensor) -> Tensor:
        """(rows, variables) to (rows, hidden)."""
        levels, mix = to_levels(values), self.mix
        hidden, skip = torch.addmm(self.bias, levels, self.weight).split(self.sizes, 1)
        weights = mix.last(mix.second(F.elu(hidden)), self.norm(skip)).softmax(-1)
        chosen: Tensor = weights[:, None] @ F.embedding(levels.long() + self.zeros, self.table)
        return chosen[:, 0]


class PlainFusion(nn.Module):
    """TFT that selects variables once for each bar, and runs attention for the last lead only."""

    def __init__(self, network: TemporalFusion, known: int) -> None:
        super().__init__()
        self.network, slope, offset = network, network.slope.detach(), network.offset.detach()
        self.past = Selection(network.past, slope, offset)
        self.future = Selection(network.future, slope[-known:], offset[-known:])

    def forward(self, values: Tensor, rows: Tensor, future: Tensor) -> Tensor:
        net, (batch, leads, _) = self.network, future.shape
        seen = F.embedding(rows, self.past(values))
        ahead = self.future(future.flatten(0, 1)).unflatten(0, (batch, leads))
        encoded, state = net.encoder(seen, tuple(s.repeat(1, batch, 1) for s in net.start))
        decoded, _ = net.decoder(ahead, state)
        # With a fourth axis, ONNX Runtime does not fuse a skip and its norm into a slower kernel.
        both = (torch.cat(pair, 1)[None] for pair in ([encoded, decoded], [seen, ahead]))
        local = net.after_lstm(*both)
        local, enriched = local[0], net.enrich(local)[0]
        attention, (heads, size, _) = net.attention, net.attention.key.shape
        before, last = enriched[:, :-1], enriched[:, -1]
        queries = attention.query(last) / size**0.5
        probes = (queries @ torch.block_diag(*attention.key)).unflatten(-1, (heads, -1))
        mean = ((probes @ before.mT).softmax(-1).mean(1, keepdim=True) @ before)[:, 0]
        attended = net.after_attention(attention.out(attention.value(mean)), last)
        forecast: Tensor = net.quantiles(
            net.before_output(net.feed_forward(attended), local[:, -1])
        )
        return forecast[:, None]


def exportable(network: Network, known: int) -> nn.Module:
    """Copy a network in float32. A forecaster's copy takes the arguments of `OnWindows`."""
    first, *others = (_plain(member, known) for member in members_of(network))
    return Mean([first, *others]).eval() if others else first


def _plain(network: nn.Module, known: int) -> nn.Module:
    single = copy.deepcopy(network).float().requires_grad_(False)
    if not isinstance(single, Forecaster):
        return single
    # By exact type, since a user's subclass may compute something else.
    if isinstance(single, Mamba2) and type(single) in (Mamba2, LargeMamba2):
        return PlainMamba2(single).eval()
    if type(single) is TemporalFusion:
        return PlainFusion(single, known).eval()
    return OnWindows(single).eval()


def to_onnx(
    module: nn.Module, inputs: dict[str, Tensor], batched: tuple[str, ...] = ()
) -> onnx.ModelProto:
    """Export a module. The first dimension of the `batched` inputs may have any size."""
    shapes = tuple({0: "windows"} if name in batched else None for name in inputs)
    shapes_given = (shapes,) if isinstance(module, Mean) else shapes  # its inputs are one *args
    logging.disable(logging.CRITICAL)  # torch's exporter reports each step, and each failure twice
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                module,
                tuple(inputs.values()),
                input_names=list(inputs),
                opset_version=OPSET,
                dynamic_shapes=shapes_given if batched else None,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    return program.model_proto

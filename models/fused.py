"""Mamba-2's convolution and gated norm, each with a gradient that passes over memory few times.

A name that starts with d_ is a gradient.
"""

from typing import Any

import torch
from torch import Tensor


def causal_convolution(x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    """SiLU of each channel's own convolution: x (batch, length, channels), taps (n, channels)."""
    out: Tensor = _Convolution.apply(x, taps, bias)  # type: ignore[no-untyped-call]
    return out


def gated_norm_linear(x: Tensor, gate: Tensor, weight: Tensor, eps: float) -> Tensor:
    """rms_norm(x * silu(gate)) @ weight.T, for x and gate (rows, inputs)."""
    out: Tensor = _GatedNorm.apply(x, gate, weight, eps)  # type: ignore[no-untyped-call]
    return out


def rms_norm(x: Tensor, eps: float) -> Tensor:
    """RMS norm without a gain, which is cheaper to multiply into the next layer's weights."""
    out: Tensor = _Norm.apply(x, eps)  # type: ignore[no-untyped-call]
    return out


def _silu_slope_(sigmoid: Tensor, silu: Tensor) -> Tensor:
    """SiLU's derivative, written over `sigmoid` while that is still in the cache."""
    return sigmoid.addcmul_(sigmoid, silu, value=-1).add_(silu)


def _inverse_rms(x: Tensor, eps: float) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return length.square_().div_(x.shape[-1]).add_(eps).rsqrt_()


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
        out = torch.addcmul(bias, x, taps[-1])
        for lag in range(1, len(taps)):
            out[:, lag:].addcmul_(x[:, :-lag], taps[-1 - lag])
        sigmoid = out.sigmoid()
        out.mul_(sigmoid)
        ctx.save_for_backward(x, taps, _silu_slope_(sigmoid, out))
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        x, taps, slope = ctx.saved_tensors
        d_sum = d_out * slope
        scratch = d_sum * x
        d_taps = [scratch.sum((0, 1))]
        for lag in range(1, len(taps)):
            scratch[:, lag - 1 : lag] = 0
            torch.mul(d_sum[:, lag:], x[:, :-lag], out=scratch[:, lag:])
            d_taps.insert(0, scratch.sum((0, 1)))
        d_x = torch.mul(d_sum, taps[-1], out=scratch)
        for lag in range(1, len(taps)):
            d_x[:, :-lag].addcmul_(d_sum[:, lag:], taps[-1 - lag])
        return d_x, torch.stack(d_taps), d_sum.sum((0, 1))


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, eps: float) -> Tensor:
        scale = _inverse_rms(x, eps)
        out = x * scale
        ctx.save_for_backward(out, scale)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        out, scale = ctx.saved_tensors
        along = (d_out * out).mean(-1, keepdim=True)
        return torch.addcmul(d_out, out, along, value=-1).mul_(scale), None


class _GatedNorm(torch.autograd.Function):
    """The norm is one factor for each row, so it is applied to the output, which is narrower."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gate: Tensor, weight: Tensor, eps: float) -> Tensor:
        sigmoid = gate.sigmoid()
        silu = gate * sigmoid
        gated = x * silu
        scale = _inverse_rms(gated, eps)
        out = (gated @ weight.t()).mul_(scale)
        ctx.save_for_backward(_silu_slope_(sigmoid, silu).mul_(x), silu, gated, weight, scale, out)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        gate_slope, silu, gated, weight, scale, out = ctx.saved_tensors
        d_product = d_out * scale
        along = (d_product * out).sum(-1, keepdim=True).mul_(scale).div_(-gated.shape[-1])
        d_gated = (d_product @ weight).addcmul_(gated, along)
        d_gate = d_gated * gate_slope
        return d_gated.mul_(silu), d_gate, d_product.t() @ gated, None

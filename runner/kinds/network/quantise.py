"""Weights as INT8, with one scale for each output.

Only weights are rounded. Rounding activations by their batch's range would make one row's
prediction depend on later rows.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

_LEVELS = 127


def quantise(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Matrices become INT8 and vectors half precision, laid end to end in order of name.

    At these sizes, a header entry for each tensor would outweigh much of the saving.
    """
    matrices, halves = [], []
    for _, weight in sorted(weights.items()):
        if weight.ndim > 1:
            scale = (weight.abs().amax(-1, keepdim=True) / _LEVELS).half().clamp(min=1e-7)
            whole = (weight / scale).round().clamp(-_LEVELS, _LEVELS)
            matrices.append(whole.to(torch.int8).flatten())
            halves.append(scale.flatten())
        else:
            halves.append(weight.half().flatten())
    return {"int8": torch.cat(matrices), "float16": torch.cat(halves)}


def dequantise(packed: Mapping[str, Tensor], like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `quantise`, for a network whose weights are shaped `like` these."""
    left = dict(packed)

    def take(kind: str, shape: tuple[int, ...]) -> Tensor:
        count = torch.Size(shape).numel()
        taken, left[kind] = left[kind][:count], left[kind][count:]
        return taken.reshape(shape).float()

    return {
        name: take("int8", w.shape) * take("float16", (*w.shape[:-1], 1))
        if w.ndim > 1
        else take("float16", w.shape)
        for name, w in sorted(like.items())
    }

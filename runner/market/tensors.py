"""Arrays as tensors that stay on a device."""

import warnings
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor


def on_device(array: NDArray[Any], device: torch.device) -> Tensor:
    """Move an array to a device. On a CPU the tensor shares its memory, so never write to it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array).to(device)


def coin_flips(count: int, device: torch.device) -> Tensor:
    """Draw random signs: 1 for the market as it was, and -1 for the market mirrored."""
    return torch.randint(2, (count,), device=device) * 2.0 - 1

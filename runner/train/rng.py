"""Randomness that follows from the seed and the step alone.

So a checkpoint needs no random state, which one kind of device could not take from another, and
`nn.Dropout` in a user's model needs no special care.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256

import torch


@contextmanager
def private_randomness(device: torch.device) -> Iterator[None]:
    """Leave torch's generators as they were found."""
    if device.type in ("cuda", "mps"):
        fork = torch.random.fork_rng([device], device_type=device.type)
    else:
        fork = torch.random.fork_rng([], device_type="cpu")
    with fork:
        yield


def step_seed(seed: int, step: int) -> int:
    return int.from_bytes(sha256(f"{seed} {step}".encode()).digest()[:7])


def reseed(seed: int, step: int, device: torch.device) -> None:
    mixed = step_seed(seed, step)
    torch.default_generator.manual_seed(mixed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(mixed)
    elif device.type == "mps":
        torch.mps.manual_seed(mixed)

"""What passes into a step and out of it: the numbers that change, and tensors by name."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor


class Scalars(NamedTuple):
    """Python numbers in an eager step. A graph would freeze those, so a captured step gets tensors
    without dimensions, which are filled before each replay."""

    number: Any  # of the step, from 0
    progress: Any  # from 0 to 1
    rate: Any  # the learning rate
    average_weight: Any  # of the latest weights in the moving average
    cost_share: Any = 1.0  # of the trading costs, that an agent pays


def join(**groups: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """One flat mapping, as a checkpoint holds it, from named groups of tensors."""
    return {f"{group}/{name}": t for group, named in groups.items() for name, t in named.items()}


def group_of(tensors: Mapping[str, Tensor], group: str) -> dict[str, Tensor]:
    """One group of a mapping that `join` made."""
    prefix = f"{group}/"
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}

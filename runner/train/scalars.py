"""The numbers that change from one step to the next."""

from typing import Any, NamedTuple


class Scalars(NamedTuple):
    """Python numbers in an eager step. A graph would freeze those, so a captured step gets tensors
    without dimensions, which are filled before each replay."""

    number: Any  # of the step, from 0
    progress: Any  # from 0 to 1
    rate: Any  # the learning rate
    average_weight: Any  # of the latest weights in the moving average
    cost_share: Any = 1.0  # of the trading costs, that an agent pays

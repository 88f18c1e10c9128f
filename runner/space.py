"""The values that a model's setting may take. Imports nothing heavy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

Value: TypeAlias = bool | int | float | str
Point: TypeAlias = dict[str, Value]
Metric: TypeAlias = Literal["loss", "profit", "sharpe"]  # what settings are compared by

POOL_SHARE = "pool_share"  # a forecaster's setting where it has a pool. At 0 it does without


@dataclass(frozen=True)
class Dimension:
    """Either unordered `choices`, or the numbers from `low` to `high`, both included."""

    low: float | None = None
    high: float | None = None
    log: bool = False
    integer: bool = False
    step: float | None = None  # only multiples of this
    choices: tuple[Value, ...] | None = None

    def __post_init__(self) -> None:
        if self.choices is not None:
            if not self.choices or self.low is not None or self.high is not None:
                raise ValueError("give either one or more choices, or low and high")
        elif self.low is None or self.high is None or not self.low <= self.high:
            raise ValueError("give low and high, with low no greater than high")
        elif self.log and self.low <= 0:
            raise ValueError("a log dimension needs low above 0")
        elif self.step is not None and self.step <= 0:
            raise ValueError("step must be above 0")

    def __contains__(self, value: Value) -> bool:
        if self.choices is not None:
            return value in self.choices
        assert self.low is not None and self.high is not None
        if isinstance(value, bool | str) or not self.low <= value <= self.high:
            return False
        step = self.step or (1 if self.integer else None)
        return step is None or abs(value / step - round(value / step)) < 1e-9

    def __str__(self) -> str:
        if self.choices is not None:
            return "one of " + ", ".join(map(str, self.choices))
        whole = "a whole number" if self.integer else "a number"
        kind = f"a multiple of {self.step:g}" if self.step else whole
        return f"{kind} from {self.low:g} to {self.high:g}"


Space: TypeAlias = Mapping[str, Dimension]

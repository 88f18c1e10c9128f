"""A search space as a unit cube, in which distances mean the same along every setting."""

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import product
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from runner.errors import InputError
from runner.space import Dimension, Point, Space, Value

Array: TypeAlias = NDArray[np.float64]

_REACH = 1.0  # a point further outside than this many widths says nothing about the inside


class Choices:
    """Unordered values, each with an equal share of the axis."""

    def __init__(self, choices: Sequence[Value]) -> None:
        self.values = list({_identity(choice): choice for choice in choices}.values())
        self.size = len(self.values)
        self._indices = {_identity(value): i for i, value in enumerate(self.values)}

    def level(self, index: int) -> Value:
        return self.values[index]

    def value(self, unit: float) -> Value:
        return self.values[min(int(unit * self.size), self.size - 1)]

    def unit(self, value: Value) -> float:
        """A value that is not on offer lies below 0, where it equals none that is."""
        return (self._indices.get(_identity(value), -1) + 0.5) / self.size

    def snap(self, units: Array) -> Array:
        return np.asarray((np.floor(units * self.size).clip(0, self.size - 1) + 0.5) / self.size)


class Numbers:
    """A linear or logarithmic range. On a grid, each level owns the stretch that rounds to it."""

    def __init__(self, name: str, dimension: Dimension) -> None:
        assert dimension.low is not None and dimension.high is not None
        self.low, self.high = float(dimension.low), float(dimension.high)
        self.log, self.integer = dimension.log, dimension.integer
        if not math.isfinite(self.high - self.low):
            raise InputError(f"Cannot search {name} without limits. Give a finite low and high.")
        self.step = _step(dimension)
        self.size: int | None = 1 if self.low == self.high else None
        edges = [self.low, self.high]
        if self.step is not None:
            slack = Fraction(1, 10**10)  # 3 * 0.1 is a multiple of 0.1
            self.first = math.ceil(_decimal(self.low) / self.step - slack)
            self.first = max(self.first, 1) if self.log else self.first
            self.last = math.floor(_decimal(self.high) / self.step + slack)
            self.size = self.last - self.first + 1
            if self.size < 1:
                raise InputError(
                    f"Cannot search {name}: nothing is {dimension}. Widen the range or "
                    "change its step."
                )
            edges = [(self.first - 0.5) * self.step, (self.last + 0.5) * self.step]
        self._start, end = map(math.log, edges) if self.log else edges
        self._width = end - self._start or 1.0

    def level(self, index: int) -> Value:
        if self.step is None:
            return self.low
        exact = (self.first + index) * self.step
        return int(exact) if self.integer else min(max(float(exact), self.low), self.high)

    def value(self, unit: float) -> Value:
        number = self._start + unit * self._width
        number = math.exp(number) if self.log else number
        if self.step is not None:
            multiple = min(max(round(number / self.step), self.first), self.last)
            return self.level(multiple - self.first)
        if unit <= 0 or unit >= 1:  # exp(log(x)) misses x by a last digit
            return self.low if unit <= 0 else self.high
        return min(max(number, self.low), self.high)

    def unit(self, value: Value) -> float:
        if isinstance(value, str) or (self.log and value <= 0):
            return math.nan
        unit = ((math.log(value) if self.log else value) - self._start) / self._width
        return unit if -_REACH <= unit <= 1 + _REACH else math.nan

    def snap(self, units: Array) -> Array:
        if self.step is None:
            return units if self.size is None else np.zeros_like(units)
        step = float(self.step)
        numbers = self._start + units * self._width
        multiples = np.rint((np.exp(numbers) if self.log else numbers) / step)
        numbers = np.clip(multiples, float(self.first), float(self.last)) * step
        return np.asarray(((np.log(numbers) if self.log else numbers) - self._start) / self._width)


class UnitCube:
    """Translates between points and rows of numbers from 0 to 1."""

    def __init__(self, space: Space) -> None:
        self.names = list(space)
        # Sorted, because a space that has been through JSON may come back in another order.
        self.axes = {
            name: Numbers(name, d) if d.choices is None else Choices(d.choices)
            for name, d in sorted(space.items())
        }
        self.unordered = np.array([isinstance(a, Choices) for a in self.axes.values()], dtype=bool)

    def __len__(self) -> int:
        return len(self.axes)

    def point(self, row: Array) -> Point:
        units = dict(zip(self.axes, row.tolist(), strict=True))
        return {name: self.axes[name].value(units[name]) for name in self.names}

    def row(self, point: Mapping[str, Value]) -> list[float]:
        """NaN wherever the point lacks a setting, or has one that cannot be placed."""
        return [
            axis.unit(point[name]) if isinstance(point.get(name), Value) else math.nan
            for name, axis in self.axes.items()
        ]

    def snap(self, rows: Array) -> Array:
        """Move rows inside the cube onto the nearest values that their settings can take."""
        return np.stack([a.snap(rows[:, i]) for i, a in enumerate(self.axes.values())], axis=1)

    def key(self, point: Mapping[str, Value]) -> tuple[object, ...]:
        """Equal for points that would be the same trial."""
        return tuple(_identity(point.get(name)) for name in self.axes)

    def grid(self) -> Iterator[Point]:
        """Every point of a finite space; of any other, those at the low end of its ranges."""
        for indices in product(*(range(axis.size or 1) for axis in self.axes.values())):
            levels = dict(zip(self.axes, indices, strict=True))
            yield {name: self.axes[name].level(levels[name]) for name in self.names}


def _identity(value: object) -> object:
    """1.0 is 1 and 3 * 0.1 is 0.3, but True is not 1."""
    if isinstance(value, bool):
        return ("flag", value)
    if isinstance(value, float):
        return value if value.is_integer() else float(f"{value:.14g}")
    return value if isinstance(value, int | str) else repr(value)


def _decimal(number: float) -> Fraction:
    """The number as it was typed, so that three steps of 0.1 make 0.3."""
    return Fraction(repr(float(number)))


def _step(dimension: Dimension) -> Fraction | None:
    if dimension.integer:
        return Fraction(_decimal(dimension.step or 1).numerator)  # its least whole multiple
    return None if dimension.step is None else _decimal(dimension.step)

"""Charts as plain numbers for the page's SVG macros. Text passes through untouched."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

WIDTH, HEIGHT = 460, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 22, 10, 44

XY = tuple[float, float]


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[XY]
    tone: str  # a class in the style sheet
    mark: Literal["line", "dots", "bars", "area"] = "line"


@dataclass(frozen=True)
class Chart:
    series: list[Series]  # in the drawing's own coordinates
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    x_title: str
    zero: float  # the height at which bars stand
    dividers: list[float]  # upright lines
    size: tuple[int, int] = (WIDTH, HEIGHT)
    frame: tuple[int, int, int] = (_LEFT, WIDTH - _RIGHT, HEIGHT - _BOTTOM)  # left, right, bottom

    @property
    def legend(self) -> list[Series]:
        return list({series.name: series for series in reversed(self.series)}.values())


def plot(
    series: Sequence[Series],
    x_title: str,
    x_label: Callable[[float], str] = "{:g}".format,
    y_label: Callable[[float], str] = "{:,g}".format,
    x_ticks: Sequence[float] | None = None,
    dividers: Sequence[float] = (),
) -> Chart | None:
    """Lay out a chart, with later series on top. None if there is no finite point."""
    drawn = [(s, [p for p in s.points if math.isfinite(p[1])]) for s in series]
    points = [point for _, finite in drawn for point in finite]
    if not points:
        return None
    xs, ys = [x for x, _ in points], [y for _, y in points]
    if any(s.mark == "bars" for s in series):
        xs, ys = [*xs, min(xs) - 0.5, max(xs) + 0.5], [*ys, 0.0]
    y_ticks = ticks(min(ys), max(ys))
    across = _scale(min(xs), max(xs), _LEFT + 6, WIDTH - _RIGHT - 6)
    up = _scale(y_ticks[0], y_ticks[-1], HEIGHT - _BOTTOM, _TOP)
    if x_ticks is None:
        x_ticks = [x for x in ticks(min(xs), max(xs)) if x % 1 == 0 and min(xs) <= x <= max(xs)]
    placed = [replace(s, points=[(across(x), up(y)) for x, y in at]) for s, at in drawn if at]
    x_axis = [(across(x), x_label(x)) for x in x_ticks]
    y_axis = [(up(y), y_label(y)) for y in y_ticks]
    return Chart(placed, x_axis, y_axis, x_title, up(0), [across(x) for x in dividers])


def short_dollars(usd: float) -> str:
    """Format dollars for an axis, as in $12k."""
    size = f"{abs(usd) / 1000:g}k" if abs(usd) >= 1000 else f"{abs(usd):g}"
    return f"{'-' if usd < 0 else ''}${size}"


def ticks(low: float, high: float) -> list[float]:
    """Three to seven round numbers that enclose the range."""
    if high - low <= 1e-9 * max(abs(low), abs(high)):
        pad = abs(low) / 10 or 1.0
        low, high = low - pad, high + pad
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * m for m in (1, 2, 5, 10, 20) if (high - low) / (unit * m) <= 5)
    numbers = range(math.floor(low / step), math.ceil(high / step) + 1)
    return [float(f"{n * step:.12g}") for n in numbers]


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    def place(value: float) -> float:
        share = (value - low) / (high - low) if high > low else 0.5
        return round(start + (end - start) * share, 1)

    return place

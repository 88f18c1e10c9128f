"""Columns that users add to their bars, for `benchmarks.leaks`. Each is a function of a frame."""

import numpy as np
import pandas as pd


def day(f):
    return (f.timestamp.dt.tz_convert("America/Chicago") + pd.Timedelta("7h")).dt.floor("D")


def whole(f, column, how, length=None):
    """A figure of the whole day, or of a whole longer bar, on each bar within it."""
    return f[column].groupby(f.timestamp.dt.floor(length) if length else day(f)).transform(how)


def slower(f, length, indicator, shift):
    """An indicator of longer bars' closes, joined by their start. Without a shift, it leaks."""
    starts = f.timestamp.dt.floor(length)
    return starts.map(indicator(f.close.groupby(starts).last()).shift(shift))


def trend(close):
    return (close > close.ewm(span=10).mean()).astype(float)


def rsi(close):
    change = close.diff()
    return change.clip(lower=0).ewm(alpha=1 / 14).mean() / change.abs().ewm(alpha=1 / 14).mean()


def place(close, low, high):
    return (close - low) / (high - low)


def with_noise(values, correlation):
    noise = np.random.default_rng(0).standard_normal(len(values))
    return correlation * values / values.std() + (1 - correlation**2) ** 0.5 * noise


def minute(f):
    clock = f.timestamp.dt.tz_convert("America/Chicago").dt
    return 60 * clock.hour + clock.minute


def on_earlier_days(f, values):
    """The mean at this minute of the earlier days."""
    by_minute = values.fillna(0).groupby(minute(f))
    return (by_minute.cumsum() - values.fillna(0)) / by_minute.cumcount().replace(0, np.nan)


LEAKY = {
    "z-score within the day": lambda f: (
        (f.close - whole(f, "close", "mean")) / whole(f, "close", "std")
    ),
    "place in the day's range": lambda f: place(
        f.close, whole(f, "low", "min"), whole(f, "high", "max")
    ),
    "distance to the day's high": lambda f: whole(f, "high", "max") - f.close,
    "the day's close": lambda f: whole(f, "close", "last"),
    "the day's return": lambda f: whole(f, "close", "last") / whole(f, "open", "first") - 1,
    "the day's volume": lambda f: whole(f, "volume", "sum"),
    "hourly trend, unshifted": lambda f: slower(f, "1h", trend, 0),
    "15-minute RSI, unshifted": lambda f: slower(f, "15min", rsi, 0),
    "the next bar goes the same way": lambda f: f.close.diff() * f.close.diff().shift(-1) > 0,
    "up in 30 bars": lambda f: f.close.shift(-30) > f.close,
    "return over the next 700 bars": lambda f: f.close.shift(-700) / f.close - 1,
    "next 10 bars' return under noise": lambda f: with_noise(f.close.diff(10).shift(-10), 0.5),
    "centred mean": lambda f: f.close.rolling(21, center=True).mean(),
    "swing high": lambda f: f.high == f.high.rolling(41, center=True).max(),
    "next bar's volume": lambda f: f.volume.shift(-1),
    "volatility of the next 20 bars": lambda f: f.close.diff().rolling(20).std().shift(-20),
}
HONEST = {
    "z-score within the day so far": lambda f: (
        (f.close - (so_far := f.close.groupby(day(f)).expanding()).mean().droplevel(0))
        / so_far.std().droplevel(0)
    ),
    "place in the day's range so far": lambda f: place(
        f.close, whole(f, "low", "cummin"), whole(f, "high", "cummax")
    ),
    "the day's high so far": lambda f: whole(f, "high", "cummax"),
    "yesterday's close": lambda f: day(f).map(f.close.groupby(day(f)).last().shift()),
    "hourly trend, shifted": lambda f: slower(f, "1h", trend, 1),
    "15-minute RSI, shifted": lambda f: slower(f, "15min", rsi, 1),
    "last return": lambda f: f.close.pct_change(),
    "place in the bar": lambda f: place(f.close, f.low - 1e-9, f.high + 1e-9),
    "moving mean": lambda f: f.close.rolling(21).mean(),
    "on-balance volume": lambda f: (np.sign(f.close.diff()) * f.volume).cumsum(),
    "volume": lambda f: f.volume,
    "mean range": lambda f: (f.high - f.low).rolling(14).mean(),
    "minute of the day": minute,
    "next minute's usual volume": lambda f: on_earlier_days(f, f.volume.shift(-1)),
    "a release is due": lambda f: minute(f).isin([449, 509, 539]),
    # No real edge is at hand, so this stands in for one. No test could tell the two apart.
    "a modest edge": lambda f: with_noise(f.close.diff(3).shift(-3), 0.15),
}

"""Columns that users add to their bars, for `benchmarks.leaks`. Each is a function of a frame."""

import numpy as np
import pandas as pd
from scipy import signal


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


# The columns below were first tried on the finished check.


def smoothed(close, both_ways):
    low_pass = signal.butter(2, 0.05)
    return (signal.filtfilt if both_ways else signal.lfilter)(*low_pass, close - close.iloc[0])


def ahead(values, count, how):
    return values.rolling(count).agg(how).shift(-count)


def zigzag(f, repainted):
    """The direction of the swing: once a turn is confirmed, or redrawn back to the turn."""
    close, least = f.close.to_numpy(), 8 * f.close[:1000].diff().std()
    sides, side, extreme = np.zeros(len(close)), 1, 0
    for row, price in enumerate(close):
        if side * (price - close[extreme]) > 0:
            extreme = row
        elif side * (close[extreme] - price) > least:
            side = -side
            if repainted:
                sides[extreme:row] = side
            extreme = row
        sides[row] = side
    return sides


def first_barrier(f):
    moves = np.column_stack([f.close.shift(-n) - f.close for n in range(1, 61)])
    hit = np.abs(moves) >= 5 * f.close.diff().std()
    return np.where(hit.any(1), np.sign(moves[np.arange(len(f)), hit.argmax(1)]), 0)


def vwap(f, how):
    return whole(f.assign(paid=f.close * f.volume), "paid", how) / whole(f, "volume", how)


def macd(close):
    return close.ewm(span=12).mean() - close.ewm(span=26).mean()


def streak(f):
    side = np.sign(f.close.diff())
    return side * (side.groupby((side != side.shift()).cumsum()).cumcount() + 1)


def opening_high(f):
    """The high of the half hour after 8:30, on all bars of its day."""
    return whole(f.assign(x=f.high.where(minute(f).between(510, 539))), "x", "max")


LATER_LEAKY = {
    "filter run both ways": lambda f: smoothed(f.close, True) - f.close,
    "Savitzky-Golay slope": lambda f: signal.savgol_filter(f.close, 61, 3, deriv=1),
    "repainted zigzag": lambda f: zigzag(f, True),
    "triple-barrier label": first_barrier,
    "best gain in the next 60 bars": lambda f: ahead(f.high, 60, "max") - f.close,
    "Ichimoku's lagging span": lambda f: f.close.shift(-26) / f.close,
    "distance to the whole day's VWAP": lambda f: f.close - vwap(f, "sum"),
    "rank within the day": lambda f: f.close.groupby(day(f)).rank(pct=True),
    "the hour's low": lambda f: whole(f, "low", "min", "1h"),
    "4-hour MACD, unshifted": lambda f: slower(f, "4h", macd, 0),
    "interpolated half-hourly closes": lambda f: (
        f.close.where(minute(f) % 30 == 0).interpolate().pct_change()
    ),
    "RSI joined an hour early": lambda f: rsi(f.close).shift(-60),
    "mean of the rows in reverse order": lambda f: f.close[::-1].ewm(span=20).mean()[::-1],
    "a momentum trade would have won": lambda f: (
        (f.close.diff(20) > 0) & (f.close.shift(-15) > f.close)
    ),
    "bars until the day's low": lambda f: whole(f, "low", "idxmin") - f.index,
    "share of the hour's volume": lambda f: f.volume / whole(f, "volume", "sum", "1h"),
    "range of the next 10 bars": lambda f: ahead(f.high, 10, "max") - ahead(f.low, 10, "min"),
    "opening range, on the whole day": lambda f: f.close - opening_high(f),
}
LATER_HONEST = {
    "filter run forwards": lambda f: smoothed(f.close, False) - f.close,
    "confirmed zigzag": lambda f: zigzag(f, False),
    "confirmed swing high": lambda f: (
        f.high.where(f.high == f.high.rolling(41, center=True).max()).shift(20).ffill()
    ),
    "distance to the VWAP so far": lambda f: f.close - vwap(f, "cumsum"),
    "rank among the last 500 bars": lambda f: f.close.rolling(500).rank(pct=True),
    "the hour's low so far": lambda f: whole(f, "low", "cummin", "1h"),
    "4-hour MACD, shifted": lambda f: slower(f, "4h", macd, 1),
    "Ichimoku's leading span": lambda f: (
        (f.high.rolling(52).max() + f.low.rolling(52).min()).shift(26) / 2
    ),
    "Bollinger's %b": lambda f: (f.close - f.close.rolling(20).mean()) / f.close.rolling(20).std(),
    "stochastic": lambda f: place(f.close, f.low.rolling(14).min(), f.high.rolling(14).max()),
    "streak of bars": streak,
    "the last bar went the same way": lambda f: f.close.diff() * f.close.diff().shift() > 0,
    "the day's open": lambda f: whole(f, "open", "first"),
    "yesterday's volume": lambda f: day(f).map(f.volume.groupby(day(f)).sum().shift()),
    "opening range, once it is over": lambda f: (f.close - opening_high(f)).where(
        minute(f).between(540, 959), 0
    ),
    "GARCH-like variance": lambda f: (f.close.pct_change() ** 2).ewm(alpha=0.06).mean(),
    "days to the quarter's end": lambda f: 91 - day(f).dt.dayofyear % 91,
    "signed volume": lambda f: np.sign(f.close - f.open) * f.volume,
}

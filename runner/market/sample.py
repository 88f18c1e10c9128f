"""Generated ES-like bars, with trading hours and volatility clusters."""

from datetime import date, datetime, time, timedelta
from itertools import accumulate
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runner.market.bars import SCHEMA, Bars, Floats, Terms

TERMS = Terms(0.25, 50.0, 2.5, 1.0, "America/Chicago")  # $15 a side
SYNTHETIC = "These bars are synthetic: generated, not market data."
_SESSION_MINUTES = 23 * 60  # 17:00 to 16:00
_FIRST_SUNDAY = date(2025, 1, 5)
_START_PRICE = 5000.0
_NOISE = 2.5e-4  # typical standard deviation of a bar's log return
_PATH_STEPS = 4  # points inside a bar, from which its high and low come


def generate_bars(count: int = 30_000, seed: int = 0, edge: float = 0.0) -> Bars:
    """`count` one-minute bars. Prices have no drift, unless `edge` plants one.

    The planted drift is an AR(1) process with a half-life of 60 bars, whose standard deviation
    is `edge` times that of a bar's noise.
    """
    rng = np.random.default_rng(seed)
    hour = (17 + np.arange(count) % _SESSION_MINUTES / 60) % 24
    busy = np.where((hour >= 8.5) & (hour < 15), 1.4, 0.8)
    activity = busy * np.exp(0.35 * _ar1(rng, count, half_life=200))
    drift = edge * _ar1(rng, count, half_life=60)
    shocks = rng.standard_normal((count, _PATH_STEPS)) / np.sqrt(_PATH_STEPS)
    moves = _NOISE * activity[:, None] * (shocks + drift[:, None] / _PATH_STEPS)
    path = _START_PRICE * np.cumprod(1 + moves.ravel()).reshape(moves.shape)
    path = np.round(path / TERMS.tick_size) * TERMS.tick_size
    close = path[:, -1]
    opened = np.concatenate([[_START_PRICE], close[:-1]])
    high, low = np.maximum(opened, path.max(axis=1)), np.minimum(opened, path.min(axis=1))
    volume = np.ceil(400 * activity**2 * rng.lognormal(0, 0.4, count))
    table = pa.table([_trading_minutes(count), opened, high, low, close, volume], schema=SCHEMA)
    return Bars(table, 60.0, TERMS, "sample", rows=count, warnings=(SYNTHETIC,), synthetic=True)


def _ar1(rng: np.random.Generator, count: int, half_life: float) -> Floats:
    """A stationary AR(1) series of unit variance."""
    keep = 0.5 ** (1 / half_life)
    shocks = rng.standard_normal(count)
    shocks[1:] *= np.sqrt(1 - keep**2)
    return np.fromiter(accumulate(shocks.tolist(), lambda x, e: keep * x + e), np.float64, count)


def _trading_minutes(count: int) -> NDArray[np.int64]:
    zone = ZoneInfo(TERMS.exchange_zone)
    sessions = range(-(-count // _SESSION_MINUTES))
    evenings = (_FIRST_SUNDAY + timedelta(weeks=n // 5, days=n % 5) for n in sessions)
    opens = np.array([int(datetime.combine(d, time(17), zone).timestamp()) for d in evenings])
    seconds = opens[:, None] + 60 * np.arange(_SESSION_MINUTES)
    return np.asarray(seconds.ravel()[:count] * 10**9, np.int64)

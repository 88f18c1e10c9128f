"""Generated bars with columns of the user's own."""

import numpy as np
import pandas as pd

TERMS = ("dataset.tick_size=0.25", "dataset.point_value=50", "dataset.fee_usd=2.5")


def frame_with_flow(count=12_000, seed=0, edge=0.5, half_life=1.0):
    """Each bar drifts by the `flow` of the bar before. With a short half-life, prices hide it."""
    random = np.random.default_rng(seed)
    flow = pd.Series(random.standard_normal(count)).ewm(halflife=half_life).mean()
    flow /= flow.std()
    moves = 2.5 * (edge * flow.shift(fill_value=0) + random.standard_normal(count))
    close = (4 * (20_000 + moves.cumsum())).round() / 4
    stamps = pd.date_range("2025-01-06", periods=count, freq="min", tz="UTC")
    frame = pd.DataFrame({"timestamp": stamps, "open": close.shift(fill_value=20_000)})
    frame["high"] = np.maximum(frame["open"], close) + 0.25
    frame["low"] = np.minimum(frame["open"], close) - 0.25
    frame["close"], frame["volume"] = close, random.integers(100, 900, count)
    return frame.assign(flow=100 + 7 * flow)


def saved(frame, path="bars.parquet", **options):
    """The overrides that name a frame, once it is a file."""
    frame.to_csv(path, index=False, **options) if path.endswith(".csv") else frame.to_parquet(path)
    return (f"dataset.path={path}", *TERMS)

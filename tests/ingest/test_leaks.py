"""The check of own columns, on generated bars."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import leak_columns
from benchmarks.leaks import clues
from runner.errors import InputError
from runner.ingest.load import load_bars
from runner.market.bars import SUSPECT
from runner.market.sample import generate_bars
from runner.market.spec import DatasetSpec
from tests.columns import frame_with_flow

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]


def named(frame, *features, **keys):
    """The columns that reading names as suspects."""
    frame.to_parquet("a.parquet")
    warnings = load_bars(DatasetSpec(path="a.parquet", features=features, **keys)).warnings
    return {
        name for name in features for text in warnings if SUSPECT in text and repr(name) in text
    }


def first_barrier(close, width=8, most=40):
    """The triple-barrier label."""
    moves = np.column_stack([close.shift(-n) - close for n in range(1, most + 1)])
    hit = np.abs(moves) >= width
    return np.where(hit.any(1), np.sign(moves[np.arange(len(close)), hit.argmax(1)]), 0)


def over(frame, length):
    """The return of a longer bar, on each of the bars within it."""
    bars = frame.groupby(frame.timestamp.dt.floor(length))
    return bars.close.transform("last") / bars.open.transform("first")


LABELS = {
    "the next return": lambda f: f.close.pct_change().shift(-1),
    "a return over 5 bars": lambda f: np.log(f.close.shift(-5) / f.close),
    "a return over 700 bars": lambda f: f.close.shift(-700) - f.close,
    "up or not": lambda f: (f.close.shift(-1) > f.close).astype(int),
    "down in 30 bars": lambda f: (f.close.shift(-30) < f.close).astype(int),
    "the next close": lambda f: f.close.shift(-1),
    "a later close": lambda f: f.close.shift(-45),
    "the next high": lambda f: f.high.shift(-1),
    "a centred mean": lambda f: f.close.rolling(21, center=True).mean(),
    "the distance from it": lambda f: f.close - f.close.rolling(21, center=True).mean(),
    "the day's return": lambda f: over(f, "1D"),
    "the return of 4 hours": lambda f: over(f, "4h"),
    "the return of 5 minutes": lambda f: over(f, "5min"),
    "the sign of 15 minutes' return": lambda f: np.sign(over(f, "15min") - 1),
    "the first barrier": lambda f: first_barrier(f.close),
    "the size of the next move": lambda f: (f.close.shift(-5) - f.close).abs(),
    "a label in the last bars alone": lambda f: (
        f.close.diff(3).shift(-3).where(f.index > 10_000, 0)
    ),
}
HONEST = {
    "flow": lambda f: f.flow,
    "the last return": lambda f: f.close.pct_change(),
    "momentum": lambda f: f.close.diff(30),
    "a mean": lambda f: f.close.rolling(21).mean(),
    "the distance from it": lambda f: f.close - f.close.rolling(21).mean(),
    "the highest so far": lambda f: f.high.cummax(),
    "the last hour's return": lambda f: over(f, "1h").where(f.timestamp.dt.minute == 59).ffill(),
    "the hour's first flow": lambda f: f.flow.where(f.timestamp.dt.minute == 0).ffill(),
    "the hour": lambda f: f.timestamp.dt.hour,
    "a counter": lambda f: np.arange(len(f)),
    "volatility": lambda f: f.close.diff().rolling(20).std(),
    "a rare flag": lambda f: f.index % 997 == 0,
}


PLAIN = {
    "the next return",
    "a return over 700 bars",
    "up or not",
    "a later close",
    "the day's return",
}


@pytest.mark.parametrize("label", LABELS)
def test_a_column_that_holds_the_future_is_refused_or_named(label):
    frame = frame_with_flow(edge=0).assign(sly=LABELS[label])
    try:
        found, refusal = named(frame, "flow", "sly"), ""
    except InputError as error:
        found, refusal = set(), str(error)
    assert "'sly' holds the future" in refusal or (found == {"sly"} and label not in PLAIN)
    assert not named(frame, "flow", target="sly")


def test_leaks_that_no_correlation_shows_are_found():
    kinds = ("z-score within the day", "place in the day's range", "hourly trend, unshifted")
    kinds += (
        "the next bar goes the same way",
        "swing high",
        "next bar's volume",
        "the day's volume",
    )
    kinds += ("distance to the day's high",)
    found = clues(generate_bars(50_000), {kind: leak_columns.LEAKY[kind] for kind in kinds})
    assert found.keys() == {*kinds}


@pytest.mark.parametrize("edge", [0, 0.3])
def test_columns_of_earlier_bars_pass_even_where_prices_or_their_size_can_be_foretold(edge):
    assert not clues(generate_bars(15_000, edge=edge), leak_columns.HONEST)


@pytest.mark.parametrize(
    ("edge", "half_life", "suspect"),
    [
        (0, 1, False),
        (0.2, 0.01, False),
        (0.15, 1, False),
        (0.05, 20, False),
        (0.5, 0.01, True),
        (0.3, 60, True),
    ],
)
def test_a_modest_edge_passes_and_one_beyond_real_markets_is_named_but_not_refused(
    edge, half_life, suspect
):
    frame = frame_with_flow(edge=edge, half_life=half_life).assign(**HONEST)
    found = named(frame, *HONEST)
    assert ("flow" in found) == suspect and found <= {"flow", "the hour's first flow"}


@pytest.mark.parametrize(("step", "growth"), [("1D", 1), ("1h", 1.01)])
def test_volume_is_no_suspect_on_daily_bars_or_where_it_keeps_growing(step, growth):
    frame = frame_with_flow(1500, edge=0)
    frame["timestamp"] = pd.date_range("2020-01-06", periods=1500, freq=step, tz="UTC")
    frame["volume"] = (frame.volume * growth ** frame.index.to_numpy()).round()
    assert not named(frame.assign(copy=frame.volume), "copy")


@pytest.mark.parametrize("leaky", [slice(4000), slice(-2000, None)])
def test_a_leak_at_either_end_of_many_bars_is_found(monkeypatch, leaky):
    monkeypatch.setattr("runner.ingest.leaks._MOST_ROWS", 3000)
    frame = frame_with_flow(edge=0).assign(sly=0.0)
    frame.loc[frame.index[leaky], "sly"] = frame.close.diff().shift(-1)
    with pytest.raises(InputError, match="'sly' holds the future"):
        named(frame, "sly")


@pytest.mark.parametrize("count", [2, 29, 30, 200, 2000])
def test_few_bars_and_odd_columns_are_no_suspects(count):
    odd = {"still": 0.0, "huge": lambda f: 1e15 * f.flow, "step": lambda f: f.index > count / 2}
    odd["late"] = lambda f: f.close.where(f.index >= count // 5)
    frame = frame_with_flow(count, edge=0).assign(volume=0, **odd)
    assert not named(frame, "flow", *odd, tick_size=0.25)

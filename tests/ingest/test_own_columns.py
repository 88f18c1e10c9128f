import numpy as np
import pandas as pd
import pytest

import runner
from runner.errors import InputError
from runner.ingest.load import load_bars
from runner.market.dataset import dataset_for
from runner.market.spec import DatasetSpec
from runner.market.splits import split, split_bars
from tests.columns import frame_with_flow, saved

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore::UserWarning")]
DAY = 86_400 * 10**9


def read(frame, path="bars.csv", options=None, **keys):
    saved(frame, path, **options or {})
    return load_bars(DatasetSpec(path=path, **keys))


@pytest.mark.parametrize(
    ("path", "options"),
    [("a.csv", {}), ("a.csv", {"sep": ";", "decimal": ","}), ("a.parquet", {})],
)
def test_they_stay_with_their_rows_whatever_the_format_and_the_order(path, options):
    frame = frame_with_flow(300).assign(
        Flag=lambda f: f.volume > 500, small=lambda f: -1e-9 * f.flow
    )
    messy = pd.concat([frame, frame[10:20]]).sample(frac=1, random_state=0)
    bars = read(messy, path, options, features=("flow", "flag", "small"))
    assert bars.column("flow").tolist() == frame.flow.tolist()
    assert bars.column("small").tolist() == frame.small.tolist()
    assert bars.column("flag").tolist() == frame.Flag.astype(float).tolist()


def test_whole_prices_leave_the_decimal_mark_to_the_column():
    frame = frame_with_flow(300).round({"flow": 2})
    frame[["open", "high", "low", "close"]] = (frame[["open", "high", "low", "close"]] * 4).astype(
        int
    )
    bars = read(frame, options={"sep": ";", "decimal": ","}, features=("flow",))
    assert bars.column("flow").tolist() == frame.flow.tolist()


def test_a_longer_bar_has_the_last_value_and_a_roll_that_of_its_contract():
    frame = frame_with_flow(3 * 1440)
    assert read(frame, features=("flow",), resample="5m").column("flow").tolist() == [
        *frame.flow[4::5]
    ]

    later = frame.assign(
        symbol="ESM5", flow=-frame.flow, volume=np.where(frame.index < 1440, 1, 5000)
    )
    bars = read(pd.concat([frame.assign(symbol="ESH5"), later]), features=("flow",))
    assert len(bars.rolls) == 1
    assert ((bars.column("flow") < 0) == (bars.stamps() >= bars.rolls[0])).all()


def test_they_are_scaled_on_the_training_part_and_an_empty_cell_gets_its_mean():
    frame = frame_with_flow(4000).assign(flow=lambda f: f.flow + 1e12)
    frame.loc[1000, "flow"], frame.loc[3000:, "flow"] = np.nan, 2e12
    spec = DatasetSpec(path="bars.parquet", features=("flow",))
    bars = read(frame, spec.path, features=spec.features)
    dataset = dataset_for(bars, spec)
    column = dataset.features.values[:, dataset.feature_set.names.index("flow")]
    train = column[dataset.splits.train]
    assert (train.mean(), train.std()) == pytest.approx((0, 1), abs=0.01)
    assert column[1000] == 0 and (column[3000:] == 5).all()
    assert any("no value in 1 bar" in warning for warning in bars.warnings)


@pytest.mark.parametrize("path", ["a.csv", "a.parquet"])
@pytest.mark.parametrize(
    ("column", "complaint"),
    [
        (lambda f: f.drop(columns="flow"), "no column named 'flow'"),
        (lambda f: f.assign(flow="high"), "'flow' holds text"),
        (lambda f: f.assign(flow=f.flow.astype(str).mask(f.index == 7, "oops")), "'oops' at"),
        (lambda f: f.assign(flow=f.timestamp), "'flow' holds text"),
        (lambda f: f.assign(flow=f.flow.where(f.index % 3 == 0)), "'flow' is mostly empty"),
    ],
)
def test_a_missing_textual_or_mostly_empty_column_is_refused(column, complaint, path):
    with pytest.raises(InputError, match=complaint):
        read(column(frame_with_flow(300)), path, features=("flow",))


@pytest.mark.parametrize(
    "keys",
    [{"features": ("Close",)}, {"features": ("a", "A")}, {"features": ("a",), "target": "a"}],
)
def test_a_column_is_named_once(keys):
    with pytest.raises(InputError, match="is not possible"):
        DatasetSpec(path="a.csv", **keys)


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


@pytest.mark.parametrize("label", LABELS)
def test_a_column_that_holds_the_future_is_named(label):
    frame = frame_with_flow(edge=0).assign(sly=LABELS[label])
    with pytest.raises(InputError, match="'sly' holds the future"):
        runner.read_bars(frame, features=["flow", "sly"])
    assert "sly" in runner.read_bars(frame, target="sly").column_names


@pytest.mark.parametrize(
    ("edge", "half_life"), [(0, 1), (0.5, 1), (0.3, 60), (0.5, 10), (0.5, 0.01)]
)
def test_honest_columns_pass_and_a_strong_one_gets_a_warning(edge, half_life):
    frame = frame_with_flow(edge=edge, half_life=half_life).assign(**HONEST)
    warnings = read(frame, "a.parquet", features=tuple(HONEST)).warnings
    assert any("'flow' may hold the future" in text for text in warnings) == bool(edge)


def test_honest_columns_on_real_bars_get_no_warning(shared_data):
    for file in sorted((shared_data / "bars").glob("*.parquet")):
        frame = runner.read_bars(file).to_pandas().assign(flow=lambda f: f.volume).assign(**HONEST)
        warnings = read(frame, "a.parquet", features=tuple(HONEST)).warnings
        assert not any("future" in text for text in warnings)
        with pytest.raises(InputError, match="holds the future"):
            runner.read_bars(frame.assign(sly=LABELS["up or not"]), features="sly")


def test_parts_have_the_days_that_are_asked_for():
    bars = read(frame_with_flow(10 * 1440), "a.parquet")
    assert split_bars(bars, DatasetSpec()) == split(len(bars), 5)
    parts = split_bars(bars, DatasetSpec(validation_days=3, test_days=2))
    assert (parts.validation.start, parts.test.start) == (5 * 1440, 8 * 1440)
    assert parts.train.stop == parts.validation.start - 5
    assert len(split_bars(bars, DatasetSpec(test_days=1)).validation) == 2160 - 5
    with pytest.raises(InputError, match="span 10 days"):
        split_bars(bars, DatasetSpec(test_days=30))

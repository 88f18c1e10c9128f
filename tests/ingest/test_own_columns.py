import numpy as np
import pandas as pd
import pytest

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


def test_parts_have_the_days_that_are_asked_for():
    bars = read(frame_with_flow(10 * 1440), "a.parquet")
    assert split_bars(bars, DatasetSpec()) == split(len(bars), 5)
    parts = split_bars(bars, DatasetSpec(validation_days=3, test_days=2))
    assert (parts.validation.start, parts.test.start) == (5 * 1440, 8 * 1440)
    assert parts.train.stop == parts.validation.start - 5
    assert len(split_bars(bars, DatasetSpec(test_days=1)).validation) == 2160 - 5
    with pytest.raises(InputError, match="span 10 days"):
        split_bars(bars, DatasetSpec(test_days=30))

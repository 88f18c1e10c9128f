"""A finished model: bars in, positions and forecasts out, on a CPU."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runner.ingest.frames import Frame, is_frame, read_bars
from runner.ingest.jumps import likely_rolls
from runner.market.bars import PRICES, Bars, from_iso, is_clean
from runner.market.clock import SECOND
from runner.market.dataset import Dataset, Target, make_dataset
from runner.market.features import FeatureSet
from runner.market.splits import Splits
from runner.market.trading_hours import TradingHours
from runner.predict.history import History
from runner.predict.recent import accept
from runner.result import ModelFacts
from runner.space import Point
from runner.store.files import Store
from runner.train.rule import Rule

QUANTILE_COLUMNS = ("q10", "q50", "q90")


class Predictor(ABC):
    """Get one from `runner.load`. Each kind of model has a subclass, and all else sees this."""

    kind: ClassVar[str]  # its key in `runner.kinds.KINDS`
    gives_positions = True  # only a program may not
    uses_all_bars = False  # if so, `bars_needed` is only the fewest that it takes

    def __init__(self, facts: ModelFacts) -> None:
        self.facts, self.history = facts, History()
        self.feature_set = FeatureSet.of(facts)
        self.target = Target(**facts["target"]) if "target" in facts else None

    @property
    def settings(self) -> Point:
        """Those of the winning trial."""
        return dict(self.facts["params"])

    @property
    def features(self) -> tuple[str, ...]:
        """The names of all that it sees of a bar."""
        return self.feature_set.names

    @property
    def own_features(self) -> tuple[str, ...]:
        """The columns that bars must have besides their prices and volume."""
        return self.feature_set.own

    @property
    def hours(self) -> TradingHours:
        """When it may hold a position."""
        return TradingHours(**self.facts.get("trading", {}))

    def under(self, hours: TradingHours) -> Self:
        """The same model, keeping other hours."""
        return self.with_facts(self.facts | {"trading": asdict(hours)})

    def with_facts(self, facts: ModelFacts) -> Self:
        other = copy.copy(self)
        other.facts = facts
        return other

    def with_history(self, files: Mapping[str, bytes], folder: Store, store: Store) -> Self:
        """Read its history from the bundle at `folder`. Its run may be in `store`."""
        self.history = History.of(files, [folder.parent.parent, store])
        return self

    def dataset_of(self, bars: Bars, splits: Splits | None = None) -> Dataset:
        """Other bars, made ready for learning as its own were."""
        target = self.target.name if self.target else None
        dataset = make_dataset(bars, self.facts["horizon"], self.feature_set, target, splits=splits)
        return dataset.under(self.hours)

    def learnt_rows(self, bars: Bars) -> range:
        """The rows of `bars` that lie in the period which it was trained or tuned on.

        A bundle without `first_trained_bar` counts as having learnt from all earlier bars.
        """
        if bars.synthetic != self.facts["synthetic"]:
            return range(0)
        first = self.facts.get("first_trained_bar")
        start = int(np.searchsorted(bars.stamps(), from_iso(first))) if first else 0
        return range(start, bars.row_after(self.facts["last_tuned_bar"]))

    @property
    def run_id(self) -> str | None:
        return self.history.run_id

    @property
    def verdict(self) -> str | None:
        """`edge` or `no_edge`. A refit has none."""
        return self.history.verdict

    @property
    def verdict_text(self) -> str:
        return self.history.verdict_text

    def __repr__(self) -> str:
        subject = f"{self.facts['model']} on {self.facts['instrument'] or 'bars'}"
        return f"<{subject}, run {self.run_id}, verdict {self.verdict}>"

    @property
    @abstractmethod
    def bars_needed(self) -> int:
        """A row's prediction depends on this many bars, its own being the last, and on no other."""

    @abstractmethod
    def predict(self, table: Frame) -> pa.Table:
        """A row for each bar but the first `bars_needed - 1`.

        `position` is -1, 0 or 1, to be filled at the next bar's open. Forecasters add `q10`, `q50`
        and `q90`: quantiles of the log return over their horizon, or of `dataset.target`.

        A frame of pandas or polars is first read as the model's own bars were.
        """

    def bars_from(self, table: Frame) -> Bars:
        """The bars that `predict` takes a table for."""
        if is_frame(table) and not isinstance(table, pa.Table):
            table = read_bars(table, **self.history.reading, features=self.own_features)
        bars = accept(table, self.facts, self.own_features, fewest=self.bars_needed)
        if is_clean(table) or "auto" not in self.history.reading.get("rolls", ()):
            return bars
        prices, step = [bars.column(name) for name in PRICES], round(bars.interval_s * SECOND)
        rolls = {*bars.rolls, *likely_rolls(bars.stamps(), prices, step)}
        return replace(bars, rolls=tuple(sorted(rolls)))

    @property
    def stays_flat(self) -> bool:
        """Whether it never trades, because validation gave no evidence that trading pays."""
        return self.facts["rule"] == asdict(Rule())


def predict_rows(predictor: Predictor, bars: Bars, rows: range) -> pa.Table:
    """Through `predict` itself, so that what is judged is what the user gets."""
    first = rows.start - predictor.bars_needed + 1
    start = 0 if predictor.uses_all_bars else first
    return predictor.predict(bars.to_table().slice(start, rows.stop - start)).slice(first - start)


def quantiles_of(predictions: pa.Table) -> NDArray[np.float64]:
    """A forecaster's predictions as (rows, 3)."""
    return np.column_stack([predictions[name] for name in QUANTILE_COLUMNS])

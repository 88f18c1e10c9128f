"""A model that we train ourselves, on our own features: a network or trees."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from runner.ingest.frames import Frame
from runner.market.bars import SCHEMA
from runner.market.dataset import Dataset
from runner.market.features import Features, Scaler
from runner.market.formulas import WINDOW
from runner.market.positions import MEMORY, with_memory
from runner.predict.facts import FACTS
from runner.predict.predictor import QUANTILE_COLUMNS, Predictor
from runner.result import ModelFacts
from runner.space import Point
from runner.store.bundle import WEIGHTS
from runner.store.checkpoints import pack
from runner.store.files import Store, to_json
from runner.train.rule import Candidates, Rule, candidate_rules, choose_rule
from runner.train.spec import ModelSpec

Weights: TypeAlias = Mapping[str, Tensor]


class NativePredictor(Predictor):
    """A subclass gives the quantiles, and this class turns them into positions."""

    lookback = 1  # the rows of features that one forecast reads
    forecasts = True  # an agent does not, and overrides `_candidates` and `_columns`
    exact_share: ClassVar[float] = 1.0  # of the bars, whose quantiles an export must reproduce

    def __init__(self, facts: ModelFacts, weights: Weights) -> None:
        super().__init__(facts)
        self.weights = dict(weights)

    @classmethod
    def restore(cls, facts: ModelFacts, weights: Weights, folder: Store) -> Self:
        """The model of the bundle at `folder`."""
        return cls(facts, weights)

    @classmethod
    @abstractmethod
    def assemble(
        cls, model: ModelSpec, params: Point, members: Sequence[Weights], dataset: Dataset
    ) -> Self:
        """The model that averages what one or more seeds have learnt. It has no rule yet."""

    @abstractmethod
    def forecast(self, features: Features, rows: range) -> NDArray[np.float32]:
        """The quantiles, in order: (rows, 3)."""

    def choose_rule(self, dataset: Dataset, rivals: int = 1, require_evidence: bool = True) -> Self:
        """A copy with the rule that validation speaks for. `train/rule.py` explains the test."""
        rule, test = choose_rule(dataset, self._candidates(dataset), rivals, require_evidence)
        return self.with_facts(self.facts | {"rule": rule, "significance": test})

    def unrestrained(self) -> Self | None:
        """The model with its best rule, if that made a profit but lacked the evidence to trade."""
        best = self.facts.get("significance")
        if not (self.stays_flat and best and best["net_usd"] > 0):
            return None
        return self.with_facts(self.facts | {"rule": best["rule"]})

    @property
    def bars_needed(self) -> int:
        return WINDOW + self.lookback + MEMORY - 2

    @property
    def rule(self) -> Rule:
        return Rule(**self.facts["rule"] or {})

    def predict(self, table: Frame) -> pa.Table:
        bars = self.bars_from(table)
        features = self.feature_set.make(bars, Scaler(**self.facts["scaler"]))
        features = self.target.applied_to(features) if self.target else features
        features = features.under(self.hours, bars.terms.exchange_zone)
        rows = range(self.bars_needed - 1, len(bars))
        stamps = pa.array(features.stamps[rows.start :], SCHEMA[0].type)
        return pa.table({"timestamp": stamps} | self._columns(features, rows))

    def to_files(self) -> dict[str, bytes]:
        """The files of a bundle that `load` needs."""
        facts = {**self.facts, "bars_needed": self.bars_needed}
        return {WEIGHTS: pack(self.weights), FACTS: to_json(facts)}

    def _candidates(self, dataset: Dataset) -> Candidates:
        rows = with_memory(dataset.splits.validation)
        return candidate_rules(dataset, self.forecast(dataset.features, rows))

    def _columns(self, features: Features, rows: range) -> dict[str, NDArray[Any]]:
        quantiles = self.forecast(features, with_memory(rows))
        centre = self.target.centre if self.target else 0.0
        tradable = features.tradable[with_memory(rows).start :]
        named = zip(QUANTILE_COLUMNS, quantiles[MEMORY - 1 :].T.astype(np.float64), strict=True)
        return {"position": self.rule.positions(quantiles, centre, tradable), **dict(named)}

"""A trained program: its files, and the command that turns them and bars into positions."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from runner.errors import InputError, UnsuitedError
from runner.ingest.frames import Frame
from runner.kinds.program import library
from runner.kinds.program.positions import predicting
from runner.kinds.program.program import Program, table_for
from runner.market.bars import SCHEMA
from runner.market.formulas import WINDOW
from runner.market.positions import MEMORY
from runner.predict.facts import FACTS, read_facts
from runner.predict.history import History
from runner.predict.predictor import Predictor
from runner.result import ModelFacts
from runner.store.bundle import trees_in
from runner.store.files import Store, to_json
from runner.store.tree import LISTING, Tree
from runner.train.spec import ModelSpec


class ProgramPredictor(Predictor):
    """`facts["program"]` has its `key` in the library, its `numbers`, and whether it `predicts`."""

    kind = "program"
    uses_all_bars = True

    def __init__(self, facts: ModelFacts, tree: Tree, model: ModelSpec | None = None) -> None:
        super().__init__(facts)
        self.tree, self.model = tree, model
        self.gives_positions = facts["program"]["predicts"]

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], folder: Store, store: Store) -> Self:
        if LISTING not in files:
            raise InputError(
                f"{folder.root} has only the program's files, and nothing on its market. To add "
                "that, repeat the run's command with promote=true. It does not train again."
            )
        predictor = cls(read_facts(files, folder), trees_in(folder, files)["."])
        predictor.history = History.of(files, [folder.parent.parent, store])
        return predictor

    def to_files(self) -> dict[str, bytes]:
        return {FACTS: to_json(self.facts), LISTING: self.tree.listing()}

    def program(self) -> Program:
        """Its source is looked for only now, since a rollback or a copy needs none."""
        facts, own = self.facts, self.facts["program"]
        model = self.model or library.find(own["key"], facts["model"], facts["params"])
        return Program.of(model, {name: int(value) for name, value in own["numbers"].items()})

    @property
    def bars_needed(self) -> int:
        return WINDOW + MEMORY - 1  # as for an agent, so that the baselines are ready

    def predict(self, table: Frame) -> pa.Table:
        if not self.gives_positions:
            raise UnsuitedError(
                f"{self.facts['model']} was trained without a predict command, so it gives no "
                "positions. Add one to its YAML, and train again."
            )
        bars, first = self.bars_from(table), self.bars_needed - 1
        positions = np.zeros(len(bars) - first, np.int8)
        if not self.stays_flat:
            with predicting(self.program(), self.settings, self.tree) as predict:
                positions = predict(table_for(bars), first)
        tradable = self.hours.tradable(bars.stamps(), bars.interval_s, bars.terms.exchange_zone)
        stamps = pa.array(bars.stamps()[first:], SCHEMA[0].type)
        return pa.table({"timestamp": stamps, "position": positions * tradable[first:]})

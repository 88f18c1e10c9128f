"""A trained program: the positions that it takes, and the test that they use no later bar."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from runner.errors import InputError, TrialError, UnsuitedError
from runner.ingest.frames import Frame
from runner.kinds.program import library
from runner.kinds.program.arguments import PATHS, places
from runner.kinds.program.outputs import declared
from runner.kinds.program.process import how_it_ended, scratch_folder
from runner.kinds.program.program import Program, Restore, mirror, table_for
from runner.kinds.program.workload import ProgramWorkload
from runner.market.bars import SCHEMA, Floats, iso
from runner.market.dataset import Dataset
from runner.market.formulas import WINDOW
from runner.market.positions import MEMORY
from runner.predict.facts import FACTS, read_facts
from runner.predict.predictor import Predictor
from runner.result import ModelFacts
from runner.space import Point
from runner.store.bundle import trees_in
from runner.store.files import Store, to_json
from runner.store.tree import LISTING, ROOTS, Tree
from runner.train.spec import ModelSpec

Positions = NDArray[np.int8]
Predict = Callable[[pa.Table, int], Positions]  # from bars, the positions from some row on
_SPREAD, _LUCKIEST = 4, 3  # cuts of each kind
_LEADS = (1, 10)  # the bars over which luck is measured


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
        return predictor.with_history(files, folder, store)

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


@contextmanager
def predicting(program: Program, params: Point, tree: Tree) -> Iterator[Predict]:
    """Fetch a trial's files once, for any number of calls."""

    def restore(roots: Mapping[str, Path]) -> None:
        for root in (root for root in ROOTS if (saved / root).exists()):
            mirror(saved / root, roots[root])

    with scratch_folder() as saved:
        declared(tree, program.model).restore({root: saved / root for root in ROOTS})
        yield partial(_positions, program, params, restore)


def try_predicting(workload: ProgramWorkload, dataset: Dataset) -> None:
    """Train for one epoch and check the predict command, before the search. Fixing the program
    starts a new run, so a fault found after the search would waste all of it."""
    model, program, bars = workload.model, workload.program, workload.bars
    if "epochs" not in places(model.command):
        return
    brief = model.params | {"epochs": 1}
    with program.start(model.command, brief, bars) as (process, outputs), scratch_folder() as aside:
        if process.wait(model.hang_seconds) != 0:
            return  # the trials themselves will say what is wrong
        tree = outputs.store(outputs.snapshot(), Store.at(aside), "objects")
        rows = range(len(bars) - len(dataset.splits.validation) // 2, len(bars))
        with predicting(program, brief, tree) as predict:
            causal_positions(predict, bars, dataset, rows)


def causal_positions(predict: Predict, bars: pa.Table, dataset: Dataset, rows: range) -> Positions:
    """The position for each of `rows`. Refuses a program whose positions depend on later bars."""
    bars = bars.drop_columns([dataset.target.name] if dataset.target else [])
    whole = predict(bars.slice(0, rows.stop), rows.start)
    for cut in _cuts(whole, dataset.moves_usd[rows.start : rows.stop]):
        part = predict(bars.slice(0, rows[cut] + 1), rows.start)
        if len(wrong := np.flatnonzero(part != whole[: cut + 1])):
            stamp = iso(bars["timestamp"][rows[wrong[0]]].value)
            raise InputError(
                f"The program is not causal: its position at {stamp} changes when later bars are "
                "taken away, so it gets no verdict.\nEach position must come from its own bar and "
                "earlier ones, with no randomness. Correct the program."
            )
    return whole


def _cuts(positions: Positions, moves: Floats) -> list[int]:
    """The rows at which to end the bars. A program that peeks does so where that pays best: where
    it changed its position, or kept it, just before a large move."""
    held, change = positions.astype(float), np.diff(positions, prepend=positions[:1]).astype(float)
    cuts = []
    for lead in _LEADS:
        ahead = np.convolve(moves, np.ones(lead))[lead - 1 :]
        dodged = (held == 0) * abs(ahead)
        for luck in (change * ahead, (held == 0) * change * ahead, held * ahead, dodged):
            cuts += [row for row in np.argsort(-luck)[: _LUCKIEST - (lead > 1)] if luck[row] > 0]
    for rows in (np.flatnonzero(change), np.arange(len(positions) - 1)):
        cuts += [rows[n * (len(rows) - 1) // (_SPREAD - 1)] for n in range(_SPREAD) if len(rows)]
    return list(dict.fromkeys(map(int, cuts)))


def _positions(
    program: Program, params: Point, restore: Restore, bars: pa.Table, first: int
) -> Positions:
    model = program.model
    with program.start(model.predict, params, bars, restore) as (process, _):
        if (code := process.wait(model.hang_seconds)) != 0:
            how = "hung" if code is None else how_it_ended(code)
            raise TrialError(f"The predict command of {model.name} {how}.{process.last_lines()}")
        try:
            written = pyarrow.csv.read_csv(process.scratch / PATHS["positions"])
            column = written["position"].cast(pa.float64())
        except (OSError, KeyError, pa.ArrowException) as error:
            raise _misread(model.name, f"it could not be read ({error})") from error
    if len(column) != len(bars):
        raise _misread(model.name, f"it has {len(column):,} rows for {len(bars):,} bars")
    positions = np.asarray(column)[first:]
    if len(odd := positions[~np.isin(positions, (-1, 0, 1))]):
        raise _misread(model.name, f"it holds {odd[0]:g}")
    return positions.astype(np.int8)


def _misread(name: str, fault: str) -> InputError:
    return InputError(
        f"The predict command of {name} must write {{positions}} as CSV, with a column headed "
        f"position and -1, 0 or 1 for every bar, but {fault}."
    )

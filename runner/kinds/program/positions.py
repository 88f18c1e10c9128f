"""The positions that a trained program takes, and the test that they use no later bar."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from runner.errors import InputError, TrialError
from runner.kinds.program.arguments import PATHS, places
from runner.kinds.program.outputs import declared
from runner.kinds.program.process import how_it_ended, scratch_folder
from runner.kinds.program.program import Program, Restore, mirror
from runner.kinds.program.workload import ProgramWorkload
from runner.market.bars import Floats, iso
from runner.market.dataset import Dataset
from runner.space import Point
from runner.store.files import Store
from runner.store.tree import ROOTS, Tree

Positions = NDArray[np.int8]
Predict = Callable[[pa.Table, int], Positions]  # from bars, the positions from some row on
_SPREAD, _LUCKIEST = 4, 3  # cuts of each kind
_LEADS = (1, 10)  # the bars over which luck is measured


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

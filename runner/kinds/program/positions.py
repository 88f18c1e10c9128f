"""The positions that a trained program takes on the test part, tested for causality."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from runner.errors import InputError, TrialError
from runner.kinds.program.arguments import PATHS, places
from runner.kinds.program.files import Files, read_folder
from runner.kinds.program.process import how_it_ended
from runner.kinds.program.workload import ProgramWorkload, table_for
from runner.market.bars import Bars, iso
from runner.market.dataset import Dataset
from runner.space import Point

_CUTS = 6  # of each kind: spread evenly, and where the position changes


def try_predicting(workload: ProgramWorkload, dataset: Dataset) -> None:
    """Train for one epoch and check the predict command on validation, before the search. Fixing
    the program starts a new run, so a fault found after the search would waste all of it."""
    model = workload.model
    if "epochs" not in places(model.command):
        return
    brief = model.params | {"epochs": 1}
    with workload.start(model.command, brief, workload.bars, {}) as process:
        if process.wait(model.hang_seconds) != 0:
            return  # the trials themselves will say what is wrong
        saved = read_folder(process.folder)
    bars = _without_target(workload.bars, dataset)
    _causal_positions(workload, brief, saved, bars, dataset.splits.validation)


def predict_test(
    workload: ProgramWorkload, params: Point, saved: Files, bars: Bars, dataset: Dataset
) -> pa.Table:
    table, rows = _without_target(table_for(bars), dataset), dataset.splits.test
    return pa.table({"position": _causal_positions(workload, params, saved, table, rows)})


def _without_target(bars: pa.Table, dataset: Dataset) -> pa.Table:
    return bars.drop_columns([dataset.target.name] if dataset.target else [])


def _causal_positions(
    workload: ProgramWorkload, params: Point, saved: Files, bars: pa.Table, rows: range
) -> NDArray[np.int8]:
    """The position for each of `rows`. Refuses a program whose positions depend on later bars."""
    whole = _positions(workload, params, saved, bars.slice(0, rows.stop), rows.start)
    changes = np.flatnonzero(np.diff(whole)) + 1
    kinds = (each for each in (np.arange(len(rows) - 1), changes) if len(each))
    cuts = {int(each[n * (len(each) - 1) // (_CUTS - 1)]) for each in kinds for n in range(_CUTS)}
    for cut in sorted(cuts):
        part = _positions(workload, params, saved, bars.slice(0, rows[cut] + 1), rows.start)
        if len(wrong := np.flatnonzero(part != whole[: cut + 1])):
            stamp = iso(bars["timestamp"][rows[wrong[0]]].value)
            raise InputError(
                f"The program {workload.model.name} is not causal: its position at {stamp} changes "
                "when later bars are taken away, so it gets no verdict.\nEach position must come "
                "from its own bar and earlier ones, with no randomness. Correct the program."
            )
    return whole[: len(rows)]


def _positions(
    workload: ProgramWorkload, params: Point, saved: Files, bars: pa.Table, first: int
) -> NDArray[np.int8]:
    model = workload.model
    with workload.start(model.predict, params, bars, saved) as process:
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

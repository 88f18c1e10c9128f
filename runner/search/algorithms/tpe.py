"""Optuna's tree-structured Parzen estimator, to compare the swarm with."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from runner.errors import InputError
from runner.search.algorithms.encoding import Choices, Numbers, UnitCube
from runner.space import Point, Value

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

_ATTEMPTS = 8  # on a grid, TPE often asks for a point that it has had before


def propose(
    cube: UnitCube, seed: int, points: Sequence[Point], losses: Sequence[float | None]
) -> Iterator[Point]:
    """Yield TPE's suggestion after these trials, then others in case it repeats a trial."""
    try:
        import optuna
    except ImportError:
        raise InputError(
            "search=tpe needs Optuna, which is not installed. "
            "Run `pip install 'spotswarm[tpe]'`, or use search=pso."
        ) from None

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # both options are marked as experimental
        sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
    study = optuna.create_study(sampler=sampler)
    optuna.logging.set_verbosity(verbosity)

    distributions = {name: _distribution(axis) for name, axis in cube.axes.items()}
    for point, loss in zip(points, losses, strict=True):
        row = dict(zip(cube.axes, cube.row(point), strict=True))
        if not all(0 <= unit <= 1 for unit in row.values()):
            continue  # Optuna refuses a trial outside its distributions
        study.add_trial(
            optuna.trial.create_trial(
                state=optuna.trial.TrialState["RUNNING" if loss is None else "COMPLETE"],
                # TPE learns nothing from a trial marked as failed, but avoids one ranked last.
                value=loss if loss is None or math.isfinite(loss) else math.inf,
                params={name: _to_optuna(cube.axes[name], unit) for name, unit in row.items()},
                distributions=distributions,
            )
        )
    for _ in range(_ATTEMPTS):
        params = study.ask(distributions).params
        yield {name: _from_optuna(cube.axes[name], params[name]) for name in cube.names}


def _distribution(axis: Choices | Numbers) -> "BaseDistribution":
    from optuna import distributions

    if isinstance(axis, Choices):
        return distributions.CategoricalDistribution(range(axis.size))
    if axis.step is None:
        return distributions.FloatDistribution(axis.low, axis.high, log=axis.log)
    # Counting in steps allows a grid that is also logarithmic.
    return distributions.IntDistribution(axis.first, axis.last, log=axis.log)


def _to_optuna(axis: Choices | Numbers, unit: float) -> float:
    if isinstance(axis, Choices):
        return int(unit * axis.size)
    number = float(axis.value(unit))
    return number if axis.step is None else round(number / axis.step)


def _from_optuna(axis: Choices | Numbers, number: float) -> Value:
    if isinstance(axis, Choices):
        return axis.level(int(number))
    return float(number) if axis.step is None else axis.level(int(number) - axis.first)

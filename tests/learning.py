"""Small markets and short trainings for the tests of models, training and prediction."""

import itertools
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from benchmarks.presets import preset
from runner.market.bars import PRICES, SCHEMA
from runner.market.dataset import make_dataset
from runner.market.features import FeatureSet
from runner.market.sample import generate_bars
from runner.train.loop import train
from runner.train.spec import TrainSpec

CPU = torch.device("cpu")
EXAMPLE = Path(__file__).parents[1] / "examples" / "own-model" / "model"
BASIC = FeatureSet(is_full=False)
ROLL = 1500
_SMALL = {
    "mamba2": {"lookback": 40, "width": 16, "batch": 4},
    "mamba2_large": {"lookback": 40, "width": 32, "layers": 1, "state": 8, "batch": 2},
    "tft": {"lookback": 6, "hidden": 8, "batch": 64, "dropout": 0.1},
    "dqn": {"episodes": 16, "batch": 32, "replay": 1024, "target_steps": 3},
    "ppo": {"episodes": 8, "batch": 100},
    "gru": {"lookback": 8},
}


def edit(bars, **columns):
    table = [columns.get(name, bars.table[name]) for name in SCHEMA.names]
    return replace(bars, table=pa.table(table, schema=SCHEMA))


def rolled(bars, row, jump):
    """The same market, with a new contract from `row` on that is `jump` times as dear."""
    factor = np.where(np.arange(len(bars)) >= row, jump, 1.0)
    moved = edit(bars, **{name: bars.column(name) * factor for name in PRICES})
    return replace(moved, rolls=(*bars.rolls, int(bars.stamps()[row])))


@cache
def small_bars():
    return rolled(generate_bars(3000, edge=0.5), ROLL, 1.0)


@cache
def small_market():
    return make_dataset(small_bars(), 5)


@cache
def basic_market():
    return make_dataset(small_bars(), 5, BASIC)


@cache
def pooled_market():
    """With two other markets, one far wilder and one that began much earlier."""
    wild, early = generate_bars(3000, seed=1), generate_bars(1500, seed=2)
    wild = edit(wild, **{name: wild.column(name) ** 3 for name in PRICES})
    early = edit(early, timestamp=early.stamps() - 70 * 86_400 * 10**9)
    return make_dataset(replace(small_bars(), pool=(wild, early)), 5)


def small(name, **changes):
    model = preset(name, EXAMPLE if name == "gru" else None)
    return replace(model, params=model.params | _SMALL[name] | changes)


def run(model, spec=None, dataset=None, seed=0, **options):
    dataset, spec = dataset or small_market(), spec or TrainSpec(2, 4)
    return train(model, model.params, dataset, spec, seed=seed, device=CPU, **options)


class KilledError(Exception):
    pass


def after(steps, kill=False):
    polls = itertools.count()

    def should_stop():
        now = next(polls) == steps
        if now and kill:
            raise KilledError
        return now

    return should_stop

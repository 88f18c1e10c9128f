from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.presets import preset
from runner.kinds import kind_of
from runner.kinds.trees.workload import TreeWorkload
from runner.market.dataset import make_dataset
from runner.market.features import FeatureSet
from runner.market.sample import generate_bars
from runner.predict.effects import input_effects
from runner.train.spec import TrainSpec
from tests.learning import run, small


@pytest.mark.parametrize("name", ["trees", "mamba2", "gru"])
def test_the_input_that_tells_the_outcome_matters_and_noise_does_not(name):
    bars, random = generate_bars(4000), np.random.default_rng(0)
    outcomes = make_dataset(bars, 5).targets[:, -1].astype(np.float64)
    table = bars.table.append_column("hint", pa.array(outcomes))
    table = table.append_column("noise", pa.array(random.normal(size=len(bars))))
    dataset = make_dataset(replace(bars, table=table), 5, FeatureSet(("hint", "noise")))
    if name == "trees":
        model = preset(name)
        outcome = TreeWorkload(model, dataset, TrainSpec(10), 0).train(model.params)
    else:
        model = small(name, learning_rate=2e-2)
        outcome = run(model, TrainSpec(1, 40), dataset)
    predictor = kind_of(model).predictor_class()
    effects = input_effects(
        predictor.assemble(model, model.params, [outcome.weights], dataset), dataset
    )
    assert list(effects) == [*dataset.feature_set.names[:-4], "time of day"]
    assert max(effects, key=effects.get) == "hint" and effects["hint"] > 0.1
    assert abs(effects["noise"]) < effects["hint"] / 10

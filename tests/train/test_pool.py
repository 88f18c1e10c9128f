"""Training on other markets as well."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch

from runner.market.dataset import make_dataset
from runner.market.sample import generate_bars
from runner.market.splits import WARM_UP
from runner.store.checkpoints import Checkpoints, pack
from runner.store.files import Store
from runner.train.epoch_work import measure_epoch
from runner.train.forecasting import Forecasting
from runner.train.spec import TrainSpec
from tests.learning import after, edit, pooled_market, run, small, small_bars, small_market

SPEC = TrainSpec(3, 4)
FORECASTERS = ("mamba2", "tft", "gru")


@pytest.fixture(autouse=True)
def _one_thread():
    torch.set_num_threads(1)


def weights(name, dataset, spec=SPEC, share=0.9, **options):
    return pack(
        run(small(name, pool_share=share), spec, dataset, keep_last=True, **options).weights
    )


def changed_from(bars, row):
    other = generate_bars(len(bars), seed=9).table[row:]
    return replace(bars, table=pa.concat_tables([bars.table[:row], other]))


@pytest.mark.parametrize("name", FORECASTERS)
def test_no_bar_after_the_training_part_changes_a_weight_and_an_earlier_one_does(name):
    own, other, splits = small_bars(), generate_bars(3000, seed=1), small_market().splits

    def trained(own, other):
        return weights(name, make_dataset(replace(own, pool=(other,)), 5))

    usual, later = trained(own, other), changed_from(own, splits.validation.start)
    assert trained(later, changed_from(other, splits.train.stop)) == usual
    assert trained(own, changed_from(other, splits.train.stop - 500)) != usual


def test_no_window_or_outcome_spans_two_markets():
    dataset = pooled_market()
    pool = dataset.pool
    stamps = pool.features.stamps
    market = np.cumsum(np.diff(stamps, prepend=stamps[0]) < 0)
    assert {*market[pool.rows]} == {1, 2}
    assert np.array_equal(market[pool.rows - WARM_UP], market[pool.rows + dataset.horizon])
    assert stamps.max() == dataset.features.stamps[dataset.splits.train[-1]]


def test_a_wild_market_weighs_no_more_than_a_calm_one():
    dataset = pooled_market()
    own = np.abs(dataset.outcomes(dataset.splits.train)).mean()
    wild = np.abs(dataset.pool.targets[dataset.pool.rows[:1500], -1]).mean()
    assert 0.6 < wild / own < 1.4


def test_a_share_of_0_and_a_pool_of_later_bars_are_no_pool():
    alone = weights("mamba2", small_market())
    assert weights("mamba2", pooled_market(), share=0.0) == alone
    late = edit(small_bars(), timestamp=small_bars().stamps() + 70 * 86_400 * 10**9)
    assert make_dataset(replace(small_bars(), pool=(late,)), 5).pool is None


def test_the_pool_comes_first_and_the_plan_counts_its_steps(monkeypatch):
    dataset, model, pooled = pooled_market(), small("tft", pool_share=0.9), []
    work, loss = measure_epoch(model, dataset, SPEC), Forecasting.loss

    def counting(self, ends):
        pooled.append(float((ends >= dataset.splits.train.stop).float().mean()))
        return loss(self, ends)

    monkeypatch.setattr(Forecasting, "loss", counting)
    outcome = run(model, SPEC, dataset)
    assert [epoch.step for epoch in outcome.epochs] == [16, 20, 24]
    assert work.steps * (work.pool_epochs + SPEC.epochs) == outcome.steps
    assert np.mean(pooled[:12]) == pytest.approx(0.9, abs=0.05)
    assert np.mean(pooled[12:]) == pytest.approx(0.45, abs=0.05)


@pytest.mark.parametrize("name", FORECASTERS)
def test_graphs_end_with_the_eager_weights(name):
    graphs = replace(SPEC, engine="graphs")
    replayed = weights(name, pooled_market(), graphs, on_fallback=pytest.fail)
    assert replayed == weights(name, pooled_market())


@pytest.mark.parametrize("steps", [5, 12, 16, 18])
def test_a_trial_resumes_within_the_pool_and_after_it(steps, tmp_path):
    model, checkpoints = small("mamba2", pool_share=0.9), Checkpoints(Store.at(tmp_path), 1)
    how = (model, SPEC, pooled_market())
    assert run(*how, checkpoints=checkpoints, should_stop=after(steps)).steps == steps
    resumed, whole = run(*how, checkpoints=checkpoints), run(*how)
    assert (resumed.epochs, pack(resumed.weights)) == (whole.epochs, pack(whole.weights))

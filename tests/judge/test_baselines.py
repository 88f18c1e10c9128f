from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

from runner.judge import baselines
from runner.market.dataset import make_dataset
from runner.market.profit import net_profit, pinball, sides_traded
from tests.learning import ROLL, edit, small_bars, small_market


def test_pinball_charges_each_side_its_share():
    assert pinball([[-1, 0, 1]], [2]) == pytest.approx([(0.3 + 1.0 + 0.9) / 3])


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_quantile_regression_reaches_the_linear_programmes_loss(quantile):
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(300), rng.random((300, 2))])
    outcomes = design[:, 1] + rng.standard_t(4, 300) * (1 + design[:, 2])
    miss = outcomes - design @ baselines.quantile_regression(design, outcomes, quantile)
    dual = linprog(-outcomes, A_eq=design.T, b_eq=np.zeros(3), bounds=(quantile - 1, quantile))
    assert (miss * (quantile - (miss < 0))).sum() == pytest.approx(-dual.fun, rel=1e-3)


def test_each_forecast_is_the_best_of_its_kind_on_the_training_part():
    dataset = make_dataset(edit(small_bars(), volume=np.zeros(3000)), 5)
    rows = dataset.splits.train

    def loss(forecast, factor=1.0):
        return pinball(factor * forecast(dataset, rows), dataset.outcomes(rows)).mean()

    for forecast in baselines.FORECASTS.values():
        assert loss(forecast) < min(loss(forecast, 0.95), loss(forecast, 1.05))
    assert loss(baselines.linear) < loss(baselines.ewma)


def test_momentum_is_the_sign_of_the_last_thirty_bars():
    close, rows = small_bars().column("close"), range(600, 1400)
    expected = np.sign(close[600:1400] - close[570:1370])
    assert 0 in expected and np.array_equal(baselines.momentum(small_market(), rows), expected)


def test_holding_pays_to_enter_to_roll_and_to_leave():
    dataset, rows = small_market(), range(ROLL - 10, ROLL + 10)
    held, opens = baselines.buy_and_hold(dataset, rows), small_bars().column("open")
    assert sides_traded(dataset, rows, held).sum() == 4
    gain = 50 * (opens[rows.stop + 1] - opens[rows.start + 1])
    assert net_profit(dataset, rows, held).sum() == pytest.approx(gain - 4 * 15)
    assert sides_traded(make_dataset(replace(small_bars(), rolls=()), 5), rows, held).sum() == 2
    assert not net_profit(dataset, rows, baselines.flat(dataset, rows)).any()

import numpy as np

from runner.market.positions import MEMORY, with_memory
from runner.train.rule import Rule, choose_rule
from tests.learning import small_market


def quantiles(signal):
    return (np.asarray(signal)[:, None] + [-0.5, 0, 0.5]).astype(np.float32)


def test_a_position_is_entered_on_a_strong_signal_and_kept_on_a_weak_one():
    signal = [0] * (MEMORY - 1) + [0.1, 0.3, 0.1, -0.05, -0.15, -0.3, 0.05, 0.3]
    positions = Rule(enter=0.2, leave=-0.1).positions(quantiles(signal))
    assert positions.tolist() == [0, 1, 1, 1, 0, -1, -1, 1]


def test_foresight_is_traded_on_and_a_losing_signal_is_not():
    dataset = small_market()
    rows = with_memory(dataset.splits.validation)
    foresight = dataset.moves_usd[rows.start : rows.stop] / 1000
    assert choose_rule(dataset, quantiles(foresight))[0].enter is not None
    assert choose_rule(dataset, quantiles(-foresight)) == (Rule(enter=None), 0)

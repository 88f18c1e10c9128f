from dataclasses import replace

import numpy as np
import pytest
import torch

from runner.errors import InputError
from runner.market.dataset import make_dataset
from runner.market.environment import TradingEnvironment
from runner.market.positions import MEMORY, resolve_positions
from runner.market.profit import net_profit
from tests.learning import CPU, ROLL, rolled, small_bars, small_market

ROWS = range(ROLL - 100, ROLL + 100)


@pytest.mark.known_failure("AI4Finance-Foundation/FinRL 938")
def test_rewards_are_the_backtests_profits_across_a_roll_and_at_the_end():
    dataset = make_dataset(rolled(replace(small_bars(), rolls=()), ROLL, 1.05), 5)
    positions = np.random.default_rng(0).integers(-1, 2, len(ROWS))
    positions[95:105] = positions[-1] = 1
    environment, zero = TradingEnvironment(dataset, ROWS, CPU), torch.tensor([0])
    actions = torch.tensor(positions + 1)[:, None]
    played = environment.play_from(lambda step, _: actions[step], zero, zero, len(ROWS))
    dollars = played.rewards[:, 0].double().numpy() * environment.reward_usd
    np.testing.assert_allclose(dollars, net_profit(dataset, ROWS, positions), atol=1e-3)
    assert dollars.sum() == pytest.approx(net_profit(dataset, ROWS, positions).sum(), abs=0.005)
    seen = played.observations[:-1, 0].numpy()
    assert np.array_equal(seen[:, :-1], dataset.features.values[ROWS.start : ROWS.stop])
    assert np.array_equal(seen[1:, -1], positions[:-1])


def test_following_the_trend_earns_the_same_in_a_mirrored_episode():
    torch.manual_seed(0)
    environment = TradingEnvironment(small_market(), ROWS, CPU, mirror=True)
    zeros = torch.zeros(16, dtype=torch.long)
    played = environment.play_from(lambda _, seen: seen[:, 2].sign() + 1, zeros, zeros, 50)
    assert set(played.actions[0].tolist()) == {0, 2}
    assert (played.rewards == played.rewards[:, :1]).all()


def test_an_episode_may_fill_the_rows_but_not_outgrow_them():
    environment = TradingEnvironment(small_market(), ROWS, CPU)
    assert environment.play(lambda *_: torch.ones(4), 4, len(ROWS)).rewards.shape == (200, 4)
    with pytest.raises(InputError, match="longer than the 200 bars"):
        environment.play(lambda *_: torch.ones(4), 4, len(ROWS) + 1)


def test_a_position_is_that_of_starting_flat_a_fixed_number_of_rows_earlier():
    rng = np.random.default_rng(0)
    choices = np.tile(np.array([-1, 0, 1], np.int8), (900, 1))  # keep what is held
    choices[rng.choice(900, 8)] = rng.integers(-1, 2, (8, 3))
    expected = []
    for end in range(MEMORY, 901):
        held = 0
        for row in choices[end - MEMORY : end]:
            held = row[held + 1]
        expected.append(held)
    assert set(expected) == {-1, 0, 1} and resolve_positions(choices).tolist() == expected

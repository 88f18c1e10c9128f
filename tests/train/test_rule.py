from dataclasses import asdict, replace

import numpy as np
import pytest

from runner.market.positions import MEMORY, with_memory
from runner.train.rule import Rule, best_merit, candidate_rules, choose_rule
from tests.learning import small_market

FLAT = asdict(Rule())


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
    good, bad = (candidate_rules(dataset, quantiles(sign * foresight)) for sign in (1, -1))
    assert choose_rule(dataset, good, 1000, require_evidence=True)[0]["enter"] is not None
    assert choose_rule(dataset, bad, 1, require_evidence=False)[0] == FLAT
    assert best_merit(dataset, quantiles(foresight)) > 0
    assert best_merit(dataset, quantiles(-foresight)) == 0


def market_of(moves_usd):
    """Without costs, which would hide most lucky profits."""
    dataset = small_market()
    moves, rows = np.zeros_like(dataset.moves_usd), dataset.splits.validation
    moves[rows.start : rows.stop] = np.resize(moves_usd, len(rows))
    terms = replace(dataset.terms, fee_usd=0, slippage_ticks=0)
    return replace(dataset, moves_usd=moves, terms=terms)


@pytest.mark.parametrize("epochs", [1, 100])
def test_the_luckiest_of_many_epochs_seldom_trades(epochs):
    rng, bars = np.random.default_rng(0), len(small_market().splits.validation)
    trades = {True: 0, False: 0}
    for _ in range(300):
        moves = rng.standard_t(3, bars) * np.exp(rng.normal(0, 0.1, bars).cumsum())
        policies = np.sign(rng.normal(size=(epochs, bars // 10 + 1))).repeat(10, 1)[:, :bars]
        luckiest = {None: policies[(policies @ moves).argmax()]}
        for required in trades:
            trades[required] += choose_rule(market_of(moves), luckiest, epochs, required)[0] != FLAT
    assert trades[True] <= 15 and trades[False] > 120


def test_the_bar_is_the_normal_quantile_for_all_rules_and_epochs():
    dataset = market_of([30.0, -10.0])
    bars = len(dataset.splits.validation)
    candidates = {Rule(0.1): np.ones(bars), Rule(0.2): -np.ones(bars)}
    rule, test = choose_rule(dataset, candidates, 125, require_evidence=True)
    spread = np.linalg.norm(np.resize([30, -10], bars))
    assert test["tries"] == 250 and test["luck_usd"] == pytest.approx(3.719 * spread, rel=1e-3)
    assert rule == test["rule"] == asdict(Rule(0.1))


def test_a_steady_rule_is_preferred_to_one_that_a_single_bar_has_made_rich():
    moves = np.ones(len(small_market().splits.validation))
    moves[7] = 10_000
    lucky = (moves > 1).astype(np.int8)
    candidates = {Rule(0.1): lucky, Rule(0.2): 1 - lucky}
    assert choose_rule(market_of(moves), candidates, 1, True)[0] == asdict(Rule(0.2))
    assert choose_rule(market_of(moves), candidates, 1, False)[0] == asdict(Rule(0.1))

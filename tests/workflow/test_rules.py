from dataclasses import replace

import numpy as np
import pytest

from runner.predict.sanity import agreement
from runner.workflow import rules
from runner.workflow.rules import Candidate, Facts, Meaning, is_rival

MEANING = Meaning(0.25, 50.0, "America/Chicago", "1 minute", "the return", 5, "[a, b]")
CURRENT = Candidate("r1", MEANING, "ES", 5000.0, False, "2025-01-10T21:59:00Z")
NEW = replace(CURRENT, run_id="r2", last_bar="2025-01-17T21:59:00Z")
LEAKY = [{"too_good": True}, {"suspects": ("The column 'a' may hold later prices.",)}]


def refusal(*facts, **more):
    return rules.refusal(Facts(*facts, **more))


def meaning(**changes):
    return {"meaning": replace(MEANING, **changes)}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"instrument": "NQ"}, "trades NQ"),
        ({"instrument": None, "usual_price": 18_000.0}, "another market"),
        ({"usual_price": 18_000.0}, "another market"),
        ({"usual_price": 111.0}, "another market"),
        (meaning(tick_size=0.5), "tick size"),
        (meaning(point_value=5.0), "point value"),
        (meaning(exchange_zone="UTC"), "exchange zone"),
        (meaning(bar_length="5 minutes"), "bar length"),
        (meaning(target="the column vol"), "target"),
        (meaning(horizon=30), "horizon"),
        (meaning(own_columns="[b, a]"), "own columns"),
        ({"synthetic": True}, "generated"),
        ({"last_bar": "2025-01-10T21:58:00Z"}, "older bars"),
    ],
)
def test_a_model_that_would_do_as_a_first_one_cannot_take_this_name(change, said):
    assert said in refusal(replace(NEW, **change), CURRENT, {})
    assert refusal(replace(NEW, **change), None, {}) is None


@pytest.mark.parametrize("current", [CURRENT, None])
def test_some_models_cannot_even_be_a_first_one(current):
    assert refusal(NEW, current, {"r9": "es"}) is None
    assert "rolled back from other" in refusal(NEW, current, {"r2": "other"})
    assert refusal(NEW, current, {}, lost_contest="it lost") == "it lost"
    assert all(refusal(replace(NEW, **leak), current, {}) for leak in LEAKY)


def test_an_instrument_may_move_in_price_and_lose_its_name():
    assert refusal(replace(NEW, instrument=None, usual_price=9000.0), CURRENT, {}) is None


def test_real_bars_take_a_name_from_generated_ones_without_a_contest():
    sample = replace(CURRENT, synthetic=True, last_bar="2030", **meaning(horizon=1))
    assert refusal(NEW, sample, {}) is None and not is_rival(NEW, sample)


@pytest.mark.parametrize("leak", LEAKY)
def test_a_leaky_live_model_keeps_no_honest_one_out(leak):
    assert is_rival(NEW, CURRENT) and not is_rival(NEW, replace(CURRENT, **leak))


def test_a_refit_follows_its_parent_and_is_followed_by_a_later_judged_model():
    refit = replace(CURRENT, is_refit=True)
    assert refusal(refit, CURRENT, {}) is refusal(NEW, refit, {}) is None
    assert "its own refit" in refusal(CURRENT, refit, {})


def test_a_name_does_not_lose_its_export():
    assert "model.onnx" in refusal(NEW, CURRENT, {}, loses_export=True)


def test_bars_on_which_both_are_flat_do_not_count_as_agreement():
    flat = [0] * 96
    assert agreement(np.array([*flat, 1, 1, 1, 0]), np.array([*flat, 1, -1, 0, -1])) == 0.25
    assert agreement(np.array(flat), np.array(flat)) is None

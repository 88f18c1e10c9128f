import json
import math
import os
import subprocess
import sys
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.errors import InputError
from runner.search.algorithms.samplers import Observation, suggest
from runner.space import Dimension

METHODS = ["pso", "random", "tpe"]
SPACE = {
    "rate": Dimension(1e-5, 1e-1, log=True),
    "dropout": Dimension(0, 0.5, step=0.1),
    "width": Dimension(16, 256, log=True, integer=True, step=16),
    "cell": Dimension(choices=("gru", "lstm", True, 1)),
    "share": Dimension(-1, 1),
}
SQUARE = {"x": Dimension(0, 1), "y": Dimension(0, 1)}


def loss_of(point):
    return (math.log10(point["rate"]) + 2) ** 2 + point["dropout"] + (point["cell"] != "lstm")


def search(method, space, loss, trials, seed=0, history=()):
    history = list(history)
    while len(history) < trials and (point := suggest(method, space, seed, history)) is not None:
        history.append(Observation(point, loss(point)))
    return history


def best(history):
    return min(trial.loss for trial in history if math.isfinite(trial.loss))


def distinct(history):
    return len({repr(trial.params) for trial in history})


@st.composite
def dimensions(draw):
    if draw(st.integers(0, 3)) == 0:
        values = st.sampled_from(["a", "b", True, False, 0, 2, 0.5])
        return Dimension(choices=tuple(draw(st.lists(values, min_size=1, max_size=4))))
    step = draw(st.sampled_from([None, 0.1, 0.25, 1, 8]))
    integer = step in (None, 1, 8) and draw(st.booleans())
    low = draw(st.integers(-20, 20)) * (step or 1)
    high = low + draw(st.sampled_from([0, 1, 2.5, 1000])) * (step or 1)
    return Dimension(low, high, low > 0 and draw(st.booleans()), integer, step)


@pytest.mark.parametrize("method", METHODS)
@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    space=st.dictionaries(st.sampled_from("abcd"), dimensions(), min_size=1),
    losses=st.lists(st.none() | st.just(0.0) | st.floats(), min_size=14, max_size=14),
    seed=st.integers(),
)
def test_points_are_new_plain_and_in_the_space_whatever_the_losses(method, space, losses, seed):
    history = search(method, space, lambda _: losses.pop(), 14, seed)
    assert distinct(history) == len(history) > 0
    for trial in history:
        assert list(trial.params) == list(space)
        for name, value in trial.params.items():
            assert value in space[name]
            if space[name].choices is None:
                assert type(value) is (int if space[name].integer else float)


@pytest.mark.parametrize("method", METHODS)
def test_a_finite_space_is_used_up_exactly(method):
    space = {
        "a": Dimension(0.1, 0.35, step=0.1),
        "b": Dimension(1, 3, log=True, integer=True),
        "c": Dimension(choices=(True, 1, 1)),
        "d": Dimension(0.7, 0.7),
    }
    strangers = [Observation({"a": 0.15, "b": 1, "c": 1, "d": 0.7}, 0.0)]
    history = search(method, space, lambda p: p["a"] * p["b"], 100, history=strangers)[1:]
    assert distinct(history) == len(history) == 18
    assert {trial.params["a"] for trial in history} == {0.1, 0.2, 0.3}


def test_the_last_point_is_found_however_unlikely_it_is():
    space = {"n": Dimension(1, 3000, log=True, integer=True)}
    history = [Observation({"n": n}, None) for n in range(1, 3001) if n != 2999]
    assert suggest("random", space, 0, history) == {"n": 2999}


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_space_has_one_point(method):
    assert [trial.params for trial in search(method, {}, lambda _: 0.0, 5)] == [{}]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("loss", [None, math.nan, -math.inf, 0.0])
def test_it_goes_on_when_no_trial_tells_it_anything(method, loss):
    assert distinct(search(method, SPACE, lambda _: loss, 14)) == 14


@pytest.mark.parametrize("method", METHODS)
def test_points_from_elsewhere_never_lead_it_out_of_the_space(method):
    usual = {"rate": 1e-2, "dropout": 0.1, "width": 32, "cell": "gru", "share": 0}
    odd = [{"rate": 0.5}, {"rate": 0}, {"dropout": 0.123}, {"cell": "rnn"}, {"width": "wide"}]
    strangers = [usual | change for change in [*odd, {"extra": [1]}, {"share": 1e300}]] + [{}]
    history = [Observation(point, -10.0 + i) for i, point in enumerate(strangers)]
    for trial in search(method, SPACE, loss_of, 22, history=history)[len(history) :]:
        assert trial.params.keys() == SPACE.keys()
        assert all(value in SPACE[name] for name, value in trial.params.items())


def test_another_process_continues_a_search_identically():
    histories = {method: search(method, SPACE, loss_of, 14, seed=3) for method in METHODS}
    script = """
import json, sys
from runner.search.algorithms.samplers import Observation, suggest
from runner.space import Dimension
space, histories = json.load(sys.stdin)
space = {name: Dimension(**fields) for name, fields in space.items()}
assert not {"ray", "optuna", "torch"} & set(sys.modules)
print(json.dumps({m: suggest(m, space, 3, [Observation(**t) for t in h[:-1]])
                  for m, h in histories.items()}))
"""
    answer = subprocess.check_output(
        [sys.executable, "-c", script],
        input=json.dumps([SPACE, histories], default=vars, sort_keys=True).encode(),
        env=os.environ | {"PYTHONHASHSEED": "7"},
    )
    assert json.loads(answer) == {method: h[-1].params for method, h in histories.items()}


@pytest.mark.parametrize("method", METHODS)
def test_seeds_differ(method):
    assert suggest(method, SPACE, 0, []) != suggest(method, SPACE, 1, [])


def test_random_search_is_even_in_the_log_and_fair_to_the_ends_of_a_grid():
    points = [suggest("random", SPACE, seed, []) for seed in range(600)]
    assert sum(point["rate"] < 1e-3 for point in points) == pytest.approx(300, abs=40)
    assert sum(point["dropout"] in (0, 0.5) for point in points) == pytest.approx(200, abs=35)


@pytest.mark.parametrize(("method", "share"), [("pso", 0.1), ("tpe", 0.7)])
def test_it_beats_random_search(method, share):
    def loss(point):
        return (math.log10(point["rate"]) + 2) ** 2 + point["dropout"] + abs(point["share"] - 0.6)

    def typical(method):
        return median(best(search(method, SPACE, loss, 30, seed)) for seed in range(3))

    assert typical(method) < share * typical("random")


def test_the_swarm_finds_the_right_choice():
    assert max(best(search("pso", SPACE, loss_of, 30, seed)) for seed in range(3)) < 0.05


def test_the_opening_covers_every_eighth_of_every_range():
    history = search("pso", SQUARE, lambda p: p["x"], 8)
    for name in SQUARE:
        assert sorted(int(8 * trial.params[name]) for trial in history) == list(range(8))


def test_the_swarm_reaches_a_corner_exactly():
    assert best(search("pso", SQUARE, lambda p: p["x"] - p["y"], 20)) == -1


def test_the_swarm_keeps_away_from_failures():
    def cliff(p):
        return math.nan if p["x"] > 0.5 else (p["x"] - 0.4) ** 2 + (p["y"] - 0.8) ** 2

    histories = [search("pso", SQUARE, cliff, 28, seed) for seed in range(3)]
    assert sum(math.isnan(trial.loss) for h in histories for trial in h[8:]) < 15  # of 60
    assert max(map(best, histories)) < 2e-3


def test_the_swarm_finds_a_profit_among_ties_and_disasters():
    def agent(p):
        if p["x"] > 0.6:
            return 0.0
        return 1e12 if p["y"] > 0.8 else 10 * math.dist((p["x"], p["y"]), (0.2, 0.3)) ** 2 - 1

    assert median(best(search("pso", SQUARE, agent, 30, seed)) for seed in range(3)) < -0.98


def test_a_long_search_still_improves():
    history = search("random", SQUARE, lambda p: math.dist(p.values(), (0.9, 0.2)) ** 2, 400)
    more = search("pso", SQUARE, lambda p: math.dist(p.values(), (0.9, 0.2)) ** 2, 404, 0, history)
    assert best(more) < best(history)


def test_mistakes_name_the_cause_and_the_fix(monkeypatch):
    with pytest.raises(InputError, match="pso, random or tpe"):
        suggest("annealing", SPACE, 0, [])
    with pytest.raises(InputError, match="width: nothing is a multiple of 16 from 17 to 31"):
        suggest("pso", {"width": Dimension(17, 31, step=16)}, 0, [])
    with pytest.raises(InputError, match="finite low and high"):
        suggest("pso", {"x": Dimension(0, math.inf)}, 0, [])
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(InputError, match=r"spotswarm\[tpe\]"):
        suggest("tpe", SPACE, 0, [])

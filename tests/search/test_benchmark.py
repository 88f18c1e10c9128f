"""The search benchmark must measure what it says."""

import json
import math

import numpy as np
import pytest
from scipy.optimize import minimize

from benchmarks.search import __main__ as benchmark
from benchmarks.search.holdout import HOLDOUT
from benchmarks.search.methods import Ours
from benchmarks.search.problems import SCORED, in_box, off_centre
from benchmarks.search.race import race, score
from runner.search.algorithms.encoding import UnitCube

PROBLEMS = {problem.name: problem for problem in SCORED + HOLDOUT}


@pytest.mark.parametrize(
    ("name", "near"),
    [
        ("branin-2", [0.54, 0.15]),
        ("hartmann-6", [0.2, 0.15, 0.48, 0.28, 0.31, 0.66]),
        ("rosenbrock-4", 2.048 * off_centre(4)),
        ("ackley-5", 32.768 * off_centre(5)),
        ("styblinski-tang-5", [-2.9] * 5),
        ("levy-10", 10 * off_centre(10)),
        ("failing-4", [0.72, 0.25, 0.8, 0.15]),
    ],
)
def test_regret_is_zero_at_the_minimum(name, near):
    problem = PROBLEMS[name]
    found = minimize(lambda x: problem.regret(dict(zip(problem.space, x, strict=True))), near)
    assert found.fun == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("name", PROBLEMS)
def test_no_regret_is_negative_and_the_centre_is_no_answer(name):
    problem, cube = PROBLEMS[name], UnitCube(PROBLEMS[name].space)
    rows = np.random.default_rng(0).random((300, len(cube)))
    least = np.nanmin([problem.regret(cube.point(row)) for row in rows])
    assert 0 <= least < problem.regret(cube.point(np.full(len(cube), 0.5)))


def test_three_trials_overlap_and_noise_hides_the_best_one():
    waiting = []

    class Watched(Ours):
        def ask(self):
            waiting.append(sum(trial.loss is None for trial in self.history))
            return super().ask()

    line = in_box("line", 1, 1, 2, lambda x: x[0])
    method = Watched("random", line.space, 0)
    regret = race(method, line, 0, noise=5)
    assert waiting == [0, 1] + [2] * 28
    assert regret == min(method.history, key=lambda trial: trial.loss).params["x00"]
    assert regret > min(trial.params["x00"] for trial in method.history)


def test_no_ratio_counts_as_less_than_a_tenth():
    assert score([1e-9, 1.0]) == pytest.approx(math.sqrt(0.1))


def test_the_last_line_holds_the_scores(monkeypatch, capsys):
    monkeypatch.setattr(benchmark, "SCORED", [PROBLEMS["failing-4"]])
    benchmark.main(["--seeds", "1", "--gp-seeds", "0"])
    scores = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert scores["swarm_vs_tpe"] < scores["random_vs_tpe"]
    assert {"textbook_vs_tpe_noisy", "no_swarm_vs_tpe", "swarm_vs_random_worst"} < scores.keys()

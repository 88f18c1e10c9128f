import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal, norm

from runner.search.algorithms.surrogate import Surrogate, _Kernel, warp


def fitted(rows, losses, running=(), unordered=()):
    waits, choices = np.zeros(len(rows), bool), np.zeros(rows.shape[1], bool)
    waits[list(running)], choices[list(unordered)] = True, True
    return Surrogate(rows, losses, waits, choices)


def bowl(rows):
    return (rows[:, 0] - 0.8) ** 2 + (rows[:, 1] - 0.3) ** 2


@pytest.fixture
def rows():
    return np.random.default_rng(0).random((25, 4))


def test_misfit_is_the_gaussian_likelihood_and_its_gradient_is_right(rows):
    gaps, scores = np.square(rows[:, None] - rows), warp(bowl(rows))
    logs = np.random.default_rng(1).normal(-0.5, 0.5, 8)
    kernel = _Kernel(logs)
    misfit, gradient = kernel.misfit(gaps, scores)

    reference = multivariate_normal(cov=kernel(gaps) + kernel.noise * np.eye(25))
    assert misfit + 12.5 * np.log(2 * np.pi) == pytest.approx(-reference.logpdf(scores), abs=1e-3)
    numeric = approx_fprime(logs, lambda x: _Kernel(x).misfit(gaps, scores)[0], 1e-6)
    assert gradient == pytest.approx(numeric, abs=1e-4)


def test_it_predicts_unseen_rows_although_half_the_settings_do_nothing(rows):
    unseen = np.random.default_rng(2).random((200, 4))
    mean, _ = fitted(rows, bowl(rows)).loss.predict(unseen)
    assert np.corrcoef(mean, warp(bowl(unseen)))[0, 1] > 0.95


def test_promise_is_the_log_of_the_expected_improvement(rows):
    surrogate = fitted(rows, bowl(rows))
    unseen = np.random.default_rng(2).random((200, 4))
    mean, variance = surrogate.loss.predict(unseen)
    deviation = np.sqrt(variance)
    z = (surrogate.ranking.min() - mean) / deviation
    expected = deviation * (z * norm.cdf(z) + norm.pdf(z))
    assert np.exp(surrogate.promise(unseen)) == pytest.approx(expected, rel=1e-5, abs=1e-200)


@pytest.mark.parametrize("running", [[25], []], ids=["running", "failed"])
def test_a_trial_without_a_loss_makes_its_place_less_promising(rows, running):
    unseen = np.random.default_rng(2).random((200, 4))
    before = fitted(rows, bowl(rows)).promise(unseen)
    favourite = unseen[[before.argmax()]]
    after = fitted(np.vstack([rows, favourite]), np.append(bowl(rows), np.nan), running)
    assert after.promise(favourite)[0] < before.max() - 0.2


def test_failures_that_cluster_warn_it_off_a_region_but_do_not_bend_the_losses(rows):
    failed = rows[:, 2] > 0.6
    aware = fitted(rows, np.where(failed, np.nan, bowl(rows)))
    blind = fitted(rows[~failed], bowl(rows[~failed]))
    safe_and_doomed = np.array([[0.8, 0.3, 0.2, 0.5], [0.8, 0.3, 0.9, 0.5]])
    safe, doomed = blind.promise(safe_and_doomed) - aware.promise(safe_and_doomed)
    assert safe < 1 and doomed > 5
    assert aware.ranking[~failed] == pytest.approx(blind.ranking)


def test_the_order_of_choices_means_nothing(rows):
    rows[:, 2] = np.arange(25) % 3 / 3
    losses = bowl(rows) + (rows[:, 2] == 0)
    swapped = rows.copy()
    swapped[:, 2] = (np.arange(25) + 1) % 3 / 3
    assert fitted(swapped, losses, unordered=[2]).ranking == pytest.approx(
        fitted(rows, losses, unordered=[2]).ranking
    )


def test_warp_ignores_unit_and_origin():
    losses = np.array([3, 1, 4, 1, 5, 9, 2, 6.0])
    assert warp(1e-6 * losses - 7e-3) == pytest.approx(warp(losses))


@pytest.mark.parametrize("outlier", [1e3, 1e30, 1.7e308])
def test_an_outlier_leaves_the_other_losses_apart(outlier):
    scores = warp(np.array([*range(-5, 5), outlier]))
    assert (np.diff(scores) > 0).all()
    assert scores[-2] - scores[0] > 0.8

import shutil

import pytest

from runner.config.composer import Composer
from runner.market.dataset import make_dataset
from runner.market.sample import generate_bars
from runner.search.algorithms.pruning import Rival
from runner.search.journal import Journal, Trial
from runner.search.messages import Assignment, Link, Unfinished
from runner.search.worker import read_weights, work_alone
from runner.store.files import Store
from runner.train.registry import check_model
from runner.train.workload import NetworkWorkload
from tests.drive import TOY, flip_a_bit

UNBEATABLE = Rival((-1.0, -1.0), "ended")


@pytest.fixture
def train(tmp_path):
    (job,) = Composer(TOY[1]).jobs([TOY[2], "train.epochs=2", "train.steps_per_epoch=2"])
    check_model(job.model)
    workload = NetworkWorkload(job.model, make_dataset(generate_bars(3000), 5), job.train)

    def train(attempt, rivals=()):
        journal = Journal(Store.at(tmp_path), attempt)
        # The trial is number 3, so a fourth rival is a later one.
        standings = dict(zip((0, 1, 2, 4), rivals, strict=False))
        link = Link(report=id, rivals=lambda: standings, should_stop=lambda: False)
        return work_alone(
            workload, Assignment(Trial(3, job.model.params), journal, True, 1, 1), link
        )

    return train


def test_the_weights_survive_damage_to_one_copy(train, tmp_path):
    trial = train(1)
    for file in sorted(tmp_path.rglob("weights.safetensors")):
        assert read_weights(Store.at(tmp_path), trial)
        flip_a_bit(file)
    assert read_weights(Store.at(tmp_path), trial) is None


def test_a_trial_that_trains_again_for_its_weights_is_not_pruned_by_later_rivals(train, tmp_path):
    unbeatable = [UNBEATABLE] * 3
    first = train(1)
    again = train(2, unbeatable)
    assert (again.status, again.objective) == ("done", first.objective)
    shutil.rmtree(tmp_path / "trials")
    assert train(3, unbeatable).status == "pruned"


def test_a_trial_is_not_judged_by_later_ones(train):
    assert train(1, [UNBEATABLE, UNBEATABLE, Rival((), "ended"), UNBEATABLE]).status == "done"


def test_a_trial_gives_way_to_a_rival_that_cannot_start_and_is_judged_on_resuming(
    train, monkeypatch
):
    monkeypatch.setattr("runner.search.worker._PATIENCE_SECONDS", 0.1)
    assert train(1, [UNBEATABLE, UNBEATABLE, Rival((), "waiting")]) == Unfinished("interrupted")
    trial = train(2, [UNBEATABLE] * 3)
    assert (trial.status, trial.resumed_step, trial.steps) == ("pruned", 2, 2)

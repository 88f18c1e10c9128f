import shutil

import pytest

from runner.config.composer import Composer
from runner.data.market import prepare
from runner.data.sample import generate_bars
from runner.search.journal import Journal, Trial
from runner.search.schedule import Assignment
from runner.search.worker import Brief, read_weights, work
from runner.store.files import Store
from runner.train.registry import ensure
from tests.drive import TOY, flip_a_bit


@pytest.fixture
def train(tmp_path):
    (job,) = Composer(TOY[1]).jobs([TOY[2], "train.epochs=2", "train.steps_per_epoch=2"])
    ensure(job.model)
    prepared = prepare(generate_bars(3000), 5)

    def train(attempt, rivals=()):
        brief = Brief(job.model, job.train, 0, Journal(Store.at(tmp_path), attempt), 1)
        assignment = Assignment(Trial(0, job.model.params), 1, rivals)
        return work(brief, prepared, assignment, lambda *epoch: None, lambda: False)

    return train


def test_the_weights_survive_damage_to_one_copy(train, tmp_path):
    trial = train(1)
    for file in sorted(tmp_path.rglob("weights.safetensors")):
        assert read_weights(Store.at(tmp_path), trial)
        flip_a_bit(file)
    assert read_weights(Store.at(tmp_path), trial) is None


def test_a_trial_that_trains_again_for_its_weights_is_not_pruned_by_later_rivals(train, tmp_path):
    unbeatable = ((-1.0, -1.0),) * 3
    first = train(1)
    again = train(2, unbeatable)
    assert (again.status, again.objective) == ("done", first.objective)
    shutil.rmtree(tmp_path / "trials")
    assert train(3, unbeatable).status == "pruned"

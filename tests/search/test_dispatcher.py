"""When a process passes from one Tune trial to the next, with a stand-in for Tune's loop."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest
from ray.tune.search import Searcher

from runner.errors import StoreError
from runner.search.journal import Journal
from runner.search.messages import Unfinished
from runner.search.on_ray.tuner import Dispatcher
from runner.search.schedule import Schedule
from runner.search.sizing import Packing
from runner.search.spec import SearchSpec
from runner.space import Dimension
from runner.store.files import Store
from runner.train.spec import ModelSpec, TrainSpec


class Tune:
    """Its trials stay pending until `start`."""

    def __init__(self, folder, parallel):
        model = ModelSpec("m", {"x": 0.5}, {"x": Dimension(0.0, 1.0)})
        workload = SimpleNamespace(model=model, spec=TrainSpec(epochs=1), seed=0)
        journal, packing = Journal(Store.at(folder)), Packing(parallel, parallel, 1, "")
        self.schedule = Schedule(workload, journal, SearchSpec(trials=20), packing)
        self.trials, self.board, self.go_on = [], Mock(), True
        self.dispatcher = Dispatcher(self.schedule, self.board, None, lambda: self.go_on)

    def step(self):
        while isinstance(config := self.dispatcher.next_config(key := len(self.trials)), dict):
            share = {"placement_group_factory": config["slots"]}
            self.trials.append(
                SimpleNamespace(trial_id=key, config=config, status="PENDING", **share)
            )
            self.dispatcher.on_trial_add(self, self.trials[-1])
        return self.dispatcher.choose_trial_to_run(self)

    def stop_trial(self, trial):
        trial.status = "TERMINATED"

    def start(self, index):
        self.trials[index].status = "RUNNING"

    def finish(self, index, end=None):
        self.start(index)
        trial = self.schedule.trials[self.trials[index].config["number"]]
        epochs = ({"objective": trial.params["x"], "step": 32},)
        end = end or replace(trial, status="done", objective=trial.params["x"], epochs=epochs)
        self.dispatcher.on_trial_result(self, self.trials[index], {"end": end})

    def alive(self):
        return [trial.config["number"] for trial in self.trials if trial.status != "TERMINATED"]


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """Three at a time. Trial 7 is late, so 8 and 9 have ended and have no successors yet."""
    monkeypatch.setattr("runner.search.on_ray.tuner._TICK_SECONDS", 0)
    tune = Tune(tmp_path, parallel=3)
    tune.step()
    for index in range(10):
        tune.start(index)
        if index != 7:
            for trial in tune.trials[index:]:
                tune.start(trial.trial_id)
            tune.finish(index)
            tune.step()
    assert tune.alive() == [7, 8, 9]
    return tune


def test_ended_trials_stand_by_and_each_step_hands_on_one_process(tune):
    tune.finish(7)
    for number in (10, 11, 12):
        assert tune.step().config["number"] == number and len(tune.alive()) == 3
    assert tune.alive() == [10, 11, 12]


def test_a_trial_whose_hand_over_fails_unreported_is_started_again(tune):
    tune.finish(7)
    heir = tune.step()
    heir.status, heir.get_error = "ERROR", lambda: None
    with patch("runner.search.on_ray.tuner._last_words"):
        tune.step()
    for _ in range(3):
        for trial in tune.trials:
            trial.status = "RUNNING" if trial.status == "PENDING" else trial.status
        tune.step()
    assert [trial.config["number"] for trial in tune.trials].count(heir.config["number"]) == 2


def test_those_that_stand_by_end_for_a_trial_that_needs_their_room(tune):
    tune.finish(7, Unfinished("out_of_memory"))
    assert tune.step().config["slots"] == 2
    tune.step(), tune.step()
    assert [trial.status for trial in tune.trials[7:]] == ["TERMINATED"] * 3 + ["PENDING"]


def test_a_trial_whose_node_has_gone_gets_the_next_free_process(tmp_path):
    tune = Tune(tmp_path, parallel=2)
    tune.step()
    tune.finish(1)
    assert tune.step() is tune.trials[0]


def test_a_stop_ends_those_that_stand_by_and_waits_for_those_that_train(tune):
    tune.go_on = False
    tune.step()
    assert tune.alive() == [7] and tune.board.post.call_args.args[1] is True
    assert tune.dispatcher.next_config("new") is None
    tune.finish(7, Unfinished("interrupted"))
    assert tune.dispatcher.next_config("new") == Searcher.FINISHED


def test_a_stop_does_not_wait_for_trials_that_have_no_process(tmp_path):
    tune = Tune(tmp_path, parallel=2)
    tune.go_on = False
    tune.step()
    assert not tune.alive() and not tune.schedule.running
    assert tune.dispatcher.next_config("new") == Searcher.FINISHED


def test_a_fault_of_the_store_stops_the_search_and_is_kept_for_its_end(tune):
    tune.finish(7, "The disk is full.")
    tune.step()
    assert isinstance(tune.dispatcher.fault, StoreError) and not tune.alive()

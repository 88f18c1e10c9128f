"""What Tune is given, with a dictionary in place of Ray's key-value store."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from runner.search.journal import Journal
from runner.search.messages import Unfinished
from runner.search.on_ray import feed as feeding
from runner.search.on_ray.feed import Feed
from runner.search.schedule import Schedule
from runner.search.sizing import Packing
from runner.search.spec import SearchSpec
from runner.space import Dimension
from runner.store.files import Store
from runner.train.spec import ModelSpec, TrainSpec


class Letters(dict):
    put = dict.__setitem__


def finish(feed, mail, tune_id, epochs=1):
    trial = mail[f"order/{tune_id}"].assignment.trial
    curve = tuple({"objective": trial.params["x"] - n, "step": 32 * n + 32} for n in range(epochs))
    ended = replace(trial, status="done", objective=curve[-1]["objective"], epochs=curve)
    feed.on_trial_complete(tune_id, {"end": ended})


@pytest.fixture
def waiting(tmp_path):
    """Two at a time. Trial 7 is late, so the Tune trial that is to be number 9 stands by."""
    model = ModelSpec("m", {"x": 0.5}, {"x": Dimension(0.0, 1.0)})
    workload = SimpleNamespace(model=model, spec=TrainSpec(epochs=1), seed=0)
    journal = Journal(Store.at(tmp_path))
    mail = Letters()
    feed = Feed(
        Schedule(workload, journal, SearchSpec(trials=12), Packing(2, 2, 1, "")), mail, None
    )
    for number in range(9):
        assert feed.suggest(str(number))
        if number != 7:
            finish(feed, mail, str(number))
    assert feed.suggest("9") and "order/9" not in mail and feed.suggest("10") is None
    return feed, mail


def test_a_tune_trial_stands_by_until_the_late_result_is_in(waiting):
    feed, mail = waiting
    finish(feed, mail, "7")
    feed.exchange()
    assert mail["order/9"].assignment.trial.number == 9


@pytest.mark.parametrize("reason", ["a stop", "a stalled trial", "a trial that needs more room"])
def test_one_that_stands_by_is_sent_away_for(reason, waiting, monkeypatch):
    feed, mail = waiting
    if reason == "a stop":
        feed.stop()
    elif reason == "a stalled trial":
        monkeypatch.setattr(feeding, "_START_SECONDS", -1)
    else:
        feed.on_trial_complete("7", {"end": Unfinished("out_of_memory")})
        assert feed.suggest("again")["slots"] == 2
    feed.exchange()
    assert mail["order/9"].assignment is None

"""The graph engine's worker on a real Ray, with a GPU that exists only in Ray's books."""

import logging
import sys
import threading
from dataclasses import replace

import pytest

from runner.config.composer import Composer
from runner.errors import Stopped
from runner.search.journal import Journal
from runner.search.search import search
from runner.search.workers import Workers
from runner.store.checkpoints import pack
from runner.store.claim import claimed
from runner.store.files import Store
from runner.train.spec import TrainSpec
from runner.train.stepper import SharedStepper
from runner.train.workload import NetworkWorkload
from tests.drive import ONCE, TOY, spawned, spotswarm, without_ray
from tests.learning import CPU, small, small_market

SWARM = ("search.trials=12", "search.parallel=4", "train.epochs=10", "train.steps_per_epoch=3")


@pytest.fixture(scope="module")
def workers():
    with pytest.MonkeyPatch.context() as patch, Workers() as workers:
        patch.setattr("runner.hardware.cards", lambda: 1)
        yield workers


def searched(workers, folder, *overrides, points=(), watch=lambda progress: None, stop=None):
    (job,) = Composer(TOY[1]).jobs([TOY[2], f"model.params.log='{folder}.log'", *overrides])
    job = replace(job, search=replace(job.search, points=points))
    run, stop = Store.at(folder), stop or threading.Event()
    with claimed(run) as claim:
        journal = Journal(run, claim.attempt)
        workload = NetworkWorkload(job.model, small_market(), job.train, job.seed)
        return search(workload, job.search, journal, workers, watch, stop.is_set)


def outcomes(found):
    trials = [(t.params["learning_rate"], t.status, t.epochs) for t in found.trials]
    return trials, pack(found.weights)


def processes(*folders):
    lines = (line for f in folders for line in f.with_suffix(".log").read_text().splitlines())
    return {line.split()[1] for line in lines}


def test_one_process_serves_a_sweep_and_a_stopped_search_ends_as_an_eager_one(workers, tmp_path):
    stop = threading.Event()

    def stop_midway(progress):
        if len(progress.ended) >= 3:
            stop.set()

    first = searched(workers, tmp_path / "first", *SWARM)
    with pytest.raises(Stopped):
        searched(workers, tmp_path / "second", *SWARM, watch=stop_midway, stop=stop)
    second = searched(workers, tmp_path / "second", *SWARM)
    assert (first.engine, first.layout.packing.parallel) == ("graphs", 4)
    assert len(processes(tmp_path / "first", tmp_path / "second")) == 1

    with without_ray(), Workers() as here:
        eager = searched(here, tmp_path / "eager", *SWARM)
    assert eager.engine == "eager" and "pruned" in {trial.status for trial in eager.trials}
    assert outcomes(first) == outcomes(second) == outcomes(eager)


def test_each_trouble_ends_its_own_trial_alone(workers, tmp_path, caplog):
    troubles = ["none", "diverges", "bug", "too_large", "reads", "reads"]
    points = tuple({"trouble": each, "batch": 8 + n} for n, each in enumerate(troubles))
    effort = ("search.trials=7", "search.parallel=4", "search.prune=false", "train.epochs=2")
    with caplog.at_level(logging.WARNING, "runner"):
        found = searched(workers, tmp_path / "run", *effort, points=points)
    statuses = [trial.status for trial in found.trials]
    assert statuses == ["done", "diverged", "failed", "too_large", "done", "done", "done"]
    assert found.engine == "graphs" and caplog.text.count("trains eagerly") == 1


def test_when_the_process_dies_the_innocent_resume_and_the_guilty_one_fails(workers, tmp_path):
    effort = ("search.trials=3", "search.parallel=2", "search.prune=false", "train.epochs=2")
    # The first is slow, and in the middle of its work when the second kills the process.
    slow = {"trouble": "reads", "pause": 0.05}
    points = (slow, {"trouble": "dies_beside_a_checkpoint"})
    found = searched(
        workers, tmp_path / "run", *effort, "train.checkpoint_seconds=0.1", points=points
    )
    assert [trial.status for trial in found.trials] == ["done", "failed", "done"]
    assert "process died" in found.trials[1].error and found.trials[0].resumed_step > 0


def test_a_model_that_cannot_be_captured_gets_a_process_for_each_trial(workers, tmp_path, caplog):
    effort = ("search.trials=2", "search.parallel=1", "train.epochs=1")
    with caplog.at_level(logging.WARNING, "runner"):
        found = searched(workers, tmp_path / "run", *effort, "model.params.trouble=reads")
    assert (found.engine, found.layout.packing.shared) == ("eager", False)
    assert caplog.text.count("reads a tensor's value") == 1


def test_a_single_training_names_its_engine_which_is_no_part_of_its_id(bars):
    job = (*TOY, bars, *ONCE, "output=json")
    eager, graphs = (
        spotswarm(*job, f"train.engine={e}", f"store={e}").record for e in ("auto", "graphs")
    )
    assert (eager["engine"], graphs["engine"]) == ("eager", "graphs")
    assert [eager[key] == graphs[key] for key in ("run_id", "weights_sha256")] == [True, True]
    assert "gpu_utilisation" not in graphs

    answer = spotswarm(*job, "train.engine=graphs", "model.params.trouble=reads")
    assert answer.record["engine"] == "eager" and answer.err.count("trains eagerly") == 1


def test_sizing_measures_rising_numbers_of_real_trials(monkeypatch):
    measured = []
    monkeypatch.setattr("runner.train.workload._MEASURED_SECONDS", 0.01)
    monkeypatch.setattr("runner.train.workload.saturation", measured.extend)
    workload = NetworkWorkload(small("gru"), small_market(), TrainSpec())
    workload.useful_trials(SharedStepper(CPU), most=3)
    assert [count for count, rate in measured if rate > 0] == [1, 2, 3]


def test_a_tune_trial_that_follows_a_worker_needs_no_torch():
    script = "import sys, runner.search.on_ray.trainable; print('torch' in sys.modules)"
    assert spawned("-c", script, command=[sys.executable]).out.split() == ["False"]

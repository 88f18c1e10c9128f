"""Kill it at any moment; the same command carries on."""

import random
import re
import shutil
import signal
import subprocess
import threading
import time
from contextlib import suppress

import psutil
import pytest

from runner.search.journal import Journal
from runner.signals import stop_on_signals
from runner.store.files import Store
from tests.drive import MODELS, ROOT, SPOTSWARM, TOY, forked, spawned, spotswarm, wait_for


def checkpointed(store):
    """The step of the newest whole checkpoint."""
    names = " ".join(store.list(recursive=True))
    return max(map(int, re.findall(r"checkpoints/\d+-(\d+)/manifest", names)), default=0)


@pytest.mark.parametrize("model", MODELS)
def test_a_training_killed_at_random_ends_with_the_same_weights(model, store, bars):
    job = (bars, f"model={model}", "search=none", "search.threads=1", "output=json")
    job += ("train.epochs=6", "train.steps_per_epoch=10")
    alone = spotswarm(*job, "store=alone").record
    chance = random.Random(model)
    for _ in range(3):
        doom = (chance.randint(4, 30), chance.random() / 100)  # a checkpoint is three writes
        process = forked(*job, f"store={store.root}", "train.checkpoint_seconds=1e-6", doom=doom)
        process.join()
        assert process.exitcode == -signal.SIGKILL
    step = checkpointed(store)
    resumed = spotswarm(*job, f"store={store.root}").record
    assert resumed["weights_sha256"] == alone["weights_sha256"]
    assert resumed["resumed"] and not alone["resumed"]
    assert resumed["trials"][0]["resumed_step"] == step > 0


@pytest.mark.parametrize("model", [*MODELS, "gru"])
def test_the_graph_engine_killed_ends_with_the_eager_weights(model, bars):
    job = (bars, f"model={model}", "search=none", "train.epochs=2", "train.steps_per_epoch=5")
    job += ("--config-dir", str(ROOT / "examples/own-model"), "output=json")
    graphs = (*job, "train.engine=graphs", "train.checkpoint_seconds=1e-6")
    process = forked(*graphs, doom=(14, 0.001))
    process.join()
    assert process.exitcode == -signal.SIGKILL
    resumed = spotswarm(*graphs).record
    assert resumed["engine"] == "graphs" and resumed["trials"][0]["resumed_step"] > 0
    assert resumed["weights_sha256"] == spotswarm(*job, "store=eager").record["weights_sha256"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_checkpoints_at_once(bars, folder, number):
    job = (*TOY, bars, "search=none", "train.epochs=1", "train.steps_per_epoch=100000")
    process = forked(*job, "model.params.pause=0.01", "model.params.log=steps")
    wait_for(lambda: (folder / "steps").exists() or not process.is_alive())
    psutil.Process(process.pid).send_signal(number)
    process.join()
    assert process.exitcode == 130
    assert checkpointed(Store.at("runs")) == len((folder / "steps").read_text().splitlines())


@pytest.mark.known_failure("ray-project/ray 40585", "ray-project/ray 36062")
def test_a_search_killed_and_moved_repeats_no_finished_trial_and_leaves_no_process(bars, folder):
    job = (*TOY, bars, "search.trials=8", "search.parallel=2", "search.prune=false", "output=json")
    job += ("train.epochs=2", "train.steps_per_epoch=15", "model.params.pause=0.05")
    job += (f"model.params.log='{folder}/steps'", "train.checkpoint_seconds=0.2")
    chance, ended, steps_then = random.Random(0), {}, {}

    def ended_in(store):
        runs = [run for run in Store.at(store).list() if run.startswith("r")]
        trials = Journal(Store.at(store) / runs[0]).read() if runs else {}
        return {number: trial for number, trial in trials.items() if trial.ended}

    def steps_of(trial):
        rates = [line.split()[0] for line in (folder / "steps").read_text().splitlines()]
        return rates.count(str(trial.params["learning_rate"]))

    for store, moved in (("first", "second"), ("second", "third place")):
        command, said = [*SPOTSWARM, *job, f"store={store}"], folder / "said"
        with said.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as driver:
            wait_for(lambda: len(ended_in(store)) > len(ended) or driver.poll())  # noqa: B023
            time.sleep(chance.random())
            family = psutil.Process(driver.pid).children(recursive=True)
            driver.kill()
        assert len(family) > 4
        # Ray's agents would linger for longer than this by themselves.
        wait_for(lambda: not any(map(_lives, family)), seconds=10)  # noqa: B023
        wait_for(lambda: "was killed" in said.read_text(), seconds=10)  # noqa: B023
        ended = ended_in(store)
        steps_then = {number: steps_of(trial) for number, trial in ended.items()} | steps_then
        shutil.move(store, moved)

    answer = spawned(*job, "store=third place")
    record = answer.record
    assert "was killed" not in answer.err
    assert 2 <= len(ended) < 8
    assert [trial["status"] for trial in record["trials"]] == ["done"] * 8
    assert {n: record["trials"][n]["objective"] for n in ended} == {
        n: trial.objective for n, trial in ended.items()
    }
    assert {number: steps_of(trial) for number, trial in ended.items()} == steps_then
    assert record["resumed"] and record["parallel"] == 2


def _lives(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_one_ctrl_c_that_a_wrapper_passes_on_still_saves():
    with stop_on_signals(stop := threading.Event()):
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
        assert stop.is_set()
        time.sleep(0.4)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

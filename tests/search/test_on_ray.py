"""Searches on a real Ray, with one GPU that exists only in Ray's books."""

import re
import sys
import threading
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
import ray
from ray import tune

from runner import SwarmSearch
from runner.config.composer import Composer
from runner.errors import Stopped
from runner.market.dataset import make_dataset
from runner.market.sample import generate_bars
from runner.search.journal import Journal
from runner.search.on_ray.cluster import local_ray
from runner.search.on_ray.pool import CardPool
from runner.search.search import search
from runner.search.sizing import Layout, Machine, pack
from runner.search.workers import Workers
from runner.store.claim import claimed
from runner.store.files import Store
from runner.train.workload import NetworkWorkload
from tests.drive import TOY

BOARD = "ray::BoardActor.*"


class OnACard(Workers):
    """Trials of 6 GB, as if a probe had found 24 GB free."""

    def lay_out(self, workload, search):
        packing = pack(6, Machine(8, 64, (24,)), search)
        return Layout(packing, "a logical card", "eager", on_ray=True, cpus=1)


@pytest.fixture(scope="module", autouse=True)
def _ray():
    with local_ray(cpus=8, gpus=1):
        yield


def searched(folder, *overrides, points=(), watch=lambda progress: None, stop=None):
    log = folder / "steps.log"
    (job,) = Composer(TOY[1]).jobs([TOY[2], "search.prune=false", *overrides])
    model = replace(job.model, params=job.model.params | {"log": str(log)})
    job = replace(job, model=model, search=replace(job.search, points=points))
    run, stop = Store.at(folder / "run"), stop or threading.Event()
    with claimed(run) as claim:
        workload = NetworkWorkload(job.model, make_dataset(generate_bars(3000), 5), job.train)
        journal = Journal(run, claim.attempt)
        found = search(workload, job.search, journal, OnACard(), watch, stop.is_set)
    return found, [line.split(maxsplit=2) for line in log.read_text().splitlines()]


@pytest.mark.known_failure("ray-project/ray 23971")
def test_three_trials_share_the_card_and_each_trouble_ends_its_own_trial_alone(tmp_path):
    troubles = ["none", "diverges", "bug", "large", "too_large", "dies_once"]
    points = tuple({"trouble": trouble} for trouble in troubles)
    at_start = []

    def watch(progress):
        if not any(progress.running.values()) and not progress.ended:
            at_start.append(len(progress.running))

    effort = ("search.trials=8", "train.steps_per_epoch=4")
    found, _ = searched(tmp_path, *effort, points=points, watch=watch)
    assert next(filter(None, at_start)) == 3  # their workers start together, not one by one
    statuses = [trial.status for trial in found.trials]
    assert statuses == ["done", "diverged", "failed", "done", "too_large", "done", "done", "done"]
    assert "a bug in <the> model" in found.trials[2].error
    assert found.best.objective == min(t.objective for t in found.trials if t.status == "done")


def test_a_stop_checkpoints_packed_trials_and_no_step_is_taken_twice(tmp_path):
    stop = threading.Event()

    def stop_with_three_under_way(progress):
        if sum(map(bool, progress.running.values())) == 3:
            stop.set()

    # So many epochs that none can end before all three have begun; the resumed search has fewer.
    slow = ("search.trials=9", "train.steps_per_epoch=2", "model.params.pause=0.02")
    endless = ("train.epochs=100000", "train.patience=100000")
    with pytest.raises(Stopped):
        searched(tmp_path, *slow, *endless, watch=stop_with_three_under_way, stop=stop)
    found, steps = searched(tmp_path, *slow, "train.epochs=2")

    assert [trial.resumed_step > 0 for trial in found.trials] == [True] * 3 + [False] * 6
    taken, workers = defaultdict(int), set()
    for rate, pid, home in steps:
        taken[float(rate)] += 1
        workers.add(pid)
        assert Path(home) == Path.home()  # the bucket's credentials are there
    assert taken == {trial.params["learning_rate"]: trial.steps for trial in found.trials}
    assert len(workers) < 3 + 9  # workers are reused


def test_a_stop_does_not_wait_for_the_workers_to_start(tmp_path):
    stop = threading.Event()
    with pytest.raises(Stopped):
        searched(tmp_path, watch=lambda progress: progress.running and stop.set(), stop=stop)
    assert not (tmp_path / "steps.log").exists()


def test_tune_sees_each_trials_settings_and_epochs_and_uses_our_public_searcher(tmp_path):
    seen = defaultdict(list)

    class Spy(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **info):
            if result["epoch"] and "end" not in result:
                seen[trial].append(result["objective"])

    effort = ("search.trials=4", "train.epochs=3", "train.steps_per_epoch=2")
    with patch.object(tune, "run", side_effect=partial(tune.run, callbacks=[Spy()])) as run:
        found, _ = searched(tmp_path, *effort)
    assert type(run.call_args.kwargs["search_alg"]) is SwarmSearch
    told = {each.config["number"]: (each.config["params"], tuple(seen[each])) for each in seen}
    assert told == {trial.number: (trial.params, trial.curve) for trial in found.trials}


def ended_trials_stand_by(progress):
    """Whether only the slow trial trains, and the next ones wait for its result."""
    return list(progress.running) == [7] and len(progress.ended) == len(progress.trials) - 1 >= 9


# Trial 7 is far slower than the logical clock expects.
ONE_SLOW = (*({"batch": 8 + number} for number in range(7)), {"pause": 1.5})
FOURTEEN = ("search.trials=14", "train.epochs=1", "train.steps_per_epoch=4")


def test_no_process_is_lost_while_the_order_waits_for_a_slow_trial(tmp_path):
    waited = []
    _, steps = searched(
        tmp_path,
        *FOURTEEN,
        points=ONE_SLOW,
        watch=lambda p: waited.append(ended_trials_stand_by(p)),
    )
    assert any(waited) and len({pid for _, pid, _ in steps}) <= 3


def processes_titled(title):
    family = psutil.Process().children(recursive=True)
    titles = {each: each.as_dict(["cmdline"])["cmdline"] or [""] for each in family}
    return [each for each in family if re.fullmatch(title, titles[each][0])]


def test_the_search_outlives_its_board_and_the_processes_that_stand_by(tmp_path):
    killed = []

    def kill_the_idle(progress):
        if not killed and ended_trials_stand_by(progress):
            killed.extend(map(processes_titled, ["ray::ImplicitFunc", BOARD]))
            for process in chain(*killed):
                process.kill()

    with patch("runner.search.schedule._MOST_CRASHES", 1):  # no trial may get the blame
        found, _ = searched(tmp_path, *FOURTEEN, points=ONE_SLOW, watch=kill_the_idle)
    assert killed and all(killed)
    assert [trial.status for trial in found.trials] == ["done"] * 14


def test_a_trial_checkpoints_within_its_epoch_when_the_signal_reaches_the_board_too(tmp_path):
    stop = threading.Event()

    def terminate(progress):
        if (tmp_path / "steps.log").exists() and not stop.is_set():
            (board,) = processes_titled(BOARD)
            board.terminate()
            stop.set()

    endless = ("search.parallel=1", "train.steps_per_epoch=100000", "model.params.pause=0.02")
    with pytest.raises(Stopped):
        searched(tmp_path, *endless, watch=terminate, stop=stop)
    assert any(tmp_path.glob("run/trials/*/checkpoints/*/manifest.json"))


def test_a_process_can_call_a_cards_worker_without_importing_torch():
    @ray.remote
    class Follower:
        def imports_torch(self, name):
            ray.get(ray.get_actor(name).ready.remote())
            return "torch" in sys.modules

    pool, follower = CardPool(1, gpus=0), Follower.remote()
    assert not ray.get(follower.imports_torch.remote(*pool.workers))
    pool.close()

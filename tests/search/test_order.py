"""A search repeats, whatever the order in which its trials really advance."""

import math
import random
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.search.methods import Ours
from benchmarks.search.problems import in_box
from benchmarks.search.race import durations_of, race
from runner.search.algorithms import swarm
from runner.search.algorithms.pruning import Rival, should_prune
from runner.search.algorithms.samplers import Observation, suggest
from runner.search.journal import Trial
from runner.search.messages import Report
from runner.search.monitor import Progress
from runner.search.order import Span, ended_before
from runner.search.schedule import Schedule
from runner.search.sizing import Packing
from runner.search.spec import SearchSpec
from runner.space import Dimension
from runner.train.spec import MemoryTerm, ModelSpec, TrainSpec

SPACE = {"x": Dimension(0.0, 1.0), "size": Dimension(1.0, 9.0)}
MODEL = ModelSpec("m", {"x": 0.9, "size": 2.0}, SPACE, memory=(MemoryTerm(2e6, ("size",)),))
TRAIN = TrainSpec(epochs=20, patience=4)


class Notebook(dict):
    """A journal in memory."""

    def read(self):
        return dict(sorted(self.items()))

    def write(self, trial):
        self[trial.number] = trial


def score(params, epoch):
    if params["x"] < 0.1 and epoch > 2:
        return math.nan
    return (params["x"] - 0.3) ** 2 + abs(epoch - 3 * params["size"]) / 500


def searched(seed, parallel, slots=None, trials=30, kill=0.0):
    """Trials advance an epoch at a time in random order, each at a speed of its own."""
    rng, journal = random.Random(seed), Notebook()
    search, packing = (
        SearchSpec(trials=trials, parallel=parallel),
        Packing(slots or parallel, 0, 1, ""),
    )
    schedule, most = None, 0
    while schedule is None or not schedule.finished:
        if schedule is None or rng.random() < kill:
            workload = SimpleNamespace(model=MODEL, spec=TRAIN, seed=0)
            schedule, running = Schedule(workload, journal, search, packing), {}
        while assignment := schedule.next():
            running[assignment.trial.number] = ([], rng.uniform(0.05, 1))
        most = max(most, len(running))
        (number,) = rng.choices(list(running), [speed for _, speed in running.values()])
        if status := advance(schedule, number, curve := running[number][0]):
            epochs = tuple({"objective": s, "step": 40 * n} for n, s in enumerate(curve, 1))
            trial = replace(journal[number], status=status, objective=min(curve), epochs=epochs)
            journal.write(trial)
            schedule.returned(number, trial)
            del running[number]
    assert most == packing.parallel
    return list(journal.read().values())


def advance(schedule, number, curve):
    if curve and TRAIN.is_done(curve):
        return "done"
    rivals = [rival for other, rival in schedule.rivals().items() if other < number]
    if (verdict := should_prune(curve, rivals, TRAIN.epochs)) is not False:
        return verdict and "pruned"
    if math.isnan(latest := score(schedule.trials[number].params, len(curve) + 1)):
        return "diverged"
    curve.append(latest)
    schedule.reported(number, Report(tuple(curve), 40 * len(curve)))
    return None


@pytest.mark.parametrize("parallel", [2, 5, 16])
def test_speeds_kills_and_fewer_real_slots_change_no_trial(parallel):
    calm = searched(0, parallel)
    assert {trial.status for trial in calm} == {"done", "pruned", "diverged"}
    assert searched(1, parallel) == calm
    assert searched(2, parallel, kill=0.004) == calm
    assert searched(3, parallel, slots=1) == calm


def test_with_sixteen_in_flight_the_first_wave_is_pruned_and_the_rest_are_guided():
    trials = searched(0, 16, trials=40)
    assert sum(trial.status == "pruned" for trial in trials[:16]) >= 6
    misses = [abs(trial.params["x"] - 0.3) for trial in trials]
    assert sorted(misses[-10:])[5] < sorted(misses[:16])[8] / 3


def test_a_trial_learns_from_those_that_have_ended_on_the_logical_clock():
    long, short = Span(10, True), Span(3, True)
    assert ended_before([long], lanes=2) == set()
    assert ended_before([long, short, short, short], lanes=2) == {1, 2, 3}
    assert ended_before([long, short, short, short, short], lanes=2) == {0, 1, 2, 3}
    assert ended_before([Span(4, False), short], lanes=2) == {1}
    assert ended_before([Span(2, False), short], lanes=2) is None
    assert ended_before([short] * 6, lanes=4) == {0, 1}  # and not yet 2, which ended last


def test_the_benchmark_gives_the_swarm_what_the_logical_order_would():
    known = []

    class Watched(Ours):
        def ask(self):
            known.append({n for n, trial in enumerate(self.history) if trial.loss is not None})
            return super().ask()

    line = in_box("line", 1, 1, 2, lambda x: x[0])
    race(Watched("random", line.space, 0), line, 0, 0.0, trials=50, workers=16)
    spans = [Span(length, True) for length in durations_of(line, 0, 50)[0]]
    assert known == [ended_before(spans[:n], 16) for n in range(50)]


@given(st.lists(st.sampled_from([0.0, 1.0, 2.0]), max_size=6), st.integers(0, 4))
def test_an_early_verdict_is_the_one_that_waiting_would_give(scores, late):
    known = [Rival([each], "ended") for each in scores]
    fates = product([Rival([0.0], "ended"), Rival([2.0], "ended"), Rival([], "ended")], repeat=late)
    later = {should_prune([1.0], [*known, *fate], 10) for fate in fates}
    early = should_prune([1.0], known + [Rival([], "training")] * late, 10)
    assert later == ({True, False} if early is None else {early})


def test_the_swarm_uses_one_blas_thread_and_gives_the_others_back(monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    seen, propose = [], swarm.propose
    monkeypatch.setattr(swarm, "propose", lambda *args: seen.append(threads()) or propose(*args))
    with threadpool_limits(2, "blas"):
        suggest("pso", SPACE, 0, [Observation(MODEL.params, 1.0)])
        assert (seen, threads()) == ([{1}], {2})


def test_the_time_left_counts_what_happens_between_trials():
    ended = tuple(Trial(n, {}, "done", 1.0, ({"objective": 1.0},), seconds=1.0) for n in range(10))
    progress = Progress(ended, {}, 30, Packing(2, 0, 1, ""), "cpu", elapsed=20.0)
    assert progress.seconds_left(1) == 40  # their own ten seconds would suggest 10
    assert replace(progress, elapsed=0.0, ended_before=10).seconds_left(1) == 10

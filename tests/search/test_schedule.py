from dataclasses import replace
from types import SimpleNamespace

import pytest

from runner.errors import InputError
from runner.runs import best_points
from runner.search.algorithms.pruning import Rival, projected, rungs, should_prune
from runner.search.journal import Journal
from runner.search.schedule import Schedule
from runner.search.sizing import Packing
from runner.search.spec import SearchSpec
from runner.space import POOL_SHARE, Dimension
from runner.store.files import Store
from runner.train.spec import ModelSpec, TrainSpec
from tests.drive import flip_a_bit

MODEL = ModelSpec("m", {"x": 0.5, "fixed": 1}, {"x": Dimension(0.0, 1.0)})


def schedule_in(folder, trials=12, parallel=1, model=MODEL, shared=False, **search):
    journal = Journal(Store.at(folder), 1)
    packing = Packing(parallel, parallel, 1, "", shared)
    workload = SimpleNamespace(model=model, spec=TrainSpec(epochs=1), seed=0)
    return Schedule(workload, journal, SearchSpec(trials=trials, **search), packing), journal


def finish(schedule, journal, assignment, status="done"):
    score = (assignment.trial.params["x"] - 0.3) ** 2
    trial = replace(
        assignment.trial, status=status, objective=score, epochs=({"objective": score, "step": 1},)
    )
    journal.write(trial)
    schedule.returned(trial.number, trial)


def run_out(schedule, journal, status="done"):
    while assignment := schedule.next():
        finish(schedule, journal, assignment, status)
    assert schedule.finished
    return [trial.params["x"] for trial in journal.read().values()]


@pytest.mark.known_failure("ray-project/ray 30861")
def test_a_search_restarted_before_every_trial_asks_what_an_unbroken_one_does(tmp_path):
    for _ in range(12):
        schedule_in(tmp_path / "broken")[0].next()  # asked for, and killed
        schedule, journal = schedule_in(tmp_path / "broken")
        finish(schedule, journal, schedule.next())
    whole = run_out(*schedule_in(tmp_path / "whole"))
    assert run_out(*schedule_in(tmp_path / "broken")) == whole
    assert len(set(whole)) == 12


def test_more_trials_extend_a_search(tmp_path):
    first = run_out(*schedule_in(tmp_path, trials=3))
    longer = run_out(*schedule_in(tmp_path, trials=5))
    assert longer[:3] == first and len(longer) == 5


@pytest.mark.parametrize("order", [("", "copies"), ("copies", "")])
def test_damage_to_either_copy_of_an_entry_is_mended(tmp_path, order):
    schedule, journal = schedule_in(tmp_path, trials=2)
    run_out(schedule, journal)
    for place in order:
        for file in (tmp_path / "journal" / place).glob("*.json"):
            flip_a_bit(file)
        assert journal.read() == schedule.trials
        journal.repair()


def test_an_entry_with_no_whole_copy_costs_only_its_own_trial(tmp_path):
    run_out(*schedule_in(tmp_path, trials=4))
    for file in (tmp_path / "journal").rglob("00002-*"):
        flip_a_bit(file)
    schedule, journal = schedule_in(tmp_path, trials=4)
    assignment = schedule.next()
    finish(schedule, journal, assignment)
    assert assignment.trial.number == 2 and schedule.finished


def test_a_warm_start_tries_the_earlier_best_and_then_the_defaults(tmp_path):
    earlier = run_out(*schedule_in(tmp_path / "a"))
    points = best_points(Store.at(tmp_path / "a"), MODEL)
    later = run_out(*schedule_in(tmp_path / "b", trials=4, points=points))
    assert later == [*sorted(earlier, key=lambda x: abs(x - 0.3))[:3], 0.5]
    with pytest.raises(InputError, match="another model"):
        best_points(Store.at(tmp_path / "a"), ModelSpec("other", {"y": 1}))


POOLED = ModelSpec(
    "m",
    {"x": 0.5, POOL_SHARE: 0.5},
    {"x": Dimension(0.0, 1.0), POOL_SHARE: Dimension(choices=(0.0, 0.5, 0.8))},
)


@pytest.mark.parametrize("name", ["pso", "random", "tpe"])
@pytest.mark.parametrize(
    ("points", "first"),
    [
        ((), [(0.5, 0.5), (0.5, 0)]),
        (({"x": 0.1, POOL_SHARE: 0.8},), [(0.1, 0.8), (0.1, 0), (0.5, 0.5)]),
        (({"x": 0.1, POOL_SHARE: 0},), [(0.1, 0), (0.5, 0.5)]),
        (({}, {"x": 0.1}, {POOL_SHARE: 0}), [(0.5, 0.5), (0.5, 0), (0.1, 0.5)]),
    ],
)
def test_the_second_trial_is_the_first_without_its_pool(tmp_path, name, points, first):
    schedule, journal = schedule_in(tmp_path, trials=4, model=POOLED, name=name, points=points)
    run_out(schedule, journal)
    tried = [(t.params["x"], t.params[POOL_SHARE]) for t in journal.read().values()]
    assert tried[: len(first)] == first and len(set(tried)) == 4


def test_an_ensembles_seeds_all_keep_the_winners_pool(tmp_path):
    winner, seeds = POOLED.fixed_at(POOLED.params), ({"seed": 1}, {"seed": 2})
    schedule, journal = schedule_in(tmp_path, trials=2, model=winner, points=seeds)
    run_out(schedule, journal)
    assert [trial.params[POOL_SHARE] for trial in journal.read().values()] == [0.5, 0.5]


@pytest.mark.parametrize("first", [Rival([0.0] * 50, "ended"), Rival([], "training")])
def test_the_first_two_trials_are_never_pruned(first):
    for rung in rungs(50):
        assert [should_prune([9.0] * rung, rivals, 50) for rivals in ([], [first])] == [False] * 2


def test_a_small_space_ends_the_search_early(tmp_path):
    model = ModelSpec("m", {"x": 1}, {"x": Dimension(choices=(1, 2, 3))})
    schedule, journal = schedule_in(tmp_path, model=model)
    assert sorted(run_out(schedule, journal)) == [1, 2, 3]
    assert schedule.exhausted


def test_out_of_memory_doubles_the_share_until_the_card_is_too_small(tmp_path):
    schedule, journal = schedule_in(tmp_path, trials=2, parallel=3)
    hungry, other = schedule.next(), schedule.next()
    schedule.set_back(0, "out_of_memory")
    assert (hungry.slots, schedule.next().slots) == (1, 2)
    schedule.set_back(0, "out_of_memory")
    assert schedule.next() is None and not schedule.finished  # it waits for the whole card
    finish(schedule, journal, other)
    assert schedule.next().slots == 3
    schedule.set_back(0, "out_of_memory", "CUDA out of memory")
    assert [trial.status for trial in journal.read().values()] == ["too_large", "done"]
    assert schedule.finished


def test_a_trial_that_keeps_killing_its_process_fails(tmp_path):
    schedule, journal = schedule_in(tmp_path, trials=1)
    tries = 0
    while schedule.next():
        tries += 1
        schedule.set_back(0, "crashed", "signal 9")
    assert (tries, journal.read()[0].status) == (3, "failed")


@pytest.mark.parametrize("guilty", [0, 3, 7])
def test_of_the_trials_in_a_process_that_dies_only_the_guilty_one_fails(tmp_path, guilty):
    schedule, journal = schedule_in(tmp_path, trials=8, parallel=8, shared=True)
    deaths = 0
    while together := list(iter(schedule.next, None)):
        dies = guilty in schedule.running
        deaths += dies
        for each in together:
            if dies:
                schedule.set_back(each.trial.number, "crashed", "signal 11")
            else:
                finish(schedule, journal, each)
    failed = [number for number, trial in journal.read().items() if trial.status != "done"]
    assert (failed, deaths) == ([guilty], 3 + 3)  # three halvings, then three deaths alone


def test_a_bug_in_every_trial_ends_the_search_early(tmp_path):
    assert len(run_out(*schedule_in(tmp_path, trials=30), status="failed")) == 5


def test_only_trials_behind_at_a_rung_are_hopeless():
    rivals = [Rival([score] * 50, "ended") for score in (1, 2, 3, 4, 5)]
    rung = rungs(50)[0]
    assert should_prune([4.5] * rung, rivals, 50)
    assert not should_prune([0.5] + [9] * (rung - 1), rivals, 50)  # its best epoch counts
    assert not should_prune([4.5] * (rung + 1), rivals, 50)
    assert not should_prune([4.5] * rung, rivals[:1], 50)
    idle = [Rival([0.0] * 50, "ended")] * 9  # agents that do not trade yet tie
    assert not should_prune([0.0] * rung, idle, 50)
    assert rungs(1) == []


def test_a_pruned_trial_gets_the_usual_later_gain_but_never_looks_like_a_winner():
    finished = [[10, 7, 5], [11, 8, 6], [12, 9, 7]]
    assert projected([14], finished) == 9
    assert projected([10.5], finished) == 6
    assert projected([14], []) == 14

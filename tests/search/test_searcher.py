import json
import math
import re

import numpy as np
import pytest
from ray import tune
from ray.tune.search import Searcher

from runner import SwarmSearch

SQUARE = {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)}


def bowl(config):
    return (config["x"] - 0.8) ** 2 + (config["y"] - 0.2) ** 2


def drive(searcher, trials, loss=bowl, start=0):
    configs = []
    for number in range(start, start + trials):
        if (config := searcher.suggest(str(number))) == Searcher.FINISHED:
            break
        configs.append(config)
        searcher.on_trial_complete(str(number), {"loss": loss(config)})
    return configs


@pytest.mark.parametrize(
    ("domain", "values"),
    [
        (tune.randint(-1, 3), [-1, 0, 1, 2]),
        (tune.lograndint(1, 4), [1, 2, 3]),
        (tune.qrandint(5, 20, 5), [5, 10, 15, 20]),
        (tune.qrandint(3, 14, 4), [4, 8, 12]),
        (tune.qrandint(1, 4, 1), [1, 2, 3]),
        (tune.qlograndint(2, 8, 2), [2, 4, 6, 8]),
        (tune.quniform(0.1, 0.4, 0.1), [0.1, 0.2, 0.3, 0.4]),
        (tune.qloguniform(0.5, 2, 0.5), [0.5, 1.0, 1.5, 2.0]),
        (tune.qrandn(10, 0.6, 1), [8.0, 9.0, 10.0, 11.0, 12.0]),
        (tune.choice([3, 1, 3, 2]), [1, 2, 3]),
    ],
)
def test_a_finite_domain_yields_each_of_its_values_once(domain, values):
    configs = drive(SwarmSearch({"v": domain}, "loss", "min"), 20, lambda c: c["v"])
    assert repr(sorted(config["v"] for config in configs)) == repr(values)


def test_ranges_nesting_objects_and_constants():
    table, options = np.arange(3), [np.zeros(2), np.ones(2), math.sin, None, {"a": [1]}]
    space = {
        "net": {"rate": tune.loguniform(1e-6, 1), "sizes": [tune.randint(1, 9), 7], "empty": {}},
        "pair": (tune.randn(5, 2), "fixed"),
        "thing": tune.choice(options),
        "table": table,
    }
    configs = drive(SwarmSearch(space, "loss", "min"), 8, lambda c: c["pair"][0])
    assert sum(config["net"]["rate"] < 1e-3 for config in configs) == 4
    assert sorted(c["net"]["sizes"] for c in configs) == [[size, 7] for size in range(1, 9)]
    assert len({id(c["thing"]) for c in configs} & set(map(id, options))) >= 4
    for config in configs:
        assert config["table"] is table and config["net"]["empty"] == {}
        assert -1 <= config["pair"][0] <= 11 and config["pair"][1:] == ("fixed",)


def test_maximising_mirrors_minimising():
    lowest = drive(SwarmSearch(SQUARE, "loss", "min"), 20)
    assert drive(SwarmSearch(SQUARE, "loss", "max"), 20, lambda c: -bowl(c)) == lowest
    assert min(map(bowl, lowest)) < 1e-3


def test_given_points_come_first_and_are_completed():
    space = {"a": {"x": tune.uniform(0, 1)}, "f": tune.choice([min, max]), "n": 3}
    first = [{"a": {"x": 2}, "f": max, "n": 3}, {"f": min}, {"a/x": 0.5}]
    configs = drive(SwarmSearch(space, "loss", "min", 0, first), 3, lambda _: 0)
    assert configs[0] == first[0]
    assert configs[1]["f"] is min and 0 <= configs[1]["a"]["x"] <= 1
    assert configs[2]["a"]["x"] == 0.5


def test_how_trials_end():
    searcher = SwarmSearch(SQUARE, "loss", "min")
    for name in "abcde":
        searcher.suggest(name)
    searcher.on_trial_result("a", {"loss": 1.0})
    searcher.on_trial_complete("a", error=True)
    searcher.on_trial_result("b", {"loss": np.float32(2)})
    searcher.on_trial_complete("b")
    searcher.on_trial_complete("c", {"other": 3.0})
    searcher.on_trial_complete("d", {"loss": math.nan})
    searcher.on_trial_complete("stranger", {"loss": 4.0})
    results = [trial["result"] for trial in searcher.get_state()["trials"]]
    assert results == ["nan", "2.0", "nan", "nan", None]


@pytest.mark.parametrize("space", [SQUARE, None], ids=["given", "from the tuner"])
@pytest.mark.known_failure("ray-project/ray 30861")
def test_a_restored_search_goes_on_as_the_original_does(tmp_path, space):
    first = [{"x": 0.1, "y": 0.9}]
    original = SwarmSearch(SQUARE, "loss", "min", 5, first)
    drive(original, 10, lambda c: math.nan if c["x"] < 0.2 else bowl(c))
    original.suggest("running")
    original.save_to_dir(str(tmp_path))
    (file,) = tmp_path.glob("*.json")
    json.loads(file.read_text(), parse_constant=pytest.fail)

    restored = SwarmSearch(space, points_to_evaluate=first)
    restored.restore_from_dir(str(tmp_path))
    assert restored.set_search_properties(None, None, {} if space else SQUARE)
    for searcher in (original, restored):
        searcher.on_trial_complete("running", {"loss": 0.1})
    assert drive(restored, 3, start=10) == drive(original, 3, start=10)


def test_it_refuses_to_restore_another_space_or_a_damaged_file(tmp_path):
    searcher, file = SwarmSearch(SQUARE, "loss", "min"), tmp_path / "state.json"
    drive(searcher, 2)
    searcher.save(str(file))
    with pytest.raises(ValueError, match="another range of y"):
        SwarmSearch(SQUARE | {"y": tune.uniform(0, 2)}).restore(str(file))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(ValueError, match="start a new search"):
        searcher.restore(str(file))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"space": {"a": {"b": tune.grid_search([1])}}}, "grid_search for a/b. Use tune.choice"),
        ({"space": {"a": tune.sample_from(lambda _: 1)}}, "sample_from for a"),
        ({"space": {"a": tune.choice([{"b": tune.uniform(0, 1)}])}}, "inside the choice a"),
        ({"space": {"a": tune.randint(3, 3)}}, "no value for a"),
        ({"space": {"a": tune.qrandint(5, 7, 4)}}, "nothing is a multiple of 4"),
        ({"space": {"a/x": SQUARE["x"], "a": SQUARE}}, "both called a/x"),
        ({"space": SQUARE, "points_to_evaluate": [{"z": 1}]}, "z, which is not in the space"),
        ({"space": {"a": tune.choice([1])}, "points_to_evaluate": [{"a": 2}]}, "not among"),
        ({"space": SQUARE, "mode": "lowest"}, '"min" or "max"'),
        ({"space": SQUARE}, "Give it metric and mode"),
        ({"metric": "loss", "mode": "min"}, "has no space"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        SwarmSearch(**arguments).suggest("0")


def fit(folder, trainable, searcher, param_space, **options):
    return tune.Tuner(
        trainable,
        param_space=param_space,
        tune_config=tune.TuneConfig(search_alg=searcher, reuse_actors=True, **options),
        run_config=tune.RunConfig(name="swarm", storage_path=str(folder), verbose=0),
    ).fit()


def test_a_real_tuner_with_a_param_space_objects_nans_and_an_error(ray_cluster, tmp_path):
    def trainable(config):
        x = config["net"]["x"]
        if x == 2:
            raise RuntimeError("diverged")
        return {"gain": math.nan if x < 0.2 else config["top"] - config["shape"](x - 0.8)}

    space = {"net": {"x": tune.uniform(0, 1)}, "shape": tune.choice([abs, math.cos]), "top": 1}
    searcher = SwarmSearch(points_to_evaluate=[{"net": {"x": 0.1}}] + [{}] * 18 + [{"net/x": 2}])
    options = {"metric": "gain", "mode": "max", "num_samples": 20, "max_concurrent_trials": 1}
    results = fit(tmp_path, trainable, searcher, space, **options)
    assert (len(results), results.num_errors) == (20, 1)
    assert results.get_best_result().metrics["gain"] > 0.98

    (file,) = (tmp_path / "swarm").glob("searcher-state-*.json")
    saved = [trial["result"] for trial in json.loads(file.read_text())["trials"]]
    assert len(saved) == 20 and None not in saved and saved[0] == saved[-1] == "nan"


def test_a_real_tuner_stops_when_the_space_is_used_up(ray_cluster, tmp_path):
    searcher = SwarmSearch({"n": tune.randint(0, 4)}, metric="loss", mode="min")
    results = fit(tmp_path, lambda c: {"loss": c["n"] + c["k"]}, searcher, {"k": 10}, num_samples=9)
    assert sorted(result.metrics["loss"] for result in results) == [10, 11, 12, 13]


@pytest.mark.parametrize(
    ("given", "param_space", "message"),
    [
        (None, {"a": tune.sample_from(lambda _: 1)}, "sample_from for a"),
        (None, {"a": tune.grid_search([1, 2])}, "grid_search for a"),
        (SQUARE, SQUARE, "already instantiated with a search space"),
    ],
)
def test_a_real_tuner_reports_mistakes(ray_cluster, tmp_path, given, param_space, message):
    with pytest.raises(ValueError, match=message):
        fit(tmp_path, lambda _: {"loss": 0}, SwarmSearch(given, "loss", "min"), param_space)

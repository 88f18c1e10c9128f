import json
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

import runner
from benchmarks.export import in_tract, make_it_trade
from benchmarks.presets import preset
from runner.config.composer import Composer
from runner.errors import InputError
from runner.kinds import KINDS, kind_of
from runner.kinds.portable import check
from runner.kinds.portable.model import build_model
from runner.kinds.trees.boosting import Booster, lightgbm
from runner.kinds.trees.export import corrections
from runner.kinds.trees.predictor import TreePredictor
from runner.kinds.trees.workload import TreeWorkload
from runner.market.bars import SCHEMA
from runner.market.dataset import make_dataset
from runner.market.profit import pinball
from runner.market.sample import generate_bars
from runner.renting.placement import would_rent
from runner.store.checkpoints import Checkpoints, pack
from runner.store.files import Store
from runner.train.spec import MEMBER, TrainSpec
from runner.workflow import run as run_workflow
from tests.columns import frame_with_flow, saved
from tests.drive import ONCE, bars_file, spotswarm, without_ray
from tests.learning import KilledError, after, edit, rolled, small_bars, small_market

TREES = preset("trees")
SMALL = TREES.params | {"min_data_in_leaf": 40, "learning_rate": 0.1}
JOB = ("model=trees", "model.params.min_data_in_leaf=40", "output=json")


def grow(dataset=None, params=SMALL, seed=0, epochs=4, **options):
    spec = TrainSpec(epochs, checkpoint_seconds=1e-6)
    return TreeWorkload(TREES, dataset or small_market(), spec, seed).train(params, **options)


def assembled(*outcomes, dataset=None):
    weights = [outcome.weights for outcome in outcomes]
    return TreePredictor.assemble(TREES, SMALL, weights, dataset or small_market())


def same(one, other):
    return pack(one.weights) == pack(other.weights)


@cache
def pooled_bars(edge=0.5):
    return replace(small_bars(), pool=(generate_bars(3000, seed=5, edge=edge),))


@pytest.mark.parametrize("depth", [1, 3, 6])
def test_the_stored_trees_give_what_lightgbm_does(depth, monkeypatch):
    train, boosters = lightgbm.train, []
    monkeypatch.setattr(lightgbm, "train", lambda *a: boosters.append(train(*a)) or boosters[-1])
    booster = Booster(SMALL | {"max_depth": depth}, small_market(), (0,))
    forest = booster.for_own_market(booster.grow(5, 0))
    values = small_market().features.values[-600:]
    steps = np.column_stack([np.ceil(values * 1024 - 0.5), np.full(600, 1024)])
    theirs = np.column_stack([each.predict(steps, num_threads=1) for each in boosters])
    assert theirs.std(0).min() > 0.01
    assert forest.corrections(values) == pytest.approx(theirs, abs=5 * 2.0**-17)


@pytest.mark.parametrize("metric", ["loss", "profit"])
def test_the_predictor_gives_what_validation_scored(metric):
    dataset = replace(make_dataset(pooled_bars(), 5), metric=metric)
    outcome, rows = grow(dataset), dataset.splits.validation
    model = assembled(outcome, dataset=dataset).choose_rule(dataset, require_evidence=False)
    quantiles = model.forecast(dataset.features, rows)
    scores = {
        "loss": pinball(quantiles, dataset.outcomes(rows)).mean(),
        "profit": -model.facts["significance"]["net_usd"],
    }
    assert scores[metric] == outcome.objective and scores["profit"] < 0


@pytest.mark.parametrize("kill", [False, True])
def test_a_trial_that_stops_resumes_to_the_same_trees(kill, tmp_path):
    dataset, kept = make_dataset(pooled_bars(), 5), Checkpoints(Store.at(tmp_path))
    try:
        assert grow(dataset, checkpoints=kept, should_stop=after(2, kill)).status == "interrupted"
    except KilledError:
        assert kill
    resumed, whole = grow(dataset, checkpoints=kept), grow(dataset)
    assert resumed.resumed_step == (4 if kill else 8)
    assert same(resumed, whole) and resumed.epochs == whole.epochs


def test_a_trial_is_pruned_or_paused_between_epochs():
    for answer, status in ((False, "pruned"), (None, "interrupted")):
        outcome = grow(on_epoch=lambda epochs: len(epochs) < 2 or answer)  # noqa: B023
        assert (outcome.status, outcome.steps) == (status, 8)


def test_an_ensemble_is_the_mean_of_seeds_that_differ():
    members = [grow(), grow(params=SMALL | {MEMBER: 1}), grow(seed=1, epochs=2)]
    values = small_market().features.values[-300:]
    each = [assembled(member).forest.corrections(values) for member in members]
    assert abs(each[0] - each[1]).mean() > 0.01
    mean = assembled(*members).forest.corrections(values)
    assert mean == pytest.approx(np.mean(each, 0), abs=2e-4)


def test_the_pool_counts_in_its_share_and_no_later_bar_counts_at_all():
    def trained(bars, share):
        return grow(make_dataset(bars, 5), SMALL | {"pool_share": share}, keep_last=True)

    def changed(bars):
        first = small_market().splits.validation.start
        other = generate_bars(len(bars), seed=9).table[first:]
        table = pa.concat_tables([bars.table[:first], other])
        return replace(bars, table=table, pool=tuple(map(changed, bars.pool)))

    assert same(trained(pooled_bars(), 0.0), trained(small_bars(), 0.5))
    assert not same(trained(pooled_bars(), 0.5), trained(pooled_bars(-0.5), 0.5))
    assert same(trained(pooled_bars(), 0.5), trained(changed(pooled_bars()), 0.5))


def test_a_refit_learns_from_the_pool_up_to_its_own_last_bar(bars, tmp_path):
    (job,) = Composer().jobs([*JOB, bars, *ONCE])
    bundle = Path(spotswarm(*JOB, bars, *ONCE).record["bundle"])
    files = {file.name: file.read_bytes() for file in bundle.iterdir()}
    parent, own = runner.load(bundle), generate_bars(3000)
    parent.facts["params"]["pool_share"] = 0.5

    def refitted(name, *pool):
        folder = Store.at(tmp_path / name)
        KINDS["trees"].refit(job, parent, files, replace(own, pool=pool), folder, lambda: False)
        return runner.load(tmp_path / name / "bundle")

    market = generate_bars(3100, seed=5)
    whole = refitted("whole", market)
    assert same(whole, refitted("as long", replace(market, table=market.table[:3000])))
    assert not same(whole, refitted("shorter", replace(market, table=market.table[:2900])))
    with pytest.raises(InputError, match=r"Give dataset\.pool"):
        refitted("without")


def test_both_engines_give_its_positions_across_a_roll_and_a_clock_change(tmp_path):
    """Stamps on whole minutes put the clock's waves at 0, where its rounding errors differ."""
    spring = np.datetime64("2024-03-10T08:00", "ns").astype(np.int64)
    stamps = pa.array(spring + (np.arange(3000) - 2800) * 60 * 10**9, SCHEMA[0].type)
    bars = rolled(edit(generate_bars(3000, edge=0.5), timestamp=stamps), 2700, 1.01)
    dataset = make_dataset(bars, 5)
    outcome = grow(dataset, SMALL | {"min_data_in_leaf": 5, "max_depth": 5}, keep_last=True)
    model = assembled(outcome, dataset=dataset)
    recent = replace(bars, table=bars.table[-350 - model.bars_needed :])
    make_it_trade(model, recent)
    onnx = build_model(model, {}, partial(corrections, model.forest)).SerializeToString()
    (tmp_path / "m.onnx").write_bytes(onnx)
    assert len(set(check.inputs_of(model, recent)["utc_offset"])) == 2
    assert len(set(model.predict(recent.to_table())["position"].to_pylist())) == 3
    for engine in (check.onnx_runtime(onnx), in_tract(str(tmp_path / "m.onnx"))):
        found = check.compare(model, engine, recent)
        assert found.same_positions == found.bars and found.quantile_error < 1e-6


@pytest.mark.usefixtures("folder")
def test_it_is_searched_ensembled_refitted_promoted_and_exported():
    own = (bars_file("bars.parquet", 8000, edge=0.5), "trading.hours=01:00-14:00")
    effort = ("search.trials=6", "train.epochs=10", "train.steps_per_epoch=2", "search.ensemble=2")
    with without_ray():
        record = spotswarm(*JOB, *own, *effort, "refit=true", "promote=true", "name=m").record
    assert {trial["status"] for trial in record["trials"]} == {"done", "pruned"}
    assert record["promoted"], record["promotion_text"]
    assert not record["stays_flat"] and len(record["ensemble"]) == 2
    live = Path("runs/promoted/m/current")
    assert json.loads((live / "provenance.json").read_text())["refit"]
    assert "has the trees" in (live / "model.md").read_text() and (live / "model.onnx").exists()
    assert {each.dtype for each in runner.load("m").weights.values()} == {
        torch.int32,
        torch.float32,
    }


@pytest.mark.usefixtures("folder")
def test_it_forecasts_an_own_target_that_has_gaps():
    frame = frame_with_flow(4000).assign(later=lambda f: f.flow.where(f.volume > 100))
    job = (*JOB, *saved(frame), "search=none", "dataset.target=later", "dataset.features=[flow]")
    run = spotswarm(*job, "train.epochs=15").record["run_id"]
    table = runner.load(run).predict(frame)
    assert np.corrcoef(table["q50"], frame.flow[-len(table) :])[0, 1] > 0.9


def test_bars_that_are_too_few_to_split_give_the_usual_quantiles():
    outcome = grow(params=SMALL | {"min_data_in_leaf": 5000})
    assert outcome.status == "done" and not outcome.weights["leaves"].any()


def test_nothing_is_rented_for_it_unless_a_provider_is_named(bars, monkeypatch):
    monkeypatch.setattr("runner.renting.placement.set_up", lambda: ["runpod"])
    trees, network = Composer().jobs(["model=trees,tft", "gpu=h100"], multirun=True)
    named = replace(trees, provider=replace(trees.provider, name="ssh", host="user@host"))
    assert would_rent(network) and would_rent(named) and not would_rent(trees)

    rented = []
    monkeypatch.setattr(run_workflow, "_run_rented", lambda runs, *_: rented.extend(runs) or True)
    answer = spotswarm("-m", "model=trees,tft", "gpu=h100", bars, *ONCE, "output=json")
    assert [run.job.model.name for run in rented] == ["tft"]
    assert [each["model"] for each in answer.records if each.get("trials")] == ["trees"]


def test_the_plan_times_it_and_says_that_it_runs_here(bars):
    answer = spotswarm("task=plan", "model=trees", "gpu=cheapest", "plan.prices=reference", bars)
    said = " ".join((answer.out + answer.err).split())
    assert "trains on a CPU, so it runs here" in said and "from a short probe" in said


def test_a_model_of_the_users_own_may_have_its_name():
    assert kind_of(replace(TREES, code="")) is KINDS["network"]
    assert kind_of(replace(TREES, command=("train",))) is KINDS["program"]


def test_settings_that_are_not_its_own_are_refused_or_set_aside():
    with pytest.raises(InputError, match="settings are learning_rate, max_depth"):
        Composer().jobs(["model=trees", "+model.params.lambda_l2=1"])
    jobs = Composer().jobs(["model=trees,tft", "train.steps_per_epoch=500"], multirun=True)
    assert [job.train.steps_per_epoch for job in jobs] == [None, 500]

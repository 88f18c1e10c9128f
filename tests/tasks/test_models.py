"""task=models shows what differs between runs, and puts only like beside like."""

import json
import shutil
from pathlib import Path

import pytest

from runner.store.bundle import read_bundle
from runner.store.files import Store, to_json
from runner.store.results import finished, record_result
from runner.workflow.models import list_models
from tests.columns import frame_with_flow, saved
from tests.drive import ONCE, TOY, bars_file, flip_a_bit, spotswarm

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture(autouse=True)
def _no_export(monkeypatch):
    """It takes seconds, and the list does not look at it."""
    monkeypatch.setattr("runner.workflow.promote.export_for_live", lambda *_: None)


def train(*words):
    return spotswarm(*TOY, *ONCE, *words, "output=json").record["run_id"]


def listed():
    return {run["run_id"]: run for run in spotswarm("task=models", "output=json").record["runs"]}


def altered(run_id, new_id, config=lambda config: None, **fields):
    """Store a copy of a run under another id, with other fields and a changed config."""
    old = Store.at("runs") / run_id
    files = read_bundle(old / "bundle")
    own, provenance = (json.loads(files[f"{name}.json"]) for name in ("config", "provenance"))
    config(own)
    files["config.json"] = to_json(own)
    files["provenance.json"] = to_json(provenance | {"run_id": new_id})
    record_result(old.parent / new_id, finished(old) | fields | {"run_id": new_id}, files)
    return new_id


def test_it_lists_only_the_model_and_the_dataset_that_are_named():
    real = saved(frame_with_flow(4000, edge=0), "real.csv")[:3]
    sample, own = train("promote=true", "name=a"), train(*real, "promote=true", "name=b")

    def shown(*words):
        record = spotswarm(*TOY[:2], "task=models", *words, "output=json").record
        return [run["run_id"] for run in record["runs"]], [*record["promoted"]]

    assert shown() == shown("model=toy") == ([sample, own], ["a", "b"])
    assert shown("model=toy", "dataset=sample") == ([sample], ["a"])
    assert shown("dataset.path=real.csv") == ([own], ["b"])
    assert shown("model=tft") == shown("dataset=nq") == ([], [])
    said = " ".join(spotswarm("task=models", "model=tft").out.split())
    assert "no finished run with these settings" in said


def test_only_runs_of_one_market_target_horizon_and_period_share_a_table():
    frame = frame_with_flow(4000, edge=0)
    frame["calm"] = (frame["high"] - frame["low"]).shift(-3)
    real = saved(frame, "real.csv")[:3]
    shutil.copy("real.csv", "other.csv")
    alike = {
        train(*real): {"model.params.batch": "8"},
        train(*real, "seed=1", "search.threads=2"): {"seed": "1", "model.params.batch": "8"},
        train(*real, "model.params.batch=16", "dataset.features=[flow]"): {
            "dataset.features": "[flow]",
            "model.params.batch": "16",
        },
    }
    changes = ("dataset.horizon=9", "dataset.target=calm", "dataset.test_days=1")
    apart = [train(*real, change) for change in changes]
    apart.append(train(*real[1:], "dataset.path=other.csv", "seed=2"))

    runs = listed()
    assert {run_id: runs[run_id]["differences"] for run_id in alike} == alike
    assert len({runs[run_id]["group"] for run_id in alike}) == 1
    assert len({run["group"] for run in runs.values()}) == 1 + len(apart)
    text = spotswarm("task=models").out
    tables = [{run_id for run_id in runs if run_id in table} for table in text.split("\n\n")]
    assert set(alike) in tables and all({run_id} in tables for run_id in apart)
    assert "calm 5 bars ahead" in text and "features=[flow]" in text and "seed=1" in text
    assert max(map(len, text.splitlines())) <= 80 and "…" not in text


def test_no_two_rows_look_the_same():
    first = train(bars_file("bars.parquet"))
    corrected = train(bars_file("bars.parquet", seed=1))
    runs = listed()
    assert runs[first]["differences"].keys() == {"bars"}
    assert runs[first]["differences"] != runs[corrected]["differences"]


def test_a_run_from_before_a_key_differs_only_by_what_that_key_changed(bars):
    def released(config):
        del config["trading"]["require_evidence"], config["dataset"]["encoding"]

    new = train(bars)
    old = altered(new, "r00000000001", released)
    runs = listed()
    assert runs[new]["differences"] == {}
    assert runs[old]["differences"] == {"trading.require_evidence": "false"}


def test_programs_without_a_test_are_listed_apart_with_any_score_that_they_have(bars):
    network = train(bars)
    (trial,) = finished(Store.at("runs") / network)["trials"]
    untested = {"score": "program", "test": None, "equity": None, "verdict": None}
    for number, objective in enumerate((0.625, None)):
        own = {"model": f"own{number}", "trials": [trial | {"objective": objective}]}
        altered(network, f"r0000000000{number}", **untested, **own)
    runs = listed()
    assert [runs[f"r0000000000{n}"]["score"] for n in (0, 1)] == [0.625, None]
    assert len({run["group"] for run in runs.values()}) == 3
    assert "0.625" in spotswarm("task=models").out
    gain = {"score": "sharpe", "trials": [trial | {"objective": -0.75}]}  # stored as its negative
    altered(network, "r00000000002", **untested | gain)
    assert listed()["r00000000002"]["score"] == 0.75


def test_a_live_model_that_the_rules_would_refuse_is_flagged():
    leaky = saved(frame_with_flow(4000, edge=0.42, half_life=3), "real.csv")[:3]
    suspect, sound = train(*leaky, "dataset.features=[flow]"), train(*leaky)
    for name, run_id in (("suspect", suspect), ("sound", sound), ("damaged", sound)):
        promote = ("task=promote", f"run={run_id}", f"name={name}", "force=true")
        assert spotswarm(*TOY, *promote).code == 0
    flip_a_bit(next(Path("runs/promoted/damaged/bundles").glob("*/weights.safetensors")))
    models = list_models(Store.at("runs"))
    assert models.flagged.keys() == {"suspect", "damaged"} and "'flow'" in models.flagged["suspect"]
    assert listed()[suspect]["standing"] == "suspect"
    assert "suspect is live, but would be refused" in spotswarm("task=models").out


def test_a_live_model_is_too_good_although_its_release_did_not_say_so(monkeypatch):
    learns = ("train.steps_per_epoch=150", "model.params.batch=64", "promote=true", "name=live")
    frame = frame_with_flow(12_000, edge=0.8, half_life=20).drop(columns="flow")
    with monkeypatch.context() as released:
        for module in ("judge.conclusions", "workflow.going_live"):
            released.setattr(f"runner.{module}.is_too_good", lambda test: False)
        run_id = train(*saved(frame, "real.csv"), *learns)
    assert listed()[run_id]["standing"] == "too good"
    shutil.rmtree(Path("runs", run_id))
    assert "too good" in spotswarm("task=models", "output=json").record["flagged"]["live"]


def test_a_stored_result_cannot_command_the_terminal(bars):
    altered(train(bars), "r0123456789a", model="odd\x1b[2J", instrument="ES\x1b[2J")
    text = spotswarm("task=models").out
    assert "odd" in text and "\x1b" not in text


@pytest.mark.parametrize(("varied", "alike"), [("seed=0,1", True), ("dataset.horizon=2,9", False)])
def test_a_sweep_compares_losses_only_on_one_forecast(bars, varied, alike):
    text = spotswarm("-m", *TOY, *ONCE, bars, varied).out
    assert ("/EWMA" in text) == alike and "$0.00" in text

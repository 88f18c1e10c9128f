import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import pytest

import runner
from runner.errors import InputError, StoreError
from runner.market.sample import generate_bars
from runner.store.bundle import read_bundle
from runner.store.files import Store, sha256
from runner.store.promotions import Promotions
from tests.drive import ONCE, TOY, bars_file, spotswarm
from tests.workflow.live import exported_run, live_run

NAME = "toy-sample"


@pytest.fixture
def runs(folder):
    """The ids of a model that has learnt a planted edge, and of one that has learnt nothing."""
    bars = bars_file(folder / "bars.parquet", 12_000, edge=0.6)
    job = (*TOY, bars, "search=none", "search.threads=1", "train.epochs=2", "output=json")
    good = spotswarm(*job, "train.steps_per_epoch=150", "model.params.batch=64").record
    poor = spotswarm(*job, "train.steps_per_epoch=1", "model.params.learning_rate=1e-7").record
    assert good["test"]["net_pnl_usd"] > poor["test"]["net_pnl_usd"]
    return good, poor


def promote(run, *more):
    return spotswarm(*TOY, "task=promote", f"run={run['run_id']}", "output=json", *more)


def history():
    listed = spotswarm("task=models", "output=json").record["promoted"][NAME]
    return [(change["action"], change["run_id"]) for change in listed]


def test_a_worse_model_is_refused_unless_forced_and_a_rollback_undoes_it(runs):
    good, poor = runs
    assert promote(good).record["promoted"]
    refused = promote(poor)
    assert refused.code == 1 and "force=true" in refused.err
    contest = refused.records[0]["contest"]
    assert contest["start"] == good["test"]["start"]
    assert contest["current"]["net_pnl_usd"] == good["test"]["net_pnl_usd"]
    assert promote(poor, "force=true").record["promoted"]
    assert spotswarm("task=rollback").code == 0
    ids = [good["run_id"], poor["run_id"], good["run_id"]]
    assert history() == list(zip(["promote", "promote", "rollback"], ids, strict=True))

    table = generate_bars(1000).to_table()
    expected = runner.load(good["bundle"]).predict(table)
    shutil.rmtree(Path(good["bundle"]).parent)
    assert runner.load(NAME).predict(table).equals(expected)
    with pytest.raises(InputError, match="no model promoted"):
        runner.load("other")

    trail = spotswarm("task=audit", "output=json").records
    assert [entry["kind"] for entry in trail] == ["promotion", "refusal", "promotion", "rollback"]
    assert "by force" in trail[2]["text"] and "by force" not in trail[0]["text"]


def test_a_better_model_takes_over_once(runs):
    good, poor = runs
    assert promote(poor, "force=true").record["promoted"]
    assert [promote(good).record["promoted"] for _ in range(2)] == [True, False]
    listing = spotswarm("task=models").out
    assert all(run["run_id"] in listing for run in runs) and NAME in listing
    assert max(map(len, listing.splitlines())) <= 80


def test_a_run_that_is_trained_again_is_still_the_same_model(folder):
    def train(*more):
        answer = spotswarm(*TOY, bars, *ONCE, "promote=true", "output=json", *more)
        shutil.rmtree(Path(answer.record["bundle"]).parent)
        return answer.record

    bars = bars_file(folder / "bars.parquet", 12_000, edge=0.6)
    first, second = train("force=true"), train("force=true", "seed=1")
    assert "already is" in train("force=true", "seed=1")["promotion_text"]
    assert "has been promoted before" in train()["promotion_text"]
    assert history() == [("promote", first["run_id"]), ("promote", second["run_id"])]
    assert promote(first, "refit=true").err == promote(first).err  # the run itself is gone
    assert spotswarm("task=rollback").code == 0
    assert live_run(NAME) == first["run_id"]


@pytest.mark.parametrize("reason", ["moved bars", "damage", "damage and a removed run"])
def test_one_rollback_takes_out_a_model_whose_files_were_replaced(folder, reason):
    def train(*more):
        return spotswarm(*TOY, *ONCE, "promote=true", "force=true", "output=json", *more).record

    bars = bars_file(folder / "bars.parquet")
    first, second = train(bars), train(bars, "seed=1")
    promotions = Promotions(Store.at("runs"), NAME)
    if reason == "moved bars":
        bars = bars_file(folder / "moved.parquet")
    else:
        Path(promotions.bundle(promotions.current()).root, "weights.safetensors").write_text("")
    if reason != "damage":
        shutil.rmtree(Path(second["bundle"]).parent)
    again = train(bars, "seed=1")
    assert again["run_id"] == second["run_id"] and "was replaced" not in again["promotion_text"]
    config = json.loads(read_bundle(promotions.bundle(promotions.current()))["config.json"])
    assert bars.endswith(Path(config["dataset"]["path"]).name)
    assert spotswarm("task=rollback").code == 0
    assert live_run(NAME) == first["run_id"]


def test_current_is_always_one_whole_bundle(runs, folder):
    good, poor = runs
    current, seen, done = folder / "runs/promoted" / NAME / "current", set(), threading.Event()

    def watch():
        while not done.is_set():
            seen.add(sha256(read_bundle(Store.at(current.resolve()))["weights.safetensors"]))

    promote(good)
    with ThreadPoolExecutor() as pool:
        watching = pool.submit(watch)
        try:
            for _ in range(3):
                assert promote(poor, "force=true").code == spotswarm("task=rollback").code == 0
                assert runner.load(current).run_id == good["run_id"]
        finally:
            done.set()
        watching.result()
    assert seen == {run["weights_sha256"] for run in runs}
    current.unlink()  # as in a store of the first release
    promote(good)
    assert runner.load(current).run_id == good["run_id"]


def test_current_in_a_bucket(runs, bucket):
    job = (*TOY, "task=promote", f"store={bucket}", "force=true")
    current = Store.at(bucket) / f"promoted/{NAME}/current"

    def shown():
        Path("model.onnx").write_bytes(read_bundle(current)["model.onnx"])
        return exported_run("model.onnx")

    for run in runs:
        assert spotswarm(*job, f"bundle={run['bundle']}").code == 0
        assert shown() == run["run_id"]

    def killed(self, name, data, write=Store.write):
        if self == current and name == "manifest.json":
            raise StoreError("It is away.")
        write(self, name, data)

    with patch.object(Store, "write", killed):
        assert spotswarm(*job, f"bundle={runs[0]['bundle']}").code == 1
    assert runner.load(current.root).run_id == runs[1]["run_id"]
    # The first rollback takes out the files that the user has seen there.
    assert spotswarm("task=rollback", f"store={bucket}").code == 0 and shown() == runs[1]["run_id"]


def test_a_refit_is_not_judged_and_its_parent_competes_until_there_are_newer_bars(runs, folder):
    good, poor = runs
    refit = spotswarm(*TOY, "task=refit", f"run={good['run_id']}", "output=json").record
    assert refit["judged"] is False
    assert refit["last_trained_bar"] > good["test"]["end"] > good["last_trained_bar"]
    assert json.loads(Path(refit["bundle"], "provenance.json").read_text())["verdict"] is None

    promote(poor, "force=true")
    job = (*TOY, "task=promote", f"bundle={refit['bundle']}", "output=json")
    contest = spotswarm(*job).record["contest"]
    assert contest["by_parent"] and contest["start"] == good["test"]["start"]
    assert contest["challenger"]["net_pnl_usd"] == good["test"]["net_pnl_usd"]
    promote(poor, "force=true")
    newer = spotswarm(*job, bars_file(folder / "newer.parquet", 14_000, edge=0.6)).record
    assert newer["promoted"] and newer["contest"]["start"] > refit["last_trained_bar"]

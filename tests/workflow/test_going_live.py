"""Ways in which the wrong model could get under a live name, or into the export folder."""

import itertools
import json
import re
import shutil
import signal
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import runner
from runner.errors import ExportError, OutageError
from runner.kinds import KINDS
from runner.ledger.home import home
from runner.predict import sanity
from runner.store.bundle import read_bundle, write_bundle
from runner.store.files import Store, to_json
from runner.store.promotions import Promotions
from tests.columns import frame_with_flow, saved
from tests.drive import ONCE, TOY, bars_file, spawned, spotswarm
from tests.workflow.kills import Killed, detaching, killed_after
from tests.workflow.live import exported_run, is_refit, live_run

pytestmark = pytest.mark.usefixtures("folder")
FLAT = (*TOY, *ONCE, "dataset.fee_usd=1000", "output=json")  # so that it loses no contest by profit
LEARNS = (*TOY, *ONCE, "train.steps_per_epoch=150", "model.params.batch=64", "output=json")
NAMES = ("toy-es", "toy-nq")


def promoted(*words, job=FLAT):
    return spotswarm(*job, "promote=true", "name=live", *words).record


def real(name="real.csv", count=4000, times=1):
    frame = frame_with_flow(count, edge=0)
    frame[["open", "high", "low", "close"]] *= times
    frame["calm"] = (frame["high"] - frame["low"]).shift(-3)
    return saved(frame, name)[:3]


def experiment(*jobs):
    Path("mine/experiment").mkdir(parents=True, exist_ok=True)
    Path("mine/experiment/x.yaml").write_text(f"jobs: [{', '.join(jobs)}]")
    if not Path("data").exists():
        shutil.copytree(Path(TOY[1], "model"), "mine/model")
        Path("data").mkdir()
        for seed, instrument in enumerate(("ES", "NQ")):
            bars_file(f"data/{instrument}.parquet", seed=seed)
    return ("--config-dir", "mine", "experiment=x", "output=json")


def test_a_live_name_keeps_its_meaning():
    first = promoted(*real(count=3600))
    assert re.search(r"last bar is from 2025-01-08, [\d,]+ days ago", first["promotion_text"])
    assert "trained on bars up to 2025-01-07" in first["promotion_text"]
    for words, said in [
        ((*real(), "dataset.target=calm"), "the column calm as its target"),
        ((*real(), "dataset.features=[flow]"), "own columns"),
        ((*real(), "dataset.point_value=20"), "point value"),
        (real("crude.csv", times=4), "another market"),
        ((bars_file("generated.parquet"),), "were generated"),
        ((*real(), "dataset.end=2025-01-08T06:00Z"), "older bars"),
    ]:
        record = promoted(*words)
        by_hand = spotswarm(*TOY, "task=promote", f"run={record['run_id']}", "name=live")
        assert not record["promoted"] and said in record["promotion_text"]
        assert by_hand.code == 1 and said in by_hand.err
    assert live_run("live") == first["run_id"]
    forced = promoted(*real(), "dataset.point_value=20", "force=true")
    assert "although" in forced["promotion_text"] and live_run("live") == forced["run_id"]


def test_a_file_named_after_another_product_is_another_market():
    assert promoted(*real("ES.csv", 3600))["promoted"]
    assert "trades NQ" in promoted(*real("NQ.csv"))["promotion_text"]
    as_es = ("dataset=es", "name=es")
    assert promoted(*real("ES.csv", 3600), *as_es)["promoted"]
    assert "file named NQ" in promoted(*real("NQ.csv"), *as_es)["promotion_text"]


def test_real_bars_take_a_name_from_generated_ones():
    assert promoted(bars_file("generated.parquet", 9000))["promoted"]
    assert promoted(*real())["run_id"] == live_run("live")


def test_a_model_that_is_too_good_is_refused_even_once_its_run_is_gone():
    frame = frame_with_flow(12_000, edge=0.8, half_life=20).drop(columns="flow")
    record = promoted(*saved(frame, "real.csv"), job=LEARNS)
    assert record["too_good"] and not record["promoted"] and "too good" in record["promotion_text"]
    shutil.copytree(record["bundle"], "copy")
    shutil.rmtree("runs")
    assert "too good" in spotswarm(*TOY, "task=promote", "bundle=copy").err


def test_a_model_with_a_suspect_column_is_refused_whatever_it_earns():
    frame = frame_with_flow(4000, edge=0.42, half_life=3)
    record = promoted(*saved(frame, "real.csv")[:3], "dataset.features=[flow]")
    assert not record["too_good"] and "suspect" in record["promotion_text"]
    assert not record["promoted"] and not Path("runs/promoted/live/current").exists()


@pytest.mark.parametrize("recorded", [True, False])
def test_a_refit_that_takes_other_positions_gives_way_to_its_parent(monkeypatch, recorded):
    """It is flat on every other bar, so its forecasts and its activity are as good as before."""

    def predict_rows(model, bars, rows, real=sanity.predict_rows):
        table = real(model, bars, rows)
        if model.facts["last_trained_bar"] == model.facts["last_tuned_bar"]:
            positions = table["position"].to_numpy() * (np.arange(len(rows)) % 2)
            table = table.set_column(1, "position", [positions])
        return table

    monkeypatch.setattr(sanity, "predict_rows", predict_rows)
    monkeypatch.setattr(sanity, "_fault", lambda tables, dataset: None)
    job = (bars_file("bars.parquet", 8000, edge=0.6), "refit=true")
    refit = spotswarm(*LEARNS, *job).record["refit"]
    assert refit["agreement"] < 0.55 and f"{refit['agreement']:.0%}" in refit["fault"]
    if not recorded:  # as a stored refit may be
        files = read_bundle(bundle := Store.at(refit["bundle"]))
        provenance = json.loads(files["provenance.json"]) | {"fault": None}
        del provenance["agreement"]
        write_bundle(bundle, files | {"provenance.json": to_json(provenance)})
    record = promoted(*job, "force=true", job=LEARNS)
    assert live_run("live") == record["run_id"] and not is_refit("live")
    assert refit["fault"] in record["promotion_text"] and "Its parent" in record["promotion_text"]

    by_hand = (*TOY, "task=promote", "name=live", "output=json")
    assert spotswarm(*by_hand, f"bundle={refit['bundle']}", "force=true").code == 0
    checked = spotswarm(*by_hand, "bundle=live").record["promotion_text"]
    assert is_refit("live") and refit["fault"] in checked and "puts its parent" in checked
    promoted(*job, "seed=1", "refit=false", "force=true", job=LEARNS)
    assert refit["fault"] in " ".join(spotswarm(*TOY, "task=rollback").out.split())


def test_an_experiment_exports_promoted_models_alone_into_folders_that_stay():
    es, nq = "[model=toy, dataset=es]", "[model=toy, dataset=nq, train.patience={}]"
    weekly = experiment(es, nq.format(10))
    ids = [record["run_id"] for record in spotswarm(*weekly, *ONCE).records]
    nothing = spotswarm(*weekly, "task=export")
    assert nothing.code == 2 and not Path("export").exists()

    assert spotswarm(*weekly, "task=promote", "dataset=nq", "force=true").code == 0
    weekly = experiment(es, nq.format(20))
    assert spotswarm(*weekly, *ONCE).code == 0
    answer = spotswarm(*weekly, "task=export")
    assert answer.code == 0 and "No model of toy on es is promoted" in answer.err
    assert [record["run_id"] for record in answer.records] == [None, ids[1]]
    assert [each.name for each in Path("export").iterdir()] == ["toy-nq"]
    assert exported_run("export/toy-nq/model.onnx") == ids[1]


def test_a_rollback_obeys_each_choice_or_refuses_it(bars):
    weekly = experiment("[model=toy, dataset=es]", "[model=toy, dataset=nq]")
    for seed in range(3):
        assert spotswarm(*weekly, *ONCE, f"seed={seed}", "promote=true", "force=true").code == 0
    es, nq = ([c.run_id for c in Promotions(Store.at("runs"), n).history()] for n in NAMES)
    for words in [
        weekly,
        TOY,
        ("model=tft", "dataset=es"),
        ("experiment=weekly", "name=toy-es"),
        ("name=toy-es", "dataset=nq"),
        ("name=toy-es", f"run={es[0]}"),
        ("name=toy-es", "seed=1"),
        ("name=toy-es", f"bundle=runs/{es[0]}/bundle"),
        ("name=toy-es", "gpu=rtx4090"),
    ]:
        assert spotswarm("task=rollback", *words).code == 2, words
    assert [*map(live_run, NAMES)] == [es[2], nq[2]]

    assert spotswarm("task=rollback", *weekly, "name=toy-es").record["run_id"] == es[1]
    assert spotswarm("task=rollback", "dataset=nq").code == 0
    assert [spotswarm("task=rollback", f"run={es[1]}").code for _ in range(2)] == [0, 2]
    assert [*map(live_run, NAMES)] == [es[0], nq[1]]


def test_a_clean_up_obeys_each_choice_or_refuses_it():
    weekly = experiment("[model=toy, dataset=es]", "[model=toy, dataset=nq]")
    es, nq, es_1, nq_1 = (
        record["run_id"]
        for seed in range(2)
        for record in spotswarm(*weekly, *ONCE, f"seed={seed}").records
    )
    clean = ("task=clean", "keep_days=0", "approve=true", "output=json")
    for words in [("name=toy-es",), (f"bundle=runs/{es}/bundle",), (f"run={es}", "dataset=nq")]:
        assert spotswarm(*clean, *words).code == 2
    for words in [
        ("model=tft",),
        ("dataset=zn",),
        ("dataset.path=x.csv",),
        ("seed=7",),
        ("model.params.layers=7",),
    ]:
        assert spotswarm(*clean, *words).record["removed"] == []
    assert spotswarm(*clean, "dataset=es", "seed=1").record["removed"] == [es_1]
    (only_nq,) = spotswarm(*clean, *experiment("[model=toy, dataset=nq]")).records
    assert sorted(only_nq["removed"]) == sorted([nq, nq_1]) and Path("runs", es).exists()


def test_other_tasks_that_change_something_ignore_no_choice(bars):
    first, second = (spotswarm(*FLAT, bars, f"dataset.horizon={n}").record for n in (30, 5))
    for task, words in itertools.product(("promote", "refit"), [("model=tft",), ("seed=3",)]):
        assert spotswarm(*TOY, f"task={task}", f"run={second['run_id']}", *words).code == 2
    chosen = spotswarm(*FLAT, bars, "task=promote", "dataset.horizon=30").record
    assert chosen["run_id"] == first["run_id"]
    assert spotswarm("task=promote", "experiment=weekly", "name=one", "force=true").code == 2
    for task in ("cancel", "bill"):
        assert "cannot obey model" in spotswarm(f"task={task}", "model=tft").err
    run = f"run={second['run_id']}"
    assert "does not promote" in spotswarm(*TOY, "task=refit", run, "promote=true").err
    assert "task=promote" in spotswarm(*FLAT, bars, run, "promote=true").err
    other = spotswarm(*TOY, bars, "task=export", "dataset.horizon=9")
    assert "another dataset.horizon" in other.err and not Path("export").exists()
    assert "another seed" in spotswarm(*TOY, bars, "task=export", "seed=7").err


def test_a_rollback_holds_after_a_clean_up_without_the_refit_and_under_another_name(bars):
    first = promoted(bars, "refit=true")
    week = (bars_file("newer.parquet", 4500), "refit=true")
    bad = promoted(*week, "force=true")
    assert spotswarm("task=rollback").code == 0
    assert spotswarm("task=clean", f"run={bad['run_id']}", "approve=true").code == 0
    for words in [(), ("refit=false",), ("name=other",)]:
        again = promoted(*week, *words)
        assert again["run_id"] == bad["run_id"] and "rolled back" in again["promotion_text"]
    assert live_run("live") == first["run_id"] and not Path("runs/promoted/other").exists()


def test_a_repeated_command_does_not_undo_a_replacement(bars):
    first = promoted(bars)
    other = promoted(bars, "seed=1", "force=true")
    assert "was replaced" in promoted(bars)["promotion_text"]
    assert live_run("live") == other["run_id"] != first["run_id"]


def test_a_latest_run_that_could_not_go_live_is_not_exported_in_its_place(bars):
    promoted(bars)
    bad = promoted(bars, "seed=1", "force=true")
    assert spotswarm("task=rollback").code == 0
    answer = spotswarm(*TOY, bars, "task=export", "seed=1")
    assert answer.code == 2 and "rolled back" in answer.err and not Path("export").exists()
    named = spotswarm(*TOY, "task=export", f"run={bad['run_id']}")
    assert named.code == 0 and "rolled back" in named.err


def test_a_refit_on_bars_with_a_suspect_column_is_refused():
    honest = saved(frame_with_flow(4000, edge=0), "old.csv")[:3]
    run = f"run={spotswarm(*FLAT, *honest, 'dataset.features=[flow]').record['run_id']}"
    later = saved(frame_with_flow(4500, edge=0.42, half_life=3), "new.csv")[0]
    assert spotswarm(*TOY, "task=refit", run, later).code == 0
    with patch("runner.workflow.promote._refit_fault", lambda *_: None):
        assert "suspect" in spotswarm(*TOY, "task=promote", run, "refit=true").err


KILLER = """
import os, sys
from runner import cli
left = int(sys.argv[1])
def hook(event, arguments):
    global left
    if event in ("os.link", "os.symlink", "os.rename") and (left := left - 1) < 0:
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
sys.exit(cli.main(["task=rollback"]))
"""


def test_a_killed_rollback_happens_whole_or_not_at_all_and_once(bars):
    ids = [promoted(bars, f"seed={seed}", "force=true")["run_id"] for seed in range(3)]
    shutil.copytree("runs", "before", symlinks=True)
    for steps in range(3):  # its record, the new link, and that link's move
        shutil.rmtree("runs")
        shutil.copytree("before", "runs", symlinks=True)
        assert spawned("-c", KILLER, str(steps), command=[sys.executable]).code == -signal.SIGKILL
        assert live_run("live") == runner.load("live").run_id == ids[2]
        assert spotswarm("task=rollback").code == 0
        assert live_run("live") == runner.load("live").run_id == ids[1]


def test_a_killed_export_never_leaves_files_of_two_models(bars, monkeypatch):
    runs = [spotswarm(*FLAT, bars, f"seed={seed}").record["run_id"] for seed in range(2)]
    models, whole = [runner.load(run) for run in runs], []
    exports = {model: KINDS["network"].export(model, None) for model in models}
    monkeypatch.setattr(KINDS["network"], "export", lambda model, bars: exports[model])
    for steps in itertools.count():
        runner.export(models[0], "out")
        try:
            with killed_after(steps):
                runner.export(models[1], "out")
            break
        except Killed:
            there = {file.name: file.read_bytes() for file in Path("out").iterdir()}
            assert "model.onnx" in there
            whole += [[there.items() <= each.files.items() for each in exports.values()]]
    assert steps == 7 and all(map(any, whole)) and exported_run("out/model.onnx") == runs[1]


def test_an_export_does_not_overwrite_a_live_bundle(bars):
    run_id = promoted(bars)["run_id"]
    answer = spotswarm(*TOY, "task=export", "name=live", "export=runs/promoted/live/current")
    assert answer.code == 2 and live_run("live") == run_id


def test_a_model_without_an_export_takes_no_name_that_has_one(bars, monkeypatch):
    def impossible(model, bars):
        raise ExportError("It branches on values.")

    first = promoted(bars)
    monkeypatch.setattr(KINDS["network"], "export", impossible)
    monkeypatch.setattr("runner.workflow.promote._compete", lambda *_: (None, None))
    assert "cannot be exported" in promoted(bars, "seed=1")["promotion_text"]
    assert live_run("live") == first["run_id"]
    alone = promoted(bars, "name=alone")
    assert (
        alone["promoted"] and alone["onnx"] is None and "no model.onnx" in alone["promotion_text"]
    )


@pytest.mark.parametrize("folds", [1, 2])
def test_whoever_fetches_a_detached_launch_concludes_it(monkeypatch, folder, folds):
    job = (*FLAT, bars_file("bars.parquet", 4500), "refit=true", f"judge.folds={folds}")
    with detaching():
        (detached, *_) = spotswarm(*job, "promote=true", "name=live").records
    assert not Path("runs/promoted").exists()
    Path("bars.parquet").unlink()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    fetched = spotswarm("task=fetch", f"run={detached['launch']}", "output=json").record
    assert fetched["promoted"] and len(fetched.get("evidence", "1")) == folds
    assert live_run("live", folder / "runs") == detached["run_id"] and is_refit(
        "live", folder / "runs"
    )
    again = spotswarm("task=fetch", f"run={detached['run_id']}", "output=json").record
    assert "promoted" not in again


def test_a_failed_rental_is_not_tried_again_in_the_background(bars):
    sweep = ("--multirun", "model=mamba2,trees", bars, *ONCE, "detach=true", "output=json")
    with (
        patch("runner.workflow.run.must_rent", return_value=True),
        patch("runner.renting.rental.run_remotely", side_effect=OutageError("No machine.")),
        patch("runner.console.background.start") as start,
    ):
        answer = spotswarm(*sweep)
    assert answer.code and "No machine." in answer.err and not start.called
    assert [each["model"] for each in answer.records if "verdict" in each] == ["trees"]


def test_a_fetch_does_only_what_the_last_command_on_its_launch_asked(bars):
    with detaching():
        spotswarm(*FLAT, bars, "promote=true", "force=true", "name=live")
        launch = spotswarm(*FLAT, bars).record["launch"]
    assert "promoted" not in spotswarm("task=fetch", f"run={launch}", "output=json").record
    assert not Path("runs/promoted").exists() and not list(home().glob("pending/*"))

import json
import shutil
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import runner
from runner import credentials
from runner.config.composer import Composer
from runner.ingest.load import load_bars
from runner.ledger.ledger import Ledger
from runner.ledger.records import Event
from runner.runs import Run
from runner.search.journal import Journal
from runner.search.worker import read_weights
from runner.store import event_batches, tree
from runner.store.bundle import read_bundle, without_export
from runner.store.checkpoints import Checkpoints
from runner.store.cipher import is_encrypted
from runner.store.claim import attempts
from runner.store.files import Store
from runner.store.promotions import Promotions
from runner.store.results import finished
from runner.train.source import source_digest
from runner.train.spec import TrainSpec
from tests import learning
from tests.drive import MODELS, ROOT, bars_file, spotswarm, without_ray
from tests.formats.recipe import KEPT, KEY, fill_ledger, small, versions
from tests.workflow.live import live_run

SETS = sorted(file.stem for file in KEPT.glob("*.json"))
LEDGERS = sorted(KEPT.glob("ledger-*.sqlite"))
ADD = "Run `python -m tests.formats`, and commit what it adds."


@pytest.fixture(scope="module", params=SETS)
def kept(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kept") / request.param
    with tarfile.open(KEPT / f"{request.param}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def facts(kept):
    return json.loads((KEPT / f"{Path(kept).name}.json").read_text())


def test_every_version_of_every_format_has_its_files():
    assert versions().keys() == facts(SETS[-1])["versions"].keys()
    covered = {pair for kept in SETS for pair in facts(kept)["versions"].items()}
    due = {(name, n) for name, newest in versions().items() for n in range(1, newest + 1)}
    assert due <= covered, ADD
    revisions = {file.name[1:5] for file in (ROOT / "runner/ledger/migrations").glob("r*.py")}
    assert revisions == {file.stem[-4:] for file in LEDGERS}, ADD


def test_each_bundle_predicts_what_it_did(kept):
    bars = pq.read_table(kept / "bars.parquet")
    assert facts(kept)["predictions"].keys() >= {*MODELS}
    for model, expected in facts(kept)["predictions"].items():
        predicted = runner.load(kept / "bundles" / model).predict(bars).to_pydict()
        assert "".join("0+-"[p] for p in predicted["position"]) == expected.pop("position"), model
        for name, values in expected.items():
            assert predicted[name][-3:] == pytest.approx(values, abs=1e-9), model


def test_a_run_opens_whole_and_its_search_carries_on_from_its_checkpoint(kept, bars):
    old = Store.at(kept / "run")
    (trial,) = finished(old)["trials"]
    assert read_weights(old, Journal(old).read()[0])
    assert [holder.released for holder in attempts(old)] == [True, True]

    released = ("trading.require_evidence=false", "dataset.feature_set=basic")
    search = (bars, *small("ppo"), "search.trials=3", *released)
    (job,) = Composer().jobs(search)
    assert Run.of(job, load_bars(job.dataset)).id == facts(kept)["run_id"]
    shutil.copytree(old.root, Path("runs", facts(kept)["run_id"]))
    with without_ray():
        answer = spotswarm(*search)
    trials = answer.record["trials"]
    assert trials[0]["seconds"] == trial["seconds"] and "damaged" not in answer.err
    assert [(t["resumed_step"], t["steps"]) for t in trials] == [(0, 4), (1, 4), (0, 4)]


@pytest.mark.parametrize("engine", ["eager", "graphs"])
@pytest.mark.parametrize("name", [*MODELS, "gru"])
def test_a_released_checkpoint_is_found_and_resumes_in_mid_epoch(name, engine, tmp_path):
    with tarfile.open(KEPT / "checkpoints-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    then = json.loads((tmp_path / "facts.json").read_text())[name]
    model, fallbacks = learning.small(name, **then["changes"]), []
    assert model.code or source_digest(model) == then["source_digest"]

    options = {
        "checkpoints": Checkpoints(Store.at(tmp_path / name)),
        "on_fallback": fallbacks.append,
    }
    outcome = learning.run(
        model, TrainSpec(2, 4, engine=engine), learning.basic_market(), **options
    )
    assert (outcome.status, outcome.resumed_step, outcome.steps, fallbacks) == ("done", 6, 8, [])
    # DQN draws other rows from its replay memory than the release did.
    assert outcome.epochs[-1].loss == pytest.approx(
        then["loss"], rel=0.3 if name == "dqn" else 1e-4
    )


def test_a_promotion_opens_and_can_be_rolled_back_to_with_its_export(kept, folder):
    shutil.copytree(kept / "promoted", "promoted")
    promotions, run_id = Promotions(Store.at(folder), "m"), facts(kept)["run_id"]
    promotions.promote(promotions.current(), {"w": b""}, "another", {})
    assert spotswarm("task=rollback", "store=.", "output=json").record["run_id"] == run_id
    bundle = read_bundle(Store.at(kept / "run/bundle"))
    assert without_export(read_bundle(Store.at("promoted/m/current"))) == bundle
    assert live_run("m", ".") == run_id


def test_a_promoted_name_gets_its_export_when_its_model_is_promoted_again(kept, folder):
    shutil.copytree(kept / "promoted", "promoted")
    assert "m" in spotswarm("task=models", "store=.", "output=json").record["last_bars"]
    again = spotswarm("task=promote", "bundle=m", "name=m", "store=.", "output=json").record
    assert not again["promoted"] and live_run("m", ".") == facts(kept)["run_id"]


def test_a_stored_model_is_known_to_the_rules(kept, folder):
    shutil.copytree(kept / "promoted", "promoted")
    other = (*small("ppo"), "search=none", bars_file("bars.parquet", 6000), "dataset.horizon=30")
    record = spotswarm(*other, "promote=true", "name=m", "store=.").record
    assert not record["promoted"] and "horizon" in record["promotion_text"]


def test_an_encrypted_file_opens(kept, monkeypatch):
    monkeypatch.setenv(credentials.KEYS, KEY)
    assert is_encrypted((kept / "encrypted").read_bytes())
    assert Store.at(kept).read("encrypted") == b"kept"


@pytest.mark.parametrize("file", LEDGERS, ids=lambda path: path.stem)
def test_a_ledger_holds_what_a_new_one_would(file, tmp_path):
    old, new = Ledger(Path(shutil.copy(file, tmp_path))), Ledger(tmp_path / "new.sqlite")
    fill_ledger(new)
    assert old.all_launches() == new.all_launches() and old.lines() == new.lines()
    assert old.held_usd(0) == pytest.approx(4.33)
    assert old.events("a") == [Event(1.0, "launch", "Renting.")]
    old.correct("a", 1.0)
    assert old.held_usd(0) == 5


@pytest.mark.parametrize("version", range(1, event_batches.FORMAT + 1))
def test_a_jobs_events_are_still_read(version):
    store = KEPT / f"events-{version}"
    assert store.is_dir(), ADD
    (job,) = (store / "jobs").iterdir()
    log = spotswarm("task=logs", f"store={store}", f"run={job.name}").out
    assert "trial 0 epoch 2" in log and "The job is done" in log


@pytest.mark.parametrize("version", range(1, tree.FORMAT + 1))
def test_a_programs_files_still_open(version, folder):
    file = KEPT / f"program-{version}.tar.xz"
    assert file.exists(), ADD
    with tarfile.open(file) as archive:
        archive.extractall("own", filter="data")
    (run,) = (each for each in Path("own").iterdir() if (each / "result.json").exists())
    shutil.rmtree(run / "bundle/folder")
    assert spotswarm("task=promote", f"run={run.name}", "name=n", "store=own").code == 0
    for name in "mn":
        live = Path(f"own/promoted/{name}/current")
        assert (
            runner.load(live).run_id == run.name and (live / "outputs/out/.w").read_text() == "1\n"
        )
        assert (live / "folder/latest").is_symlink() and (
            live / "folder/run"
        ).stat().st_mode & 0o100

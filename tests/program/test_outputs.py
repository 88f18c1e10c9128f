import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from runner.errors import DamagedError
from runner.kinds.program.trial import Attempt, as_tensor
from runner.search.journal import Journal
from runner.store.bundle import read_bundle, write_bundle
from runner.store.checkpoints import Checkpoints, pack
from runner.store.claim import claimed
from runner.store.files import Store, seal
from runner.store.results import check_out_failed, read_result
from runner.store.tree import Tree
from runner.train.spec import ModelSpec, TrainSpec
from tests.drive import flip_a_bit, forked, spotswarm, wait_for
from tests.program.projects import SCORE, program

ALL_SORTS = """mkdir -p $1/w.zarr $1/epoch-1 $1/empty out/deep; echo kept > out/deep/model.bin
echo outside > ../elsewhere; echo 1 > scratch.txt; cd $1; echo meta > w.zarr/.zarray
echo weights > epoch-1/w; ln -s epoch-1 best; ln -s $1/epoch-1/w absolute; ln -s / root
ln -s ../elsewhere taken; printf '#!/bin/sh' > run; chmod +x run
"""


def assert_all_sorts(bundle):
    folder = Path(bundle, "folder")
    assert (folder / "w.zarr/.zarray").read_text() == "meta\n" and (folder / "empty").is_dir()
    assert [str((folder / n).readlink()) for n in ("best", "absolute")] == ["epoch-1", "epoch-1/w"]
    assert (folder / "taken").read_text() == "outside\n" and not (folder / "root").is_symlink()
    assert (folder / "run").stat().st_mode & 0o100 and not (folder / "taken").stat().st_mode & 0o100
    assert Path(bundle, "outputs/out/deep/model.bin").read_text() == "kept\n"


def has_saved(folder, epochs, name):
    """Whether a checkpoint has so many scores and lists that file."""
    for manifest in folder.glob("runs/*/trials/*/checkpoints/*/manifest.json"):
        state, listing = map(Store.at(manifest.parent).read, ("state.json", "tensors.safetensors"))
        if state and listing and len(json.loads(state)["epochs"]) == epochs and name in listing:
            return True
    return False


def bytes_on_disk(folder):
    return sum(
        {f.stat().st_ino: f.stat().st_size for f in folder.rglob("*") if f.is_file()}.values()
    )


@pytest.mark.parametrize("key", ["", "ab" * 32])
def test_a_result_keeps_hidden_files_links_and_execute_bits(key, bars, store, monkeypatch):
    monkeypatch.setenv("SPOTSWARM_KEYS", key)
    job = (*program(ALL_SORTS + SCORE, "{dir}", outputs=["o*"]), bars, f"store={store.root}")
    result = spotswarm(*job, "promote=true", "refit=true", "name=m").record
    assert_all_sorts(result["bundle"])
    assert result["promoted"] and "scratch.txt" in result["warnings"][-1]
    current = store / "promoted/m/current"
    if store.remote:
        assert (
            current.read("folder/w.zarr/.zarray")
            == b"meta\n"
            == current.read("parent/folder/w.zarr/.zarray")
        )
        assert (current.read_as_stored("folder/epoch-1/w") == b"weights\n") == (not key)
    else:
        assert_all_sorts(current.root)
        assert_all_sorts(result["refit"]["bundle"])
    read_bundle(Store.at(shutil.copytree(result["bundle"], "copy", symlinks=True)))
    flip_a_bit("copy/folder/w.zarr/.zarray")
    with pytest.raises(DamagedError, match="zarray"):
        read_bundle(Store.at("copy"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_resume_has_its_links_and_an_unchanged_file_is_stored_once(number, bars, folder):
    script = f"""[ -e $1/big ] || head -c 3000000 /dev/urandom > $1/big; mkdir -p out; cd out
e=$(cat latest/epoch || echo 0); echo $e >> starts
while [ $e -lt 6 ]; do e=$((e+1)); mkdir -p c$e; echo $e > c$e/epoch; ln -sfn c$e latest
head -c 1000000 /dev/urandom > $1/weights; echo "epoch $e loss=0.$((9-e))"; sleep 0.2
[ $e != 4 ] || [ -e {folder}/go ] || sleep 600; done"""
    job = program(script, "{dir}", score=r"loss=(\S+)", outputs=["out"])
    command = forked(*job, bars, "train.checkpoint_seconds=0.01")
    wait_for(lambda: has_saved(folder, 4, b"c4/epoch"), 120)
    os.kill(command.pid, number)
    command.join()
    (folder / "go").touch()
    result = spotswarm(*job, bars).record
    assert Path(result["bundle"], "outputs/out/starts").read_text().split() == ["0", "4"]
    assert result["trials"][0]["epochs"] == 6 and bytes_on_disk(folder / "runs") < 4_300_000


def test_no_output_is_an_error_and_a_failed_trial_keeps_what_it_wrote(bars):
    usual = "mkdir saved; echo weights > saved/model.bin\n" + SCORE
    answer = spotswarm(*program(usual), bars)
    assert (
        answer.code == 1 and "wrote only saved/model.bin" in answer.err and "outputs" in answer.err
    )
    (kept,) = Path().glob("runs/*/trials/*/failed/outputs/saved/model.bin")
    assert (
        kept.read_text() == "weights\n" and str(kept.parents[2].relative_to("runs")) in answer.err
    )
    for job in (lambda: program(SCORE, "{dir}"), lambda: program("true")):
        assert "without any output" in spotswarm(*job(), bars).err

    assert spotswarm(*program("echo half > $1/.w; exit 1", "{dir}"), bars).code == 1
    (hidden,) = Path().glob("runs/*/trials/*/failed/folder/.w")
    hidden.unlink()  # as it comes from a rented machine
    check_out_failed(Store.at(hidden.parents[4]))
    assert hidden.read_text() == "half\n"
    spotswarm("task=clean", "keep_days=0", "approve=true")
    assert not list(Path().glob("runs/r*"))


def test_a_damaged_or_missing_file_is_made_again(bars):
    job = (*program("echo weights > $1/w\n" + SCORE, "{dir}"), bars)
    file = Path(spotswarm(*job).record["bundle"], "folder/w")
    for harm in (Path.unlink, flip_a_bit):
        file.chmod(0o644)
        harm(file)
        assert spotswarm(*job).code == 0 and file.read_text() == "weights\n"


@pytest.mark.parametrize(
    "entries",
    [
        {"folder/../x": {}},
        {"/folder/x": {}},
        {"model.json": {}},
        {"folder": {"link": "/"}},
        {"folder/a": {"link": "/"}, "folder/a/b": {}},
        {"folder/a": {"sha256": "../../x", "executable": False, "mtime_ns": 0}},
    ],
)
def test_a_listing_that_leads_outside_is_refused(entries):
    with pytest.raises(DamagedError):
        Tree.read(Tree(entries, "trials/1-a/objects").listing(), None)


def test_a_run_of_the_first_format_opens_and_can_be_promoted_without_training(bars):
    job = (*program("echo weights > $1/w\n" + SCORE, "{dir}"), bars)
    run = Store.at("runs") / spotswarm(*job).record["run_id"]
    (trial,) = Journal(run).read().values()
    files = read_bundle(run / "bundle")
    old = {"./": b"", "w": b"weights\n", ".hidden": b"1"}
    for name in ("bundle", trial.weights, f"{trial.weights}-copy", f"trials/{trial.name}/objects"):
        run.delete(name)
    tensors = pack({name: as_tensor(data) for name, data in old.items()})
    seal(run / trial.weights, 1, {"weights.safetensors": tensors})
    kept = {name: files[name] for name in ("config.json", "provenance.json")}
    write_bundle(run / "bundle", kept | {"folder/w": old["w"]})
    assert spotswarm(*job).code == 0 and "files.json" not in (run / "bundle").list()
    assert "with promote=true" in spotswarm("task=promote", f"run={run.name}").err

    assert spotswarm(*job, "promote=true", "name=m").record["promoted"]
    assert Path("runs/promoted/m/current/folder/.hidden").read_text() == "1"
    assert read_result(run)["trials"][0]["seconds"] == trial.seconds
    assert json.loads((run / "bundle").read("model.json"))["interval_s"] == 60


def test_a_lightning_script_resumes_after_a_kill(bars, folder, monkeypatch):
    job = ("--config-dir", Path(__file__).with_name("lightning") / "tune", "model=lit", bars)
    job += ("search=none", "train.epochs=8", "train.checkpoint_seconds=0.01", "output=json")
    with monkeypatch.context() as patch:
        patch.setenv("SLOW_EPOCH", "4")
        command = forked(*job)
    wait_for(lambda: has_saved(folder, 4, b"epoch=3"), 240)
    command.kill()
    command.join()
    result = spotswarm(*job).record
    (trial,) = result["trials"]
    assert trial["resumed_step"] == 4 and trial["epochs"] == 8
    assert "epoch=7" in str(Path(result["bundle"], "outputs/checkpoints/last.ckpt").readlink())
    (log,) = folder.glob("runs/*/trials/*/log-*2.txt")
    assert "Restored all states" in log.read_text()


def test_an_attempt_that_has_lost_its_claim_removes_no_file_of_its_successor(folder):
    run = Store.at("r0123456789a")
    for _ in range(2):
        with claimed(run):
            (run / "trials/1-a/objects").write("f" * 64, b"weights")
    for number, left in ((1, 1), (2, 0)):
        checkpoints = Checkpoints(run / "trials/1-a/checkpoints", number)
        attempt = Attempt(ModelSpec("p"), TrainSpec(), False, checkpoints, print, print)
        attempt._checkpoint([Tree({}, "trials/1-a/objects")])
        assert len((run / "trials/1-a/objects").list()) == left

import errno
import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from runner.console.output import Output
from runner.ledger.ledger import Ledger
from runner.ledger.records import RunShare
from runner.store.bundle import read_bundle
from runner.store.claim import claimed
from runner.store.files import Store
from runner.store.folder import Folder
from runner.store.promotions import find_bundle
from runner.store.removal import Stored
from runner.store.results import finished
from runner.workflow import clean as task
from runner.workflow.records import JobRecord
from tests.cloud.samples import a_launch
from tests.drive import ONCE, TOY, spotswarm


def a_run(bars, store, *more):
    job = (*TOY, bars, *ONCE, f"store={store.root}", "output=json", *more)
    return spotswarm(*job).record["run_id"]


def clean(store, *more):
    return spotswarm("task=clean", f"store={store.root}", "approve=true", "output=json", *more)


@pytest.fixture
def disk(folder):
    return Store.at(folder / "runs")


def test_only_old_runs_go_and_their_looks_and_promoted_copies_stay(bars, store, monkeypatch):
    earlier, current = a_run(bars, store), a_run(bars, store, "seed=1")
    for run in (earlier, current):
        named = (*TOY, f"store={store.root}", f"run={run}")
        assert spotswarm(*named, "task=promote", "name=m", "force=true").code == 0
    assert spotswarm(*TOY, f"store={store.root}", f"run={earlier}", "task=refit").code == 0
    assert clean(store).record == {"removed": [], "freed_bytes": 0, "kept": {}}

    before, later = store.sizes(), time.time() + 31 * 86_400
    monkeypatch.setattr(task, "time", type("Clock", (), {"time": lambda: later}))
    record = clean(store).record
    gone = {name: size for name, size in before.items() if name.startswith(earlier)}
    events = {name for name in before if name.startswith("jobs/")}
    assert len(events) == 2 and not JobRecord.all()
    assert store.sizes() == {name: before[name] for name in before.keys() - gone.keys() - events}
    assert (record["removed"], record["freed_bytes"]) == ([earlier], sum(gone.values()))
    assert record["kept"] == {current: "it is promoted as m"} and earlier not in store.list()
    assert spotswarm("task=rollback", f"store={store.root}").code == 0
    assert earlier.encode() in read_bundle(find_bundle("m", store))["provenance.json"]


@pytest.mark.parametrize(("answer", "code"), [(None, 2), (False, 0), (True, 0)])
def test_it_shows_what_it_would_free_and_asks(bars, disk, monkeypatch, answer, code):
    run = a_run(bars, disk)
    monkeypatch.setattr(Output, "confirm", lambda out, question: answer)
    said = spotswarm("task=clean", f"run={run}")
    assert said.code == code and run in said.err and "kB" in said.err
    assert (finished(disk / run) is None) == bool(answer)


def test_a_run_that_is_claimed_or_launched_stays(bars, disk):
    busy, refitting, launched = (a_run(bars, disk, f"seed={seed}") for seed in range(3))
    Ledger().reserve(a_launch(store=disk.root, runs=(RunShare(launched, "toy", 1, 1.0),)), 1000, 1)
    with claimed(disk / busy), claimed(disk / refitting / "refit-0"):
        record = clean(disk, "keep_days=0").record
    assert record["removed"] == [] and record["kept"].keys() == {busy, refitting, launched}
    assert clean(disk, "keep_days=0").record["removed"] == sorted([busy, refitting])


def test_a_full_disk_can_be_cleaned(bars, disk, monkeypatch):
    run, create = a_run(bars, disk), Folder.create
    room = sum(disk.sizes().values())

    def cramped(backend, path, data):
        if sum(disk.sizes().values()) + len(data) > room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return create(backend, path, data)

    monkeypatch.setattr(Folder, "create", cramped)
    assert clean(disk, "keep_days=0").record["removed"] == [run]


def test_what_is_not_ours_stays(bars, disk, folder):
    run, linked = a_run(bars, disk), a_run(bars, Store.at("elsewhere"), "seed=1")
    Path(disk.root, linked).symlink_to(folder / "elsewhere" / linked)
    foreign = {f"{run}/bundle/notes.txt", f"{run}/trials/mine.json", "r0123456789a/report.html"}
    for name in foreign:
        disk.write(name, b"mine")
    assert clean(disk, "keep_days=0").record["removed"] == [run]
    left = {name for name in disk.sizes() if not name.startswith("judged/")}
    assert left == foreign | {linked} and finished(Store.at("elsewhere") / linked)


def test_a_removal_cut_short_anywhere_leaves_a_whole_run_or_an_unfinished_one(bars, disk):
    run, delete = a_run(bars, disk), Store.delete
    whole = finished(disk / run)
    for allowed in count(1):
        copy, deletions = Store.at(shutil.copytree(disk.root, f"copy{allowed}")), count(1)

        def dying(store, name, allowed=allowed, deletions=deletions):
            delete(store, name)
            if next(deletions) == allowed:
                raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(Store, "delete", dying)
            Stored.find(copy / run).remove()
            break
        assert finished(copy / run) is None
        if allowed == 5:  # the run's own command takes it up, and makes it recent
            again = Store.at(shutil.copytree(copy.root, "again"))
            a_run(bars, again)
            assert clean(again).record["removed"] == []
            assert finished(again / run)["weights_sha256"] == whole["weights_sha256"]
        if (left := Stored.find(copy / run)) and len(left.files) > 1:
            assert left.used == 0
            left.remove()
            assert run not in copy.list()
    assert allowed > 5

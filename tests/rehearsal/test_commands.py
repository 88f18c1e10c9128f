"""Detaching, cancelling, sweeps, and stores that are no bucket."""

import json
import os
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from runner.config.composer import Composer
from runner.credentials import KEYS
from runner.ingest.load import load_bars
from runner.ledger.records import Rental, Submission, Volume
from runner.renting.staging import stage
from runner.runs import Run
from runner.store.files import Store
from tests.cloud.samples import SPOT, a_launch
from tests.drive import MODELS, TOY
from tests.rehearsal import network
from tests.rehearsal.cloud import wait_for
from tests.rehearsal.laptop import NewLaptop
from tests.rehearsal.user import AT_VAST, PATIENCE_SECONDS, RENT, SECURE, TINY, resume

AWKWARD = "a b 'c' \"d\" $(touch pwned); e"
SLOW = (*TOY, "model.params.pause=0.05", *TINY)
ENDLESS = (*SLOW, "train.epochs=1", "train.steps_per_epoch=1000000")


def test_detach_and_reattach_rent_once(user):
    command = user.start(*RENT, *TINY, "detach=true")
    job = command.wait_for("the job's start", user.hang_job, every=0.3)  # until we are back
    (detached,) = command.records()
    (status,) = user.start("task=status", f"run={detached['run_id']}").records()
    assert (status["launch"], status["state"]) == (detached["launch"], "running")

    interrupted = user.start(*RENT, *TINY)
    interrupted.wait_for("its attaching", lambda: "keeps its own deadline" in interrupted.said)
    interrupted.process.send_signal(signal.SIGINT)
    interrupted.finish(130)
    assert f"task=cancel run={detached['launch']}" in interrupted.said

    attached = user.start(*RENT, *TINY)
    attached.wait_for("its attaching", lambda: "Attaching" in attached.said)
    resume(job)
    (result,) = attached.records()
    assert result["run_id"] == detached["run_id"] and len(user.rentals()) == 1
    user.assert_all_is_settled()


def test_a_detached_launch_is_promoted_by_the_command_that_fetches_it(user):
    job = (*TOY, "dataset.fee_usd=1000", "refit=true", "promote=true", "detach=true")
    command = user.start(*RENT, *TINY, *job)
    machine = command.wait_for("the job's start", user.hang_job, every=0.3)
    (detached,) = command.records()
    resume(machine)
    status = ("task=status", f"run={detached['launch']}")
    wait_for(
        "its end", lambda: user.start(*status).records()[0]["state"] == "done", PATIENCE_SECONDS
    )
    (result,) = user.start("task=fetch").records()
    assert result["promoted"] and result["run_id"] == detached["run_id"]
    assert result["onnx"] == f"{user.store}/promoted/toy-sample/current/model.onnx"
    user.assert_all_is_settled()


@pytest.mark.parametrize("laptop", [NewLaptop], indirect=True)
def test_a_first_rental_starts_skypilot_and_tells_it_no_secret(laptop):
    laptop.env[KEYS] = key = os.urandom(32).hex()
    # A proxy that is not there, and is meant for all but the stand-ins.
    laptop.env |= {"http_proxy": "http://127.0.0.1:9", "no_proxy": network.CLIENT_ADDRESS}
    command = laptop.start(*TOY, *RENT, *TINY)
    command.wait_for("a pod", laptop.pods)
    laptop.started()
    command.records()

    (launch,) = laptop.launches()
    assert [launch.offer_of(submission).managed for submission in launch.submissions] == [True]
    environments = [process.info["environ"] for process in laptop.skypilot()]
    assert environments and key not in str(environments)
    laptop.assert_all_is_settled()


@pytest.mark.parametrize(
    ("arguments", "tier", "place"),
    [(RENT, "community", ""), (SECURE, "secure", "US-TX-3"), (AT_VAST, "community", None)],
    ids=["runpod-community", "runpod-secure", "vast"],
)
def test_a_whole_rental_with_nothing_but_a_key(user, arguments, tier, place):
    user.store = str(user.folder / "runs")
    user.env = {name: value for name, value in user.env.items() if "ACCESS_KEY" not in name}
    (result,) = user.start(*TOY, *arguments, *TINY).records()

    (rental,) = user.rentals()
    assert Path(result["bundle"], "manifest.json").exists() and rental.tier == tier
    assert place in (None, rental.place)
    assert bool(user.launches()[0].volumes) == (tier == "secure")
    assert not user.cloud.volumes(user.launches()[0].name)
    user.assert_all_is_settled()
    user.assert_the_bill_replaces_the_estimate()


def test_fetch_rents_a_machine_to_read_a_volume_and_then_removes_it(user):
    user.store = str(user.folder / "runs")
    command = user.start(*TOY, *SECURE, *TINY)
    job = command.wait_for("the job's start", user.hang_job, every=0.3)
    command.process.kill()
    resume(job)
    wait_for("the pod's end", lambda: not user.pods(), PATIENCE_SECONDS)
    unapproved = user.start("task=fetch")
    unapproved.finish(2)
    assert "Reading it takes a machine" in unapproved.said and len(user.rentals()) == 1

    (result,) = user.start("task=fetch", "approve=true").records()
    assert Path(result["bundle"], "manifest.json").exists() and len(user.rentals()) == 2
    assert not user.cloud.volumes(user.launches()[0].name)
    user.assert_all_is_settled()


def test_an_open_launch_of_the_first_release_is_shown_fetched_and_cancelled(user):
    """Its ledger rows are as that release wrote them: a spot pod, and a volume of SkyPilot's."""
    user.store = str(user.folder / "runs")
    old = replace(SPOT, keeping="volume", managed=False)
    now = time.time()
    launch = a_launch(f"swarm-{os.urandom(4).hex()}", created=now, store=user.store, offers=(old,))
    launch.volume_gb, launch.volumes = 10, [Volume("US-TX-3", 1, now - 900)]
    launch.submissions = [Submission(1, 0, now - 900, now + 900)]
    launch.rentals = [Rental("m", 1, now - 900, now - 300, False, None, True, None, 0.05)]
    user.ledger.adopt(launch)
    added = ("tier", "disk_usd_per_hour", "traffic_usd", "host", "role")
    offers = json.dumps([{k: v for k, v in asdict(old).items() if k not in added}])
    with closing(sqlite3.connect(user.folder / "home/ledger.sqlite")) as db, db:
        db.execute("UPDATE launches SET offers = ?", [offers])
    (job,) = Composer().jobs([f"store={user.store}"])
    stage(
        user.folder / "home/launches" / launch.name / "workdir",
        [Run.of(job, load_bars(job.dataset))],
    )
    user.cloud.create_volume(f"{launch.name}-v1-0a1b2c3d-4e5f60", "US-TX-3")

    (status,) = user.start("task=status", f"run={launch.name}").records()
    (cancelled,) = user.start("task=cancel").records()
    assert (status["cost_usd"] > 0.05, cancelled["state"]) == (True, "unfetched")
    user.start("task=fetch", "approve=true").finish(1)  # the volume holds no finished run

    assert [(r.spot, r.usd_per_hour, bool(r.volume)) for r in user.rentals()] == [
        (False, 0.6, True)
    ]
    assert user.launches()[0].submissions[-1].ending == "fetched"
    assert user.launches()[0].outcome == "interrupted" and not user.cloud.volumes(launch.name)


def test_cancel_ends_the_launch_of_a_killed_command(user):
    command = user.start(*ENDLESS, *RENT)
    command.wait_for("a heartbeat", user.heartbeats)
    command.process.kill()
    (cancelled,) = user.start("task=cancel").records()

    assert cancelled["state"] == "cancelled" and len(user.rentals()) == 1
    user.assert_all_is_settled()


def test_a_detached_sweep_rents_for_its_network_and_trains_its_trees_here(user):
    sweep = ("--multirun", "model=mamba2,trees", *RENT[1:], "provider.allowed=[runpod]", *TINY)
    command = user.start(*sweep, "detach=true")
    command.wait_for("the job's start", user.hang_job, every=0.3)
    detached = command.records()
    assert [each["launch"] is None for each in detached] == [False, True]
    assert user.start(*sweep, "detach=true").records() == detached

    (cancelled,) = user.start("task=cancel", f"run={detached[1]['job']}").records()
    assert cancelled["state"] == "cancelled"
    assert not (Store.at(user.store) / detached[1]["run_id"]).list()
    user.assert_all_is_settled()

    user.start(*sweep, "detach=true").finish()
    ids = [each["run_id"] for each in user.start(*sweep).records()]
    assert ids == [each["run_id"] for each in detached] and len(user.rentals()) == 2
    assert {share.run_id for launch in user.launches() for share in launch.runs} == {ids[0]}
    user.assert_all_is_settled()


def test_a_sweep_of_all_models_shares_one_pod(user):
    user.store += f"/{AWKWARD}"
    models = (*MODELS, "trees")
    results = user.start("--multirun", f"model={','.join(models)}", *RENT, *TINY).records()

    assert sorted(result["model"] for result in results) == sorted(models)
    assert all(Path(result["bundle"], "manifest.json").exists() for result in results)
    assert len(user.rentals()) == 1
    assert len((Store.at(user.store) / "bars").list()) == 1
    user.assert_all_is_settled()


def test_without_a_bucket_or_a_volume_checkpoints_come_home_as_it_goes(user):
    user.store = str(user.folder / "my runs")
    user.env[KEYS] = os.urandom(32).hex()
    arguments = (*SLOW, *RENT, "provider.volume_gb=0", "train.checkpoint_seconds=1")
    arguments += ("train.epochs=1", "train.steps_per_epoch=200")
    refused = user.start(*arguments, "detach=true")
    refused.finish(2)
    assert "detach needs a bucket" in refused.said

    command = user.start(*arguments, "keep_alive=true")
    (pod,) = command.wait_for("a pod", user.pods)
    store = user.cloud.volume_of(pod)
    command.wait_for("a checkpoint", lambda: any(store.glob("**/checkpoints/**/man*.json")), 0.3)
    user.hang_job()  # the search cannot finish, however slowly we copy
    command.wait_for("the checkpoint at home", user.has_checkpoint)
    user.cloud.preempt(pod)
    (result,) = command.records()

    assert result["resumed"] and result["trials"][0]["resumed_step"] > 0
    assert json.loads(Path(result["bundle"], "manifest.json").read_text())
    assert len(user.pods()) == 1 and "The machine is kept" in command.said
    user.start("task=cancel").records()
    assert len(user.rentals()) == 2
    user.assert_all_is_settled()


def test_the_doctor_tells_a_working_key_from_a_broken_one(user):
    (report,) = user.start("task=doctor", "provider.allowed=[runpod,vast]").records()
    states = {check["name"]: check["state"] for check in report["checks"]}
    assert states["runpod"] == states["vast"] == states["store"] == states["controller"] == "ok"

    home = user.folder / "other"
    shutil.copytree(Path(user.env["HOME"], ".sky/catalogs"), home / ".sky/catalogs")
    (home / ".runpod").mkdir()
    (home / ".runpod/config.toml").write_text('[default]\napi_key = "wrong"\n')
    user.env |= {"HOME": str(home), "AWS_SECRET_ACCESS_KEY": "wrong"}
    (report,) = user.start("task=doctor", "provider=runpod").records(2)
    broken = {c["name"]: c["text"] for c in report["checks"] if c["state"] == "broken"}
    assert broken.keys() == {"runpod", "store"} and "runpod config" in broken["runpod"]
    assert not (home / ".sky/config.yaml").exists()

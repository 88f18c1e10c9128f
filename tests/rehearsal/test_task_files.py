"""The task files, with plain SkyPilot."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

import runner
from runner.store.files import Store
from runner.store.results import finished
from tests.rehearsal.cloud import wait_for
from tests.rehearsal.laptop import PlainLaptop
from tests.rehearsal.user import RENT, TINY, assert_booked

ROOT = Path(__file__).parents[2]
AWKWARD = "a b 'c' $(touch pwned); `touch pwned` \"d\""
ON_CPU = ("--env", "SPOTSWARM_ALLOW_CPU=1")


@pytest.fixture
def checkout(user):
    copy_checkout(user)


def copy_checkout(user):
    for name in ("runner", "conf", "models", "sky"):
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, user.folder / name, symlinks=True, ignore=skipped)
    shutil.copy(ROOT / "constraints.txt", user.folder)


def assert_adopted(user, name):
    """task=status books what was launched without us."""
    assert not user.cloud.pods(name)
    listed = [each["launch"] for each in user.start("task=status").records()]
    # A cloud that is held open has earlier runs of the scenario, too.
    *_, launch = (user.ledger.launch(each) for each in listed if each.startswith(name))
    assert_booked(launch, user.cloud.rentals(name)[-1:])


def test_sky_launch_trains_with_the_overrides_as_typed(user, checkout):
    overrides = shlex.join(["model=tft", *TINY, f"store=runs/{AWKWARD}"])
    launch = ("launch", "-y", "-c", "train", "sky/train.yaml", "--env", f"OVERRIDES={overrides}")
    try:
        user.program("sky", *launch, *ON_CPU).finish()
        user.program("/usr/bin/rsync", "-a", "train:sky_workdir/runs", ".").finish()
        (pod,) = user.cloud.pods("train-")
        assert not user.cloud.file_on(pod, "root/sky_workdir/pwned").exists()
    finally:
        user.program("sky", "down", "-y", "train").finish()

    (bundle,) = (user.folder / "runs" / AWKWARD).glob("r*/bundle")
    assert runner.load(bundle)
    assert json.loads((bundle / "config.json").read_text())["model"]["name"] == "tft"
    assert_adopted(user, "train-")


@pytest.mark.parametrize("laptop", [PlainLaptop], indirect=True)
def test_a_server_without_our_drivers_rents_nothing_for_us_but_runs_a_task_file(laptop):
    refused = laptop.start(*RENT, *TINY, "provider=vast")
    refused.finish(2)
    assert "sky api stop" in refused.said and not laptop.launches()

    copy_checkout(laptop)
    envs = ("--env", f"OVERRIDES={shlex.join(TINY)}", "--env", "SPOTSWARM_LINGER=10", *ON_CPU)
    command = laptop.program("sky", "launch", "-y", "-c", "plain", "sky/train.yaml", *envs)
    command.wait_for("a pod", lambda: laptop.cloud.pods("plain-"))
    laptop.started()
    assert "SUCCEEDED" in command.finish()
    wait_for("the pod to end itself", lambda: not laptop.cloud.pods("plain-"))
    assert [(r.driver, r.spot) for r in laptop.cloud.rentals("plain-")] == [("SkyPilot's", False)]


def test_sky_jobs_launch_trains_into_a_bucket(user, checkout):
    overrides = shlex.join([*TINY, f"store={user.store}"])
    keys = ("--secret", "SPOTSWARM_MACHINE_KEY")
    envs = ("--env", f"OVERRIDES={overrides}", "--env", "AWS_ENDPOINT_URL", *ON_CPU)
    user.program(
        "sky", "jobs", "launch", "-y", "-n", "job", "sky/bucket.yaml", *keys, *envs
    ).finish()
    wait_for("the pod's removal", lambda: not user.cloud.pods("job-"))

    store = Store.at(user.store)
    assert any(finished(store / name) for name in store.list() if name.startswith("r"))
    assert_adopted(user, "job-")


def test_a_task_that_the_plan_wrote_runs_as_it_says(user):
    plan = user.start("task=plan", *RENT, *TINY, "plan.write=written")
    (record,) = plan.records()
    assert user.cloud.bucket.secret_key not in (user.folder / "written/task.yaml").read_text()
    (line,) = (line for line in plan.said.splitlines() if line.startswith("To launch it: "))
    try:
        user.program(*shlex.split(line)[3:], "-y", "-c", "written").finish()
        wait_for("the pod to end itself", lambda: not user.cloud.pods("written-"))
    finally:
        user.program("sky", "down", "-y", "written").finish()

    assert finished(Store.at(user.store) / record["run_id"])
    assert user.cloud.rentals("written-")[0].ending == "terminated itself"

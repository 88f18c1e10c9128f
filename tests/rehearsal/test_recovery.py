"""Preemptions, refusals and failures."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import runner
from runner.store.files import Store
from tests.drive import ROOT, TOY, bars_file
from tests.program.projects import cargo_workspace
from tests.rehearsal import rust
from tests.rehearsal.user import AT_VAST, RENT, TINY

REAL_BARS = Path(__file__).parents[3] / "shared/data/bars/NQ_1m_180d.parquet"
LONG_ENOUGH_TO_PREEMPT = (*TINY, "train.epochs=3", "train.steps_per_epoch=150")


def preempt_once(user, *dataset):
    command = user.start(*AT_VAST, *dataset, *LONG_ENOUGH_TO_PREEMPT, "train.checkpoint_seconds=1")
    command.wait_for("a checkpoint", user.has_checkpoint, every=0.5)
    (pod,) = user.pods()
    user.cloud.leave_exited(pod)  # Vast only stops a machine that is outbid
    (result,) = command.records()

    assert result["resumed"] and result["trials"][0]["resumed_step"] > 0
    assert runner.load(result["bundle"]) and Path(result["bundle"]).is_relative_to(user.folder)
    assert [(r.spot, r.ending == "exited") for r in user.rentals()] == [
        (True, True),
        (True, False),
    ]
    (launch,) = user.launches()
    assert [launch.offer_of(submission).managed for submission in launch.submissions] == [True]
    assert result["cost_usd"] == pytest.approx(launch.cost_usd)
    assert "  | mamba2 on" in command.said  # the machine's log
    user.assert_all_is_settled()


@pytest.mark.ci
def test_a_run_that_is_outbid_at_vast_resumes_from_its_checkpoint(user):
    preempt_once(user)

    for rental in user.rentals():
        copied = user.cloud.file_on(rental, "root/.sky/sky_ray.yml").read_text()
        assert not any(key in copied for key in ("config.toml", "vast_api_key"))
        assert (rental.gpu, rental.gpu_count, rental.usd_per_hour) == ("RTX 4090", 1, 0.22)
    user.assert_the_bill_replaces_the_estimate()


def test_a_compiled_program_is_tuned_through_an_outbid(user):
    mine = shutil.copytree(ROOT / "examples/program", user.folder / "mine")
    subprocess.run(["cc", "-O2", "-o", "built", "drift.c", "-lm"], cwd=mine / "model", check=True)
    yaml = (mine / "model/drift.yaml").read_text()  # the machine has no compiler
    yaml = re.sub("build: .*", "setup: mv built drift\npackages: [numpy]", yaml)
    (mine / "model/drift.yaml").write_text(yaml)
    bars = bars_file(user.folder / "bars.parquet", 400_000, edge=0.2)
    job = ("--config-dir", str(mine), "model=drift", bars, "search.trials=3", "search.prune=false")
    command = user.start(*AT_VAST, *job, "train.epochs=3000", "train.checkpoint_seconds=1")
    command.wait_for("a checkpoint", user.has_checkpoint, every=0.5)
    user.cloud.leave_exited(*user.pods())
    (result,) = command.records()

    assert [trial["epochs"] for trial in result["trials"]] == [3000] * 3
    assert result["verdict"] == "edge" and len(user.rentals()) == 2
    run = Store.at(user.store) / result["run_id"]
    logs = [run.read(name) for name in run.list(recursive=True) if "/log-" in name]
    assert any(re.match(rb"Starting after epoch [1-9]", log) for log in logs)
    assert any(trial["resumed_step"] for trial in result["trials"])
    user.assert_all_is_settled()


@pytest.mark.skipif(not REAL_BARS.exists(), reason="the real bars in ../shared are not here")
def test_the_same_on_real_bars(user):
    preempt_once(user, "dataset=nq", f"dataset.path={REAL_BARS}")


@pytest.mark.skipif(not REAL_BARS.exists(), reason="the real bars in ../shared are not here")
def test_a_search_with_the_graph_engine_on_real_bars(user):
    job = ("model=mamba2", "dataset=nq", f"dataset.path={REAL_BARS}", "train.engine=graphs")
    effort = ("search.trials=4", "search.parallel=2", "train.epochs=2")
    (result,) = user.start(*RENT, *job, *effort).records()

    assert (result["engine"], result["parallel"], len(result["trials"])) == ("graphs", 2, 4)
    assert runner.load(result["bundle"])
    user.assert_all_is_settled()


def test_three_interruptions_and_then_on_demand(user):
    command = user.start(*AT_VAST, *TINY)
    for count, interrupt in enumerate(
        (user.cloud.preempt, user.cloud.preempt, user.cloud.leave_exited), start=1
    ):
        command.wait_for("a heartbeat", lambda n=count: len(user.heartbeats()) == n, every=0.5)
        (pod,) = user.pods()
        interrupt(pod)
    command.records()

    assert [rental.spot for rental in user.rentals()] == [True, True, True, False]
    assert "fallback" in [event.kind for event in user.ledger.events(user.launches()[0].name)]
    user.assert_all_is_settled()


def test_refused_spot_goes_on_demand(user, inbox):
    with user.cloud.spot_refused("RTX 3090"):
        user.start(*AT_VAST, *TINY, "gpu=rtx3090").records()

    assert [(rental.gpu, rental.spot) for rental in user.rentals()] == [("RTX 3090", False)]
    assert [submission.ending for submission in user.launches()[0].submissions] == [
        "refused",
        "done",
    ]
    assert "fell back to on-demand" in inbox.texts[0] and "1 finished" in inbox.texts[1]
    user.assert_all_is_settled()


@pytest.mark.parametrize(
    ("provider", "cards"),
    [
        ("runpod", ["NVIDIA RTX A4000"] * 3 + ["NVIDIA RTX A5000"]),
        ("vast", ["RTX 3060", "RTX A5000"]),
    ],
)
def test_a_wrong_card_is_ended_unused_and_the_next_offer_is_taken(user, provider, cards):
    command = user.start(*TOY, *RENT, *TINY, f"provider={provider}", "gpu=a5000")
    command.records()

    wrong, *_ = rentals = user.rentals()
    assert [rental.gpu for rental in rentals] == cards and f"We got 1 × {cards[0]}" in command.said
    assert wrong.seconds < 60 and not user.cloud.file_on(wrong, "root/.sky/sky_ray.yml").exists()
    user.assert_all_is_settled()


@pytest.mark.parametrize(
    ("provider", "bucket", "faults", "said"),
    [
        ("runpod", True, ["no address", "dead card", "ignores keys"], "no public address"),
        ("vast", False, ["unconfirmed", "dead card", "ignores keys"], "did not start"),
    ],
)
def test_the_three_cheapest_hosts_are_bad_each_in_its_own_way(user, provider, bucket, faults, said):
    user.store = user.store if bucket else str(user.folder / "runs")
    command = user.start(*TOY, *RENT, *TINY, f"provider={provider}", "gpu=l40s")
    (result,) = command.records()

    *bad, _ = rentals = user.rentals()
    print([(rental.fault, round(rental.seconds)) for rental in rentals], command.said)
    assert [rental.fault for rental in rentals] == [*faults, None]
    assert all(text in command.said for text in (said, "CUDA error 999", "Permission denied"))
    assert not any(user.cloud.file_on(pod, "root/.sky/sky_ray.yml").exists() for pod in bad)
    assert Path(result["bundle"], "manifest.json").exists()
    user.assert_all_is_settled()


def test_a_failing_job_is_not_retried(user):
    command = user.start(*TOY, "model.params.trouble=bug", *RENT, *TINY)
    command.finish(1)

    assert "a bug in <the> model" in command.said
    assert len(user.rentals()) == 1
    user.assert_all_is_settled()
    (log,) = user.start("task=logs").records()
    assert "a bug in <the> model" in log["log"]


def test_a_host_on_which_set_up_finds_no_gpu_is_replaced(user):
    del user.env["SPOTSWARM_ALLOW_CPU"]
    command = user.start(*AT_VAST, *TINY)
    command.wait_for("a second machine", lambda: len(user.rentals()) == 2)
    user.start("task=cancel").records()
    command.finish(1)

    first, second = user.rentals()
    assert "no usable GPU" in command.said and first.place != second.place
    assert not user.heartbeats()
    user.assert_all_is_settled()


def test_a_cargo_workspace_is_built_there_and_tuned_through_an_outbid(user):
    bars = bars_file(user.folder / "bars.parquet", 400_000)
    with rust.served(rust.pack(user.folder / "rust.tar")) as install:
        job = (*cargo_workspace(user.folder / "ws", f"setup: {install}\n"), bars, "name=m")
        effort = ("train.epochs=3000", "train.checkpoint_seconds=1", "search.prune=false")
        command = user.start(*AT_VAST, *job, *effort, "refit=true", "plan.hours=0.1")
        command.wait_for("a checkpoint", user.has_checkpoint, every=0.5)
        user.cloud.leave_exited(*user.pods())
        (result,) = command.records()

    assert [trial["epochs"] for trial in result["trials"]] == [3000] * 4
    assert any(trial["resumed_step"] for trial in result["trials"]) and len(user.rentals()) == 2
    assert command.said.count("| Building mamba") == 2  # once on each machine
    current = Store.at(user.store) / "promoted/m/current"
    assert result["promoted"] and current.read("outputs/ml/trained_models/mamba2_best.safetensors")
    user.assert_all_is_settled()

"""provider=sagemaker, with the real entry point in a machine of the rehearsal."""

from pathlib import Path

import pytest

from runner.store.files import Store
from tests.drive import TOY
from tests.rehearsal.sagemaker_api import PRICES
from tests.rehearsal.user import TINY

ROLE = "provider.role=arn:aws:iam::123456789012:role/training"
JOB = (*TOY, *TINY, "provider=sagemaker", "gpu=a10g", ROLE, "approve=true", "plan.hours=0.01")


def test_an_interrupted_job_resumes_and_its_billed_seconds_are_booked(user):
    slow = ("model.params.pause=0.05", "train.steps_per_epoch=400", "train.checkpoint_seconds=1")
    command = user.start(*JOB, *slow)
    command.wait_for("a checkpoint", user.has_checkpoint, every=0.5)
    user.cloud.preempt(user.pods()[0])
    (result,) = command.records()

    assert result["trials"][0]["resumed_step"] > 0 and Path(result["bundle"]).is_dir()
    assert "  | toy on" in command.said and "interrupted (1 so far)" in command.said
    (launch,), rentals = user.launches(), user.rentals()
    assert [rental.spot for rental in rentals] == [True, True] and len(launch.submissions) == 1
    billed, second = sum(rental.cost_usd for rental in rentals), PRICES["ml.g5.xlarge"] / 3600
    assert billed <= result["cost_usd"] == pytest.approx(billed, abs=2 * second)
    assert not user.pods() and not (Store.at(user.store) / "code").list()


def test_a_failed_set_up_shows_its_log_and_a_job_can_be_cancelled(user):
    (report,) = user.start(*JOB, "task=doctor").records()
    assert "$1.41" in report["checks"][-1]["text"]
    command = user.start(*JOB, "model.params.pause=1", "train.steps_per_epoch=9999", "detach=true")
    command.records()
    (cancelled,) = user.start("task=cancel").records()
    assert cancelled["state"] == "cancelled" and not user.pods()

    del user.env["SPOTSWARM_ALLOW_CPU"]
    failing = user.start(*JOB, "provider.market=on_demand")
    failing.finish(1)
    assert "no usable GPU" in failing.said and [r.spot for r in user.rentals()] == [True, False]

"""The campaign must be able to fail: plant each kind of loss, and see the oracle object."""

import os
import subprocess
from dataclasses import replace

import pytest

from tests.chaos import command
from tests.chaos.campaign import EVERY_WRITE, plan
from tests.chaos.command import Lost, preload
from tests.chaos.faults import KINDS
from tests.chaos.victim import Victim
from tests.drive import MODELS, TOY, Answer, bars_file

JOB = (*TOY, "search.trials=2", "train.epochs=2", "train.steps_per_epoch=2", "search.threads=1")


@pytest.fixture(scope="module")
def module_victim(tmp_path_factory):
    folder = tmp_path_factory.mktemp("victim")
    preload()
    job = (*JOB, "train.checkpoint_seconds=1e-6", bars_file(folder / "bars.parquet"))
    environment = os.environ | {"SPOTSWARM_HOME": str(folder / "home")}
    return Victim(job, folder, folder / "stores", environment)


@pytest.fixture
def victim(module_victim):
    """Killed with one trial finished, and a checkpoint of the next."""
    module_victim.begin_anew()
    module_victim.advance(until="trials/00001.*manifest")
    module_victim.kill()
    yield module_victim
    module_victim.begin_anew()


def forget_trial_1(victim):
    (name,) = (name for name in (victim.run / "trials").list() if name.startswith("00001"))
    victim.run.delete(f"trials/{name}")


def test_a_kill_alone_loses_nothing(victim):
    victim.finish()
    assert victim.oracle.ended[1]["resumed_step"] == 1


@pytest.mark.parametrize(
    ("planted", "objection"),
    [("journal", "trained again"), ("trials", "went back to 0")],
)
def test_it_notices_work_that_is_done_twice(victim, planted, objection):
    victim.start()  # it waits after its claim, before it reads anything
    victim.command.step()
    forget_trial_1(victim) if planted == "trials" else victim.run.delete(planted)
    with pytest.raises(Lost, match=objection):
        victim.finish()


def test_it_remembers_a_checkpoint_that_is_gone_before_the_next_command(victim):
    forget_trial_1(victim)
    with pytest.raises(Lost, match="went back to 0"):
        victim.finish()


def test_it_notices_another_result_a_traceback_and_an_unclear_stop(victim):
    answer, oracle = victim.end(), victim.oracle
    for wrong, objection in [
        (replace(answer, err="Traceback (most recent call last):"), "traceback"),
        (Answer(1, "", "Error: 28"), "no clear message"),
        (replace(answer, out=answer.out.replace('"done"', '"failed"', 1)), "trials are not"),
    ]:
        with pytest.raises(Lost, match=objection):
            oracle.after_command(wrong, may_stop=True)
    victim.run.write("bundle/weights.safetensors", b"other")
    with pytest.raises(Lost, match="weights are not"):
        oracle.after_command(answer, may_stop=False)


def test_it_notices_a_process_that_is_left(victim, monkeypatch):
    monkeypatch.setattr(command, "LEAVING_SECONDS", 0)
    stray = subprocess.Popen(["cat"], stdin=subprocess.PIPE, env=victim.start().mark)
    with stray, pytest.raises(Lost, match="left processes"):
        victim.kill()


def test_the_plans_have_every_kind_and_every_model():
    for short in (True, False):
        scenarios = plan(0, short)
        left_out = KINDS.keys() - {kind for each in scenarios for kind in each.faults}
        assert left_out == ({"kill Ray's head"} if short else set())  # Ray waits a minute for it
        assert {each.model for each in scenarios} == {*MODELS, "program", *["trees"] * (not short)}
    assert sum(kind != EVERY_WRITE for each in scenarios for kind in each.faults) >= 200

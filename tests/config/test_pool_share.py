import pytest

from runner.config.composer import Composer
from tests.drive import ROOT, spotswarm
from tests.program.projects import program

POOL = "dataset.pool=[other.parquet]"


def parts_with_a_share(job):
    return [
        part
        for part, values in vars(job.model).items()
        if part in ("params", "space", "limits") and "pool_share" in values
    ]


@pytest.mark.parametrize("name", ["trees", "mamba2", "tft", "gru"])
def test_a_forecaster_has_the_setting_only_with_a_pool(name):
    composer = Composer(str(ROOT / "examples/own-model"))
    (alone,), (pooled,) = (composer.jobs([f"model={name}", *more]) for more in ((), (POOL,)))
    assert not parts_with_a_share(alone) and len(parts_with_a_share(pooled)) == 3
    assert pooled.model.params["pool_share"] > 0 and 0 in pooled.model.space["pool_share"]


@pytest.mark.parametrize("typed", ["params.pool_share=0.5", "space.pool_share.choices=[0,0.5]"])
def test_typing_it_without_a_pool_is_refused(typed, bars):
    answer = spotswarm("model=trees", bars, f"model.{typed}")
    assert answer.code == 2 and "pool_share needs a pool" in answer.err


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (("model=ppo",), "own market's profit"),
        (("model=trees", "dataset.target=later"), "own columns"),
        (("model=tft", "dataset.features=[flow]"), "own columns"),
        ((), "a program"),
    ],
)
def test_a_job_that_cannot_use_a_pool_says_why(job, reason, bars):
    answer = spotswarm(*(job or program("true")), bars, POOL)
    assert answer.code == 2 and "cannot use dataset.pool" in answer.err
    assert reason in " ".join(answer.err.split())


def test_among_other_models_the_pool_is_set_aside():
    jobs = Composer().jobs(["model=trees,dqn", POOL], multirun=True)
    assert [(bool(j.dataset.pool), bool(parts_with_a_share(j))) for j in jobs] == [
        (True, True),
        (False, False),
    ]

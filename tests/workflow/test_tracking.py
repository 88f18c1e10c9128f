"""tracking.mlflow, against a stand-in for the server."""

import json
import shutil
from pathlib import Path

import pytest

from runner.cloud.backends.skypilot.environment import server_environment
from runner.config.composer import Composer
from runner.ingest.load import load_bars
from runner.ledger.home import home
from runner.renting.staging import stage, staged_jobs
from runner.runs import Run, run_folder
from runner.workflow import mlflow_sender
from runner.workflow.conclude import collect
from runner.workflow.tracking import _record, track
from tests.drive import ONCE, TOY, spotswarm, wait_for
from tests.workflow.mlflow_stand_in import serving
from tests.workflow.tracked import SCENARIOS, SCORE, search, shown, waiting

pytestmark = pytest.mark.usefixtures("folder")
TOKEN = "a-token-for-mlflow"


@pytest.fixture
def mlflow():
    with serving() as mlflow:
        yield mlflow


@pytest.fixture
def result(bars):
    run_id = spotswarm(*TOY, *ONCE, bars, "output=json").record["run_id"]
    return collect(run_folder("runs", run_id), 0.5)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_stand_in(scenario, mlflow):
    scenario(mlflow.uri)


def test_a_command_ends_while_the_server_hangs(mlflow):
    mlflow.answering.clear()
    run_id = search(mlflow.uri, 1).record["run_id"]
    assert waiting() and not list(home().glob("mlflow/*/fault.txt"))  # no request has timed out
    mlflow.answering.set()
    assert shown(mlflow.uri, run_id)


def test_the_next_run_makes_up_for_a_server_that_was_down(mlflow):
    mlflow.answers_left = 0
    first = search(mlflow.uri, 1).record
    wait_for(lambda: list(home().glob("mlflow/*/fault.txt")))
    again = search(mlflow.uri, 1)
    assert again.code == 0 and "did not take" in again.err and "502" in again.err
    assert len(waiting()) == 1
    mlflow.answers_left = float("inf")
    second = search(mlflow.uri, 1, "seed=1").record
    assert shown(mlflow.uri, first["run_id"]) and shown(mlflow.uri, second["run_id"])
    assert "MLflow" not in search(mlflow.uri, 1).err


def test_a_lost_answer_at_any_request_leaves_nothing_there_twice(mlflow, result):
    (trial,) = result["trials"]
    trial["epochs"] = [trial["epochs"][0] | {"number": n} for n in range(1, 301)]  # two batches
    mlflow.answers_left = 0
    track(mlflow.uri, [result])
    outbox = wait_for(lambda: list(home().glob("mlflow/*/fault.txt")))[0].parent
    (file,) = waiting()
    record, answers = file.read_bytes(), 0
    while True:
        with serving() as fresh:
            fresh.answers_left, copy = answers, Path(f"outbox{answers}")
            copy.mkdir()
            (copy / file.name).write_bytes(record)
            mlflow_sender.main(fresh.uri, copy)
            if not (copy / file.name).exists():
                break
            fresh.answers_left = float("inf")
            mlflow_sender.main(fresh.uri, copy)
            shutil.rmtree(outbox, ignore_errors=True)
            _, (only,) = shown(fresh.uri, result["run_id"])
            assert len(fresh.runs) == 2 and len(only.curve(f"validation/{SCORE}")) == 300
        answers += 1
    assert answers > 10


def test_a_program_needs_no_score_and_no_test_and_its_secrets_stay_here(
    mlflow, result, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", TOKEN)
    config = Path(result["bundle"], "config.json")
    own = json.loads(config.read_text())
    own["model"] |= {"command": ["train", "--key", "unknown-secret"], "setup": "unknown-secret"}
    config.write_text(json.dumps(own))
    epoch = {"number": 1, "objective": None, "loss": float("nan"), "diagnostics": {"top 1%": 0.5}}
    odd = {"objective": None, "epochs": [epoch], "error": "unknown-secret", "params": {"p": TOKEN}}
    trials = [result["trials"][0] | odd]
    track(mlflow.uri, [result | {"score": "program", "test": None, "trials": trials}])
    run, (trial,) = shown(mlflow.uri, result["run_id"])
    assert run.metrics == {"cost_usd": 0.5, "trials": 1}
    assert trial.metrics.keys() == {"seconds", "train/top_1_"}
    assert {authorization for _, authorization, _ in mlflow.requests[:5]} == {f"Bearer {TOKEN}"}
    assert not [body for *_, body in mlflow.requests if TOKEN in body or "unknown-secret" in body]


def test_it_is_no_part_of_a_run_or_of_what_a_machine_gets(bars, folder, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", TOKEN)
    (plain,), (job,) = (
        Composer().jobs([bars, *more]) for more in ([], ["tracking.mlflow=http://127.0.0.1:9"])
    )
    run = Run.of(job, load_bars(job.dataset))
    assert run.id == Run.of(plain, run.bars).id
    stage(folder / "staged", [run])
    assert staged_jobs(folder / "staged")[0].tracking.mlflow is None
    assert TOKEN not in server_environment().values()


@pytest.mark.parametrize(
    "uri", ["mlruns", "sqlite:///m.db", "localhost:5000", "http://", f"https://{TOKEN}@127.0.0.1"]
)
def test_only_the_address_of_a_server_is_taken(uri):
    answer = spotswarm(f"tracking.mlflow={uri}")
    assert answer.code == 2 and "mlflow server" in answer.err and TOKEN not in answer.err


def test_a_home_that_cannot_be_written_fails_no_run(mlflow):
    (home() / "mlflow").write_text("")
    answer = search(mlflow.uri, 1)
    assert answer.code == 0 and "Nothing is sent to MLflow" in answer.err


def test_each_program_has_a_metric_of_its_own(result):
    for name in ("one", "two"):
        record = _record(result | {"score": "program", "model": name})
        for entry in (record["run"], *record["trials"]):
            assert f"best/{name}_objective" in {each["key"] for each in entry["metrics"]}

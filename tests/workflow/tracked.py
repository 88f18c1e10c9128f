"""What a user sees in MLflow after some commands. Each scenario takes a server's address."""

import json
import shutil
from dataclasses import dataclass
from urllib.parse import urlencode

import pytest

from runner.ledger.home import home
from runner.workflow.mlflow_sender import Server
from tests.drive import BRIEF, TOY, bars_file, spotswarm, wait_for, without_ray
from tests.services.programs import get
from tests.workflow.kills import detaching

SCORE = "pinball_loss_in_basis_points"


@dataclass
class Shown:
    uri: str
    info: dict
    params: dict
    tags: dict
    metrics: dict

    def curve(self, key):
        query = urlencode({"run_id": self.info["run_id"], "metric_key": key, "max_results": 9999})
        points = json.loads(get(f"{self.uri}/api/2.0/mlflow/metrics/get-history?{query}"))
        return sorted((point["step"], point["value"]) for point in points["metrics"])


def waiting():
    return list(home().glob("mlflow/*/*.json"))


def shown(uri, run_id):
    """Once the outbox is empty: a run, and its trials in order. None if it is not there."""
    wait_for(lambda: not waiting(), 120)
    server, runs, page = Server(uri), [], {}
    experiments = server.call("experiments/search", max_results=100)["experiments"]
    query = {"experiment_ids": [each["experiment_id"] for each in experiments]}
    query["filter"] = f"tags.`run_id` = '{run_id}'"
    while True:
        found = server.call("runs/search", **query, **page)
        for run in found.get("runs", ()):
            data = (run["data"].get(kind, ()) for kind in ("params", "tags", "metrics"))
            runs.append(Shown(uri, run["info"], *({p["key"]: p["value"] for p in d} for d in data)))
        if not found.get("next_page_token"):
            break
        page = {"page_token": found["next_page_token"]}
    if not runs:
        return None
    (parent,) = (run for run in runs if "mlflow.parentRunId" not in run.tags)
    trials = [run for run in runs if run.tags.get("mlflow.parentRunId") == parent.info["run_id"]]
    assert len(trials) == len(runs) - 1
    return parent, sorted(trials, key=lambda run: run.info["run_name"])


def search(uri, trials, *more):
    job = (*TOY, *BRIEF, bars_file("bars.parquet"), "search=random", f"search.trials={trials}")
    with without_ray():
        return spotswarm(*job, f"tracking.mlflow={uri}", "output=json", *more)


def a_search_appears_once_and_is_kept_up_to_date(uri):
    record = search(uri, 2).record
    run, trials = shown(uri, record["run_id"])
    assert run.info["status"] == "FINISHED" and run.tags["verdict_text"] == record["verdict_text"]
    assert run.params["model.params.learning_rate"] == "0.001..0.1,log"
    assert run.metrics["test/net_pnl_usd"] == record["test"]["net_pnl_usd"]
    assert (run.metrics["cost_usd"], run.metrics["trials"]) == (0, 2)
    for trial, own in zip(trials, record["trials"], strict=True):
        assert float(trial.params["model.params.learning_rate"]) == own["params"]["learning_rate"]
        epochs, scores = zip(*trial.curve(f"validation/{SCORE}"), strict=True)
        assert epochs == (1, 2) and min(scores) == pytest.approx(1e4 * own["objective"])

    shutil.rmtree(home())  # as on another computer
    search(uri, 2)
    assert shown(uri, record["run_id"]) == (run, trials)

    longer = search(uri, 3).record
    later, more = shown(uri, record["run_id"])
    assert later.info["run_id"] == run.info["run_id"] and more[:2] == trials and len(more) == 3
    assert later.metrics["trials"] == 3 and later.tags["best_trial"] == str(longer["best_trial"])
    done = [number for number, own in enumerate(longer["trials"]) if own["status"] == "done"]
    assert [step for step, _ in later.curve(f"search/{SCORE}")] == done

    revised = search(uri, 3, "judge.seeds=2").record
    assert revised["verdict_text"] != longer["verdict_text"]
    assert shown(uri, record["run_id"])[0].tags["verdict_text"] == revised["verdict_text"]
    assert len(shown(uri, revised["evidence"][1]["run_id"])[1]) == 3


def a_run_that_is_trained_again_replaces_its_trials_and_a_deleted_one_stays_away(uri):
    run_id = search(uri, 2, "seed=5").record["run_id"]
    run, _ = shown(uri, run_id)
    shutil.rmtree("runs")
    (own,) = search(uri, 1, "seed=5").record["trials"]
    assert [trial.metrics["seconds"] for trial in shown(uri, run_id)[1]] == [own["seconds"]]
    for each in (run, *shown(uri, run_id)[1]):
        Server(uri).call("runs/delete", run_id=each.info["run_id"])
    search(uri, 2, "seed=5")
    assert shown(uri, run_id) is None


def a_rented_run_appears_when_it_is_fetched_and_takes_its_bill(uri):
    with detaching():
        detached = search(uri, 1, "seed=7").record
    assert not waiting()
    launch = f"run={detached['launch']}"
    assert spotswarm("task=fetch", launch).code == 0
    assert shown(uri, detached["run_id"])[0].metrics["trials"] == 1
    billed = spotswarm("task=bill", launch, "budget.billed_usd=1.25")
    assert billed.code == 0, billed.err
    assert spotswarm("task=fetch", launch, f"tracking.mlflow={uri}").code == 0
    assert shown(uri, detached["run_id"])[0].metrics["cost_usd"] == 1.25


SCENARIOS = (
    a_search_appears_once_and_is_kept_up_to_date,
    a_run_that_is_trained_again_replaces_its_trials_and_a_deleted_one_stays_away,
    a_rented_run_appears_when_it_is_fetched_and_takes_its_bill,
)

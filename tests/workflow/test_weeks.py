"""The weekly routine: one repeated command, with refit=true promote=true."""

import itertools
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest

import runner
from runner.kinds import refit
from runner.market.sample import generate_bars
from runner.store.bundle import parent_files, read_bundle, write_bundle
from runner.store.files import Store
from runner.store.promotions import Promotions
from runner.train.forecasting import Forecasting
from tests.columns import frame_with_flow
from tests.drive import ONCE, TOY, bars_file, forked, spotswarm
from tests.workflow.live import is_refit

pytestmark = pytest.mark.usefixtures("folder")
NAME, MARKET = "toy-sample", generate_bars(16_000, edge=0.6)
GOOD = ("train.epochs=2", "train.steps_per_epoch=150", "model.params.batch=64")
BROKEN = ("train.steps_per_epoch=1", "model.params.learning_rate=1e-7")
JOB = (*TOY, "dataset.path=bars.parquet", "search=none", "search.threads=1", *GOOD)
WEEKLY = (*JOB, "refit=true", "promote=true")


def week(number, *more, output="json"):
    known = replace(MARKET, table=MARKET.table.slice(0, 10_000 + 1380 * number))
    Path("bars.parquet").write_bytes(known.to_parquet())
    answer = spotswarm(*WEEKLY, *more, f"output={output}")
    return answer.record if output == "json" else answer


def history():
    return [change.run_id for change in Promotions(Store.at("runs"), NAME).history()]


def break_refits(monkeypatch, factor):
    """Multiply the weights of every refit by `factor`."""
    train = refit._train
    monkeypatch.setattr(refit, "_train", lambda *a: {k: factor * w for k, w in train(*a).items()})


def test_a_good_challenger_takes_over_each_week_and_a_broken_one_does_not():
    first = week(1)
    assert first["promoted"] and "live" not in first
    shutil.rmtree(Path("runs", first["run_id"]))  # the promoted refit has its parent inside
    broken = week(2, *BROKEN, "dataset.feature_set=basic")
    assert not broken["promoted"] and "against" in broken["promotion_text"]
    second = week(2)
    assert second["promoted"] and history() == [first["run_id"], second["run_id"]]

    live = runner.load(NAME)
    assert live.facts["last_trained_bar"] == second["refit"]["last_trained_bar"]
    assert live.facts["last_trained_bar"] > second["test"]["end"]
    assert live.verdict is None and second["verdict_text"] in live.verdict_text

    # The contest is between the judged models, on the new one's test part.
    new, old = second["rivals"]["new"], second["rivals"]["promoted"]
    assert second["rivals"]["by_parent"] and new["start"] == old["start"] == second["test"]["start"]
    assert new["scores"]["net_pnl_usd"] == second["test"]["net_pnl_usd"]
    assert old["start"] < first["refit"]["last_trained_bar"] and old["run_id"] == first["run_id"]

    listed = spotswarm("task=models", "output=json").record["refits"]
    assert listed == [broken["refit"], second["refit"]]


def test_the_week_opens_with_the_live_model_as_a_backtest_of_it_would_have_it():
    first = week(1)
    second = week(2)
    live = second["live"]
    job = (*TOY, "task=backtest", f"bundle={first['refit']['bundle']}", "output=json")
    tested = spotswarm(*job).record["test"]
    assert live["showing"]["start"] == tested["start"] > first["refit"]["last_trained_bar"]
    assert live["showing"]["scores"]["net_pnl_usd"] == tested["net_pnl_usd"] != 0

    again = week(2, output="text")  # although the live model is another by now
    assert again.out.split()[0] == "Live" and "already is" in " ".join(again.out.split())
    page = Path(second["report"]).read_text()
    assert page.index(live["text"]) < page.index(second["verdict_text"])
    assert len(history()) == 2


def test_a_repeated_command_does_not_undo_a_rollback():
    first, second = week(1), week(2)
    assert second["promoted"] and spotswarm("task=rollback").code == 0
    again = week(2)
    assert not again["promoted"] and "rolled back" in again["promotion_text"]
    assert runner.load(NAME).run_id == first["run_id"]


def test_killed_again_and_again_it_promotes_the_same_refit_once():
    whole = week(1, "search.ensemble=2", "store=whole")
    for writes in itertools.count(2):  # each attempt gets a little further
        process = forked(*WEEKLY, "search.ensemble=2", doom=(writes, 0))
        process.join()
        if process.exitcode != -signal.SIGKILL:
            break
    assert process.exitcode == 0 and writes > 10 and history() == [whole["run_id"]]
    bundles = (whole["refit"]["bundle"], f"runs/promoted/{NAME}/current")
    assert len({Path(each, "weights.safetensors").read_bytes() for each in bundles}) == 1


@pytest.mark.parametrize("factor", [-1, 0])
def test_a_broken_refit_does_not_inherit_its_parents_standing(monkeypatch, factor):
    break_refits(monkeypatch, factor)
    record = week(1)
    assert record["test"]["net_pnl_usd"] > 0 and "pinball" in record["refit"]["fault"]
    assert "sanity check" in record["promotion_text"] and not is_refit(NAME)
    by_hand = spotswarm(*TOY, "task=promote", f"run={record['run_id']}", "refit=true")
    assert "sanity check" in by_hand.out and history() == [record["run_id"]] and not is_refit(NAME)
    assert spotswarm(*TOY, "task=export", f"run={record['run_id']}", "refit=true").code == 2
    used = spotswarm(*TOY, "task=predict", f"run={record['run_id']}", "refit=true")
    assert "Do not trade it" in used.err


def test_a_sweep_that_promotes_nothing_still_says_that_a_refit_is_broken(monkeypatch):
    break_refits(monkeypatch, 0)
    answer = week(1, "-m", "seed=1,2", "promote=false", output="text")
    assert " ".join(answer.out.split()).count("fails its check") == 2


def test_an_agents_refit_that_loses_is_broken(monkeypatch):
    break_refits(monkeypatch, 0)
    job = ("model=ppo", bars_file("bars.parquet", 6000, edge=0.6), "search=none", "train.epochs=2")
    record = spotswarm(*job, "refit=true", "search.threads=1", "output=json").record
    assert "less than the judged model" in record["refit"]["fault"]


def test_no_score_on_bars_that_it_trains_on_chooses_a_refits_epoch(monkeypatch):
    week(1, "refit=false", "promote=false")
    weights = []
    for scores in ([1.0, 2.0], [2.0, 1.0]):
        monkeypatch.setattr(Forecasting, "start_validation", lambda _, left=scores: left.pop)
        bundle = Path(spotswarm(*JOB, "task=refit", "output=json").record["bundle"])
        weights.append((bundle / "weights.safetensors").read_bytes())
        shutil.rmtree(bundle.parent)
        assert not scores  # both epochs were trained
    assert weights[0] == weights[1]


def test_a_refit_of_the_first_release_is_left_alone_and_can_be_replaced():
    first = week(1, "promote=false")
    bundle = Store.at(first["refit"]["bundle"])
    files = read_bundle(bundle)
    write_bundle(bundle, old := {n: files[n] for n in parent_files(files)})
    assert spotswarm(*TOY, "task=promote", f"bundle={bundle.root}").code == 0
    assert week(1, "promote=false")["refit"]["bundle"] != bundle.root and read_bundle(bundle) == old
    second = week(2)
    assert second["promoted"] and second["rivals"]["by_parent"]


def test_an_experiment_stands_for_its_models(folder):
    Path("data").mkdir()
    for seed, instrument in enumerate(("ES", "NQ")):
        bars_file(f"data/{instrument}.parquet", seed=seed)
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/two.yaml").write_text(
        "jobs: [[model=dqn, dataset=es], [model=ppo, dataset=nq]]"
    )
    two = ("--config-dir", "mine", "experiment=two", "output=json")
    untrained = spotswarm(*two, "task=predict")
    assert untrained.code == 2 and "no finished run of dqn on es" in untrained.err

    def ids(*words):
        answer = spotswarm(*two, *words)
        assert answer.code == 0, answer.err
        return [record["run_id"] for record in answer.records]

    earlier = ids(*ONCE)
    assert "No model of dqn on es is promoted" in spotswarm(*two, "task=predict").err
    assert ids("task=promote", "force=true") == earlier
    later = ids(*ONCE, "train.epochs=1")
    assert ids("task=predict") == ids("task=backtest") == ids("task=export") == earlier != later
    assert ids("task=refit") == ids("task=promote", "refit=true", "force=true") == later
    Path("mine/experiment/one.yaml").write_text("jobs: [[model=dqn, dataset=es]]")
    alone = spotswarm("--config-dir", "mine", "experiment=one", "task=backtest")
    assert "backtest/dqn-es/daily.csv" in alone.out and "the refit of run" in alone.out
    for name in ("dqn-es", "ppo-nq"):
        files = (f"predictions-{name}.parquet", f"backtest/{name}/daily.csv", f"export/{name}")
        assert all(Path(file).exists() for file in files)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("-m", "seed=1,2", "name=one"), "left out for several jobs"),
        (("name=a/b",), "letters"),
        (("-m", "dataset.horizon=5,30"), f"promoted as {NAME}"),
    ],
)
def test_a_name_that_cannot_work_is_refused_before_training(bars, words, said):
    answer = spotswarm(*WEEKLY, *words)
    assert answer.code == 2 and said in answer.err and not Path("runs").exists()


def test_a_job_finds_no_model_of_another_file_or_horizon():
    for seed, name in enumerate(("crude", "gold")):
        generate_bars(3000, seed).table.to_pandas().to_csv(f"{name}.csv", index=False)
    crude, gold = ((*TOY, *ONCE, f"dataset.path={n}.csv", "output=json") for n in ("crude", "gold"))
    near = spotswarm(*crude, "promote=true", "force=true").record["run_id"]
    for task in ("promote", "predict"):
        refused = spotswarm(*gold, f"task={task}")
        assert refused.code == 2 and "no finished run" in refused.err
    far = spotswarm(*crude, "dataset.horizon=30").record["run_id"]
    both = spotswarm(*crude, "-m", "dataset.horizon=5,30", "task=predict").records
    assert [record["run_id"] for record in both] == [near, far]
    other = spotswarm(*gold, "dataset.tick_size=0.05", "promote=true").record
    assert not other["promoted"] and "name=" in other["promotion_text"]


def test_a_model_that_is_named_by_its_job_keeps_its_file_its_period_and_its_hours():
    job = (*TOY, "dataset=es", "output=json")
    own = (bars_file("ES.parquet", 9000), "dataset.last_days=3", "dataset.fee_usd=1")
    assert spotswarm(*job, *ONCE, *own).code == 0
    assert "on all 2,100 bars" in spotswarm(*job, "task=refit").err
    assert spotswarm(*job, "task=backtest").record["side_usd"] == 13.5
    refused = spotswarm(*job, "task=promote", "trading.hours=09:00-10:00")
    assert refused.code == 2 and "other trading hours" in refused.err


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_week_that_drops_a_column_still_shows_the_live_model_that_needs_it():
    frame, job = frame_with_flow(5000), ("model=toy", *ONCE, "refit=true", "promote=true")
    options = {"config_dir": TOY[1], "bars": frame[:4000]}
    first = runner.run(*job, "dataset.features=[flow]", "force=true", **options)
    second = runner.run(*job, **options | {"bars": frame}).record
    assert second["live"]["showing"]["run_id"] == second["rivals"]["promoted"]["run_id"]
    assert second["live"]["run_id"] == first.run_id and not second["promoted"]

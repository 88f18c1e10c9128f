import hashlib
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import runner
from runner.config.composer import Composer
from runner.market.sample import generate_bars
from runner.runs import Run
from tests.drive import ONCE, TOY, bars_file, flip_a_bit, spotswarm


def test_a_run_gives_every_promised_field_and_a_bundle_that_predicts(bars, store):
    record = spotswarm(bars, *ONCE, f"store={store.root}", "output=json").record
    bundle = Path(record["bundle"])
    weights = (bundle / "weights.safetensors").read_bytes()
    assert record["weights_sha256"] == hashlib.sha256(weights).hexdigest()
    assert (record["cost_usd"], record["parallel"], record["resumed"]) == (0, 1, False)
    assert (record["verdict"], record["synthetic"]) == ("no_edge", True)
    assert [trial["status"] for trial in record["trials"]] == ["done"]
    assert {"start", "end", "net_pnl_usd", "sharpe", "pinball"} <= record["test"].keys()
    assert record["test"]["baselines"].keys() == {"unconditional", "ewma", "linear", "trees"}
    assert record["verdict_text"] in Path(record["report"]).read_text().replace("&#39;", "'")
    assert json.loads((bundle / "provenance.json").read_text())["run_id"] == record["run_id"]
    predictions = runner.load(bundle).predict(generate_bars(3000).to_table())
    assert predictions.column_names == ["timestamp", "position", "q10", "q50", "q90"]


def test_a_run_from_a_bucket_leaves_a_local_run_of_the_same_id_alone(bars, bucket):
    job = (*TOY, bars, *ONCE, "output=json")
    local, fetched = spotswarm(*job).record, spotswarm(*job, f"store={bucket}").record
    assert local["run_id"] == fetched["run_id"] and local["bundle"] != fetched["bundle"]


def test_the_summary_is_short_and_says_that_the_sample_is_synthetic(folder):
    answer = spotswarm(*TOY, *ONCE)
    lines = answer.out.splitlines()
    assert answer.code == 0 and len(lines) < 15 and max(map(len, lines)) <= 80
    assert "Synthetic" in answer.out and "synthetic" in answer.err
    assert (folder / lines[-1].removeprefix("Bundle").strip() / "manifest.json").exists()


def test_a_finished_run_is_not_trained_again_even_to_mend_its_bundle(bars, folder):
    job = (*TOY, bars, *ONCE, "model.params.log=steps", "output=json")
    first = spotswarm(*job).record
    steps = (folder / "steps").read_text()
    assert spotswarm(*job).record == first | {"resumed": True}
    flip_a_bit(Path(first["bundle"], "weights.safetensors"))
    refused = spotswarm(*TOY, "task=predict", f"bundle={first['bundle']}")
    assert refused.code == 2 and "damaged" in refused.err
    assert spotswarm(*job).record["weights_sha256"] == first["weights_sha256"]
    assert (folder / "steps").read_text() == steps


def test_lost_weights_are_trained_again(bars, folder):
    job = (*TOY, bars, *ONCE, "output=json")
    first = spotswarm(*job).record
    for file in folder.glob("runs/**/weights.safetensors"):
        flip_a_bit(file)
    again = spotswarm(*job)
    assert again.record["weights_sha256"] == first["weights_sha256"]
    assert "Training it again" in again.err


def test_the_id_follows_what_decides_the_result_and_nothing_else():
    sample = generate_bars(3000)

    def run_id(*overrides, bars=sample):
        (job,) = Composer().jobs(overrides)
        return Run.of(job, bars).id

    where = ("gpu=t4", "provider=aws", "store=s3://b", "budget.run_usd=1", "approve=true")
    how = ("search.trials=99", "search.parallel=3", "train.checkpoint_seconds=1", "output=json")
    assert run_id(*where, *how) == run_id()
    changes = ["seed=1", "model=tft", "search=random", "train.epochs=4", "dataset.horizon=6"]
    changes += ["model.params.batch=8", "search.points=[{width:16}]", "search.prune=false"]
    ids = [run_id(), *map(run_id, changes), run_id(bars=generate_bars(3001))]
    ids.append(run_id(bars=replace(sample, terms=replace(sample.terms, fee_usd=9.0))))
    assert len(set(ids)) == len(ids)


@pytest.mark.parametrize(
    ("fault", "word"),
    [
        ("missing", "no file"),
        ("empty", "empty"),
        ("truncated", "truncated"),
        ("short", "too short"),
    ],
)
def test_bad_bars_are_refused_with_the_cause(folder, fault, word):
    whole = generate_bars(500 if fault == "short" else 3000).to_parquet()
    content = {"empty": b"", "truncated": whole[: len(whole) // 2], "short": whole}
    if fault in content:
        (folder / "b.parquet").write_bytes(content[fault])
    answer = spotswarm("dataset.path=b.parquet")
    assert answer.code == 2 and word in answer.err
    assert not (folder / "runs").exists()


def test_names_work_as_typed(folder):
    named = bars_file(folder / "mes données (1) [a&b]=2024_09, copy.parquet")
    record = spotswarm(*TOY, named, *ONCE, "store=été [1]/2024_09", "output=json").record
    assert Path(record["bundle"]).parents[1] == folder / "été [1]/2024_09"


def test_a_sweep_checks_every_job_first(bars, folder):
    answer = spotswarm(*TOY, *ONCE, "-m", f"{bars},nowhere.parquet")
    assert answer.code == 2 and "nowhere.parquet" in answer.err
    assert not (folder / "runs").exists()


@pytest.mark.known_failure("hydra-ecosystem/hydra 2284")
def test_a_sweep_reports_a_failure_at_once_carries_on_and_ends_with_one_table(bars, folder):
    sweep = (*TOY, bars, *ONCE, "-m", "model.params.trouble=bug,none,diverges,dull")
    answer = spotswarm(*sweep)
    assert answer.code == 1 and "Traceback" not in answer.err
    assert answer.err.index("a bug in <the> model") < answer.err.index("trial 0 done")
    assert "turned NaN" in answer.err
    assert (answer.out.count("no_edge"), answer.out.count("unfinished")) == (2, 2)
    assert len(list(folder.glob("runs/sweeps/*.html"))) == 1

    records = spotswarm(*sweep, "output=json").records
    assert sorted("error" in record for record in records) == [False, False, True, True]
    assert [(r["resumed"], r["looks"]) for r in records if "error" not in r] == [(True, 4)] * 2


def test_each_run_judged_on_a_period_raises_the_bar_for_the_next(bars, folder):
    job = (*TOY, *ONCE, "output=json")
    assert [spotswarm(*job, bars, f"seed={seed}").record["looks"] for seed in (0, 1)] == [1, 2]
    assert spotswarm(*job, bars, "judge.looks=40").record["looks"] == 40
    assert spotswarm(*job, bars).record["looks"] == 40
    assert spotswarm(*job, bars_file("later.parquet", 6000)).record["looks"] == 1


def test_folds_walk_forward_and_seeds_share_them(bars):
    answer = spotswarm(*TOY, bars, *ONCE, "judge.folds=2", "judge.seeds=2", "output=json")
    runs = answer.record["evidence"]
    assert [run["seed"] for run in runs] == [0, 1, 0, 1]
    assert runs[0]["test"]["start"] == runs[1]["test"]["start"] > runs[2]["test"]["end"]
    assert answer.record["run_id"] == runs[0]["run_id"]
    alone = spotswarm(*TOY, bars, *ONCE, "output=json").record
    assert (
        alone["verdict_text"] == answer.record["verdict_text"]
        and "Folds: 2" in alone["verdict_text"]
    )
    refused = spotswarm(*TOY, bars, *ONCE, "judge.folds=9")
    assert refused.code == 2 and "at most 3" in refused.err


def test_predict_writes_what_the_library_gives(bars):
    record = spotswarm(bars, *ONCE, "output=json").record
    expected = runner.load(record["bundle"]).predict(generate_bars(3000).to_table())
    for name, read in (("p.parquet", pq.read_table), ("p.csv", pyarrow.csv.read_csv)):
        job = ("task=predict", f"run={record['run_id']}", bars, f"predictions={name}")
        assert spotswarm(*job, "output=json").record["rows"] == expected.num_rows
        table = read(name)
        assert table.drop_columns(["synthetic", "learnt"]).cast(expected.schema).equals(expected)
        # No column is text, so nothing in a CSV file can be a formula.
        assert not any(pa.types.is_string(kind) for kind in table.schema.types)
    assert spotswarm(*job).code == 0  # it may replace its own output
    refused = spotswarm(*job[:2], "predictions=bars.parquet")
    assert refused.code == 2 and "overwrite" in refused.err
    earlier = spotswarm(*job[:2], "dataset.end=2025-01-06", "output=json").record
    assert earlier["last"]["timestamp"].startswith("2025-01-06")


@pytest.mark.known_failure("state-spaces/mamba 89")
def test_a_moved_bundle_predicts_without_ray_skypilot_or_hydra(bars, folder):
    shutil.move(spotswarm(bars, *ONCE, "output=json").record["bundle"], "moved")
    script = (
        "import sys, runner; assert 'torch' not in sys.modules;"
        "rows = runner.load('moved').predict(runner.read_bars('bars.parquet')).num_rows;"
        "print(rows > 2000, [m for m in ('ray', 'sky', 'hydra') if m in sys.modules])"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "True []\n", done.stderr

import gc
import tracemalloc
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pytest

from runner.config.composer import Composer
from runner.ingest.load import load_bars
from runner.runs import Run, run_id
from runner.workflow import pipeline
from runner.workflow.run import load_studies
from tests.drive import ONCE, TOY, bars_file, spotswarm


@pytest.fixture
def files(folder):
    for seed, name in enumerate("abc"):
        bars_file(f"{name}.parquet", seed=seed)
    return "dataset.path=a.parquet,b.parquet,c.parquet"


@pytest.mark.parametrize("task", ["run", "inspect", "plan"])
def test_each_record_and_row_carries_its_own_overrides(task, files):
    words = ("-m", *TOY, *ONCE, files, f"task={task}", "plan.hours=1", "plan.prices=reference")
    own = [[f"dataset.path={name}.parquet"] for name in "abc"]
    assert [record["overrides"] for record in spotswarm(*words, "output=json").records] == own
    assert all(override in spotswarm(*words).out for (override,) in own)
    if task == "run":
        page = next(Path("runs/sweeps").iterdir()).read_text()
        assert all(override in page for (override,) in own)


def test_a_failure_keeps_its_place_and_its_overrides(bars):
    words = ("-m", *TOY, *ONCE, bars, "model.params.trouble=bug,none")
    answer = spotswarm(*words, "output=json")
    failed, finished = answer.records
    assert failed["overrides"] == ["model.params.trouble=bug"] and failed["exit_code"] == 1
    assert finished["overrides"] == ["model.params.trouble=none"] and finished["verdict"]
    assert "Error in toy on file (model.params.trouble=bug)" in answer.err
    rows = [line for line in spotswarm(*words).out.splitlines() if "trouble" in line]
    assert "unfinished" in rows[0] and "no_edge" in rows[1]


def test_of_two_commands_at_once_the_later_counts_both_looks(bars):
    command, looks = (*TOY, *ONCE, bars, "output=json"), []

    def beside_another(*args, **options):
        with patch.object(pipeline, "execute_all", execute_all):
            looks.append(spotswarm(*command, "seed=1").record["looks"])
        execute_all(*args, **options)

    execute_all = pipeline.execute_all
    with patch.object(pipeline, "execute_all", beside_another):
        looks.append(spotswarm(*command).record["looks"])
    assert looks == [1, 2]


@pytest.mark.parametrize(
    "override",
    [
        "model.params.weight_decay={}",
        "search.points=[{{weight_decay:{}}}]",
        "model.space.weight_decay={{choices:[{},0.1]}}",
        "dataset.slippage_ticks={}",
        "dataset.fee_usd={}",
    ],
)
def test_a_whole_number_is_one_run_however_it_is_written(override, bars):
    jobs = [Composer().jobs([bars, override.format(zero)])[0] for zero in ("0", "0.0")]
    assert len({Run.of(job, load_bars(job.dataset)).id for job in jobs}) == 1


@pytest.mark.parametrize(
    "words",
    [
        ("seed=range(0,1000000000)",),
        ("seed=shuffle(range(0,1000000000))",),
        ("dataset.fee_usd=range(0,1,0.0000000001)",),
        ("seed=range(0,900)", "train.epochs=range(1,900)", "train.patience=range(1,900)"),
        ("seed=range(0,400)", "experiment=weekly"),
        ("search.trials=1000000000",),
    ],
)
def test_an_endless_sweep_or_search_is_refused(words):
    answer = spotswarm("-m", *words)
    assert answer.code == 2 and ("the limit is 1,000" in answer.err or "1 to 10,000" in answer.err)


def test_a_sweep_holds_no_dataset_until_it_is_used(files):
    jobs = Composer().jobs([files, "judge.folds=2"], multirun=True)
    load_studies(jobs)  # for the imports and caches
    tracemalloc.start()
    before = pa.total_allocated_bytes()
    studies, _ = load_studies(jobs)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0] + pa.total_allocated_bytes() - before
    tracemalloc.stop()
    assert held < studies[0].runs[0].bars.table.nbytes
    for study in studies:
        assert study.runs[0].bars.digest() == load_bars(study.job.dataset).digest()
        assert [run_id(run.job, run.bars.digest()) for run in study.runs] == [
            r.id for r in study.runs
        ]

"""The way of `dataset.pool` from the command to the bars that are trained on."""

import gc
import shutil
from dataclasses import replace

import pyarrow as pa
import pytest

import runner
from runner.cloud.machine import INBOX
from runner.cloud.workdir import scopes_of
from runner.config.composer import Composer
from runner.ingest.pool import in_training
from runner.kinds import KINDS
from runner.market.bars import PRICES, Bars
from runner.market.dataset import dataset_for
from runner.market.sample import generate_bars
from runner.renting.staging import stage, unstage
from runner.runs import Run, run_id
from runner.store.checkpoints import pack
from runner.workflow import pending
from runner.workflow.choose import model_to_change
from runner.workflow.model_bars import bars_for
from runner.workflow.run import load_studies
from runner.workflow.stored import settings_in
from tests import learning
from tests.drive import ONCE, bars_file, spotswarm
from tests.learning import small

POOL = "dataset.pool=pool"


@pytest.fixture(autouse=True)
def pool(folder):
    (folder / "pool").mkdir()
    for seed, name in enumerate("ab", 1):
        bars_file(folder / f"pool/{name}.parquet", 4000, seed)
    return folder / "pool"


def studies(*words):
    found, refused = load_studies(Composer().jobs(words, multirun=True))
    assert not refused
    return found


def run_of(*words):
    return studies(*words)[0].runs[0]


def cut(path, seed, start, stop):
    bars = generate_bars(4000, seed)
    path.write_bytes(replace(bars, table=bars.table[start:stop]).to_parquet())


def test_the_id_follows_the_pooled_bars_of_the_training_part(bars, pool):
    plain, first = run_of(bars), run_of(bars, POOL)
    assert first.id != plain.id
    cut(pool / "a.parquet", 1, 0, 3500)  # later than all of the market
    assert run_of(bars, POOL).bars.digest() == first.bars.digest()
    cut(pool / "a.parquet", 1, 0, 2500)  # later than training, but of use to a refit
    later = run_of(bars, POOL)
    assert later.id == first.id and later.bars.digest() != first.bars.digest()
    cut(pool / "a.parquet", 1, 0, 2000)
    assert run_of(bars, POOL).id not in (first.id, plain.id)


def test_the_feature_set_counts_in_the_id_of_all_but_programs(bars):
    full, basic = (run_of(bars, f"dataset.feature_set={name}") for name in ("full", "basic"))
    assert full.id != basic.id
    assert settings_in(b'{"dataset": {}}')["dataset"]["feature_set"] == "basic"
    program = replace(full.job.model, command=("true",))
    ids = {run_id(replace(run.job, model=program), "bars") for run in (full, basic)}
    assert len(ids) == 1


def test_a_pool_of_no_use_is_said_and_changes_nothing(bars, pool):
    for seed, name in enumerate("ab", 1):
        cut(pool / f"{name}.parquet", seed, 2100, None)
    plain, run = run_of(bars), run_of(bars, POOL)
    assert (run.id, run.job, run.bars) == (plain.id, plain.job, plain.bars)
    assert "Nothing in dataset.pool is of use" in spotswarm("task=inspect", bars, POOL).out


def test_each_fold_has_the_pool_up_to_its_own_training_end(folder):
    (study,) = studies(bars_file(folder / "long.parquet", 4000), POOL, "judge.folds=2")
    used = [[len(each) for each in in_training(r.bars, r.job.dataset)] for r in study.runs]
    assert used == [[2795, 2795], [2375, 2375]]


def test_inspect_and_the_plan_show_each_market(bars):
    line = "a.parquet: 2,095 synthetic bars, 2025-01-05 to 2025-01-07"
    for task in (
        ("task=inspect",),
        ("task=plan", "gpu=t4", "plan.hours=1", "plan.prices=reference"),
    ):
        assert line in spotswarm(*task, bars, POOL).out
        markets = spotswarm(*task, bars, POOL, "output=json").record["pool"]
        assert [(each["name"], each["bars"]) for each in markets] == [
            ("a.parquet", 2095),
            ("b.parquet", 2095),
        ]


def test_a_shared_pool_is_staged_once_and_gives_the_same_ids_there(bars, folder):
    bars_file(folder / "more.parquet", 3200, seed=9)
    runs = [each.runs[0] for each in studies(f"{bars},more.parquet", "seed=1,2", POOL)]
    stage(folder / "work", runs)
    sent = [file.name for file in (folder / "work" / INBOX / "bars").iterdir()]
    assert len(sent) == 4 and {*sent} <= {*scopes_of(folder / "work")}
    shutil.rmtree(folder / "pool")
    there = unstage(folder / "work", str(folder / "work" / INBOX))
    assert [Run.of(run.job, run.bars).id for run in there] == [run.id for run in runs]
    assert [run.bars for run in there] == [run.bars for run in runs]


def test_a_detached_job_keeps_its_pool_for_the_refit(bars):
    (study,) = studies(bars, POOL, "refit=true")
    pending.save("launch", [study])
    assert pending.studies_of("launch")[0].runs[0].bars == study.runs[0].bars


def test_a_sweep_holds_no_pool_until_it_is_used(bars):
    gc.collect()
    before = pa.total_allocated_bytes()
    found = studies(bars, POOL, "dataset.horizon=3,4")
    gc.collect()
    assert pa.total_allocated_bytes() - before < found[0].runs[0].bars.pool[0].table.nbytes


def test_jobs_pool_each_others_files_as_those_read_them(folder):
    (folder / "experiment").mkdir()
    (folder / "data").mkdir()
    bars_file(folder / "data/ES.parquet", seed=5)
    jobs = "[dataset=es], [dataset=file, dataset.path=pool/a.parquet, dataset.rolls=2025-01-07]"
    (folder / "experiment/two.yaml").write_text(f"jobs: [{jobs}]")
    words = ["experiment=two", "dataset.pool=jobs"]
    found, _ = load_studies(Composer(str(folder)).jobs(words))
    es, other = (study.runs[0].bars for study in found)
    assert [each.name for each in es.pool + other.pool] == ["a.parquet", "ES"]
    assert es.pool[0].rolls == other.rolls != () and other.pool[0].table == es.table
    assert run_of("dataset=es", "dataset.pool=jobs").id == run_of("dataset=es").id


def test_only_training_and_a_refit_need_the_pool(bars, pool, monkeypatch):
    refitted, refit = [], KINDS["network"].refit

    def watched(*arguments):
        refitted.extend(len(each.pool) for each in arguments if isinstance(each, Bars))
        refit(*arguments)

    monkeypatch.setattr(KINDS["network"], "refit", watched)
    answer = spotswarm(bars, POOL, *ONCE, "refit=true", "output=json")
    record, run = answer.record, f"run={answer.record['run_id']}"
    assert [each["bars"] for each in record["pool"]] == [2095, 2095]
    assert answer.err.count("Pooling ") == 2
    assert spotswarm("task=refit", run, "output=json").record["bundle"] == record["refit"]["bundle"]
    (pool / "b.parquet").unlink()
    smaller = spotswarm("task=refit", run, "output=json")
    assert smaller.record["bundle"] != record["refit"]["bundle"]
    assert smaller.err.count("Pooling ") == 1
    assert refitted == [2, 1]

    shutil.rmtree(pool)
    for task in ("predict", "backtest"):
        assert spotswarm(f"task={task}", run).code == 0
    assert "In dataset.pool: There is no file or folder pool" in spotswarm("task=refit", run).err
    (job,) = Composer().jobs(["task=promote", run])
    assert not bars_for(job, model_to_change(job, by_name=False), "contest").pool


def test_later_bars_on_a_finer_grid_change_no_weight_by_way_of_the_inferred_tick(folder):
    def weights(shift):
        for seed, name in enumerate(("own", "other")):
            frame = generate_bars(4000, seed).table.to_pandas()
            frame.loc[2800::2, list(PRICES)] += shift
            frame.to_csv(f"{name}.csv", index=False)
        run = run_of("dataset.path=own.csv", "dataset.pool=other.csv")
        ticks = [each.terms.tick_size for each in (run.bars, *run.bars.pool)]
        dataset, model = dataset_for(run.bars, run.job.dataset), small("tft", pool_share=0.9)
        return ticks, pack(learning.run(model, dataset=dataset, keep_last=True).weights)

    (usual, expected), (finer, found) = weights(0), weights(0.125)
    assert (usual, finer) == ([0.25] * 2, [0.125] * 2) and found == expected


def test_pooled_years_of_the_same_market_count_as_learnt(folder):
    long = generate_bars(12_000)
    (folder / "long.parquet").write_bytes(long.to_parquet())
    job = ("model=trees", "dataset.path=long.parquet", "dataset.last_days=4", *ONCE, "output=json")
    alone, pooled = (
        runner.load(spotswarm(*job, *more).record["bundle"]).learnt_rows(long)
        for more in ((), ("dataset.pool=long.parquet",))
    )
    assert alone.start > 5000 and pooled == range(alone.stop)


def test_a_job_whose_file_is_missing_fails_alone_although_the_others_pool_it():
    paths = "dataset.path=pool/a.parquet,pool/b.parquet,pool/gone.parquet"
    found, refused = load_studies(Composer().jobs([paths, "dataset.pool=jobs"], multirun=True))
    assert len(refused) == 1 and [len(each.runs[0].bars.pool) for each in found] == [1, 1]


def test_a_promotion_takes_the_run_with_the_typed_pool(bars):
    job = ("model=trees", bars)
    pooled, _ = (spotswarm(*job, *ONCE, *more, "output=json").record for more in ([POOL], []))
    answer = spotswarm("task=promote", *job, POOL, "force=true", "output=json")
    assert answer.record["run_id"] == pooled["run_id"]


def test_two_products_whose_files_differ_in_a_number_are_refused(bars, folder):
    (folder / "n").mkdir()
    frame = generate_bars(4000, 1).table.to_pandas()
    frame[:2000].to_csv("n/export_1.csv", index=False)
    frame[list(PRICES)] /= 50
    frame[2000:].to_csv("n/export_2.csv", index=False)
    answer = spotswarm("task=inspect", bars, "dataset.pool=n")
    assert answer.code == 2 and "an entry of its own" in " ".join(answer.err.split())


def test_a_job_that_has_no_other_to_pool_says_so(bars, caplog):
    (job,) = Composer().jobs([bars, "dataset.pool=jobs"])
    assert not job.dataset.pool and "has no pool" in caplog.text

import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.config.composer import Composer
from runner.job import Job
from runner.space import Dimension
from tests.drive import MODELS, spotswarm


def job_of(*arguments, config_dir=None):
    (job,) = Composer(config_dir).jobs(arguments)
    return job


def test_every_option_of_every_group_makes_a_job_that_survives_json():
    composer = Composer()
    for group, options in composer.files.groups.items():
        assert options
        for option in options:
            gpu = ["gpu=cheapest"] if group == "provider" and option != "local" else []
            host = ["provider.host=box"] * (option == "ssh")
            for job in composer.jobs([f"{group}={option}", *gpu, *host]):
                assert Job.from_dict(job.to_dict()) == job
                assert group == "experiment" or getattr(job, group).name == option


def test_the_sample_takes_less_effort_than_real_bars():
    real, sample = job_of("dataset=es"), job_of()
    assert (real.search.trials, real.train.epochs) == (30, 50)
    assert (sample.search.trials, sample.train.epochs) == (6, 3)
    assert (real.budget.month_usd, real.budget.run_usd, real.budget.hours) == (50, 10, 24)


def test_a_path_without_a_dataset_never_means_generated_bars():
    assert job_of("dataset.path=x.parquet").dataset.name == "file"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("serach.trials=3", ["serach.trials", "Did you mean search.trials?"]),
        ("search.trails=3", ["Did you mean search.trials?", "parallel"]),
        ("modle=tft", ["Did you mean model?"]),
        ("model=mamba", ["Did you mean mamba2?", *MODELS]),
        ("model.width=64", ["model.params.width"]),
        ("epochs=3", ["Did you mean train.epochs?"]),
        ("trails=3", ["Did you mean search.trials?"]),
        ("budget.run-usd=3", ["Did you mean budget.run_usd?"]),
        ("GPU=t4", ["Did you mean gpu?"]),
        ("model=tft heads=2", ["Did you mean model.params.heads?"]),
        ("train={epoch:3}", ["no config key train.epoch.", "train.epochs?"]),
        ("--model tft", ["Write model=tft"]),
        ("--trials=3", ["Write search.trials=3"]),
        ("--approve model=tft", ["Write approve=true"]),
        ("--fast", ["no option --fast", "--help"]),
        ("staus", ["Did you mean task=status?"]),
        ("seed=1 status", ["Did you mean task=status?"]),
        ("tft", ["Did you mean model=tft?"]),
        ("model = tft", ["no spaces"]),
        ("gpu=4000", ["Did you mean a4000?"]),
        ("dataset=ESZ4", ["dataset=es dataset.symbol=ESZ4"]),
        ("dataset=MES", ["There is no dataset=MES"]),
        ("dataset.timezone=america/new_york", ["such as America/New_York"]),
        ("dataset.exchange_zone=Berlin", ["such as Europe/Berlin"]),
        ("hydra.run.dir=out", ["no effect", "store"]),
        ("hydra/launcher=joblib", ["no effect"]),
        ("model.limits=null", ["model.limits"]),
        ("model.space.widht={low:1,high:2}", ["no setting widht"]),
        ("train.epochs=0", ["train.epochs=0", "1 or more"]),
        ("train.epochs=2.5", ["train.epochs=2.5", "whole number"]),
        ("train.epochs=true", ["train.epochs", "whole number"]),
        ("approve=yes", ["approve=yes", "true or false"]),
        ("output=xml", ["'text', 'json' or 'events'"]),
        ("seed=-1", ["seed=-1"]),
        ("budget.run_usd=nan", ["budget.run_usd"]),
        ("model.params.width=17", ["model.params.width=17", "multiple of"]),
        ("model.space.learning_rate.low=0", ["model.space.learning_rate", "above 0"]),
        ("provider=lambda gpu=rtx4090", ["does not offer", "h100"]),
        ("search.points=[{widht:16}]", ["Did you mean width?"]),
        ("search.points=[{width:17}]", ["multiple of"]),
        ("dataset.dir=bars", ["generated", "dataset=es"]),
        ("+extra=1", ["no config key extra"]),
        ("model=tft,dqn", ["--multirun"]),
        ("-m seed=interval(0,1)", ["no list of values"]),
        ("seed=[1", ["Could not read seed=[1"]),
        ("bars.parquet", ["key=value"]),
        ("dataset=bars.csv", ["dataset.path="]),
        ("store=ftp://x", ["s3://"]),
        ("seed=${nowhere}", ["nowhere"]),
        ("~model", ["model"]),
        ("model=null", ["model"]),
        ("--config-dir nowhere", ["not a folder"]),
        ("-m task=run,inspect", ["one task"]),
        ("-m train.epochs=1,0", ["train.epochs=0"]),
    ],
)
def test_a_wrong_config_is_refused_before_anything_starts(folder, arguments, words):
    answer = spotswarm(*arguments.split())
    assert (answer.code, answer.out) == (2, "")
    assert [word for word in words if word not in answer.err] == []
    assert list(folder.iterdir()) == []


def test_help_and_errors_import_nothing_heavy():
    script = (
        "import sys, runner.cli as c; c.main(['--help']); c.main(['provider=vast', 'gpu=t4']);"
        "print([m for m in ('torch', 'ray', 'sky', 'pyarrow') if m in sys.modules])"
    )
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "  promote " in out and "rtx4090" in out
    assert out.endswith("[]\n")


@pytest.mark.parametrize(
    "text", ["2024_09", "12345e67", "~/é (1) & b!=c,d [x].csv", "true", "a'b\"c", "C:\\x\\", "${x}"]
)
def test_text_arrives_as_typed(text):
    job = job_of("dataset=es", f"dataset.path={text}", f"store={text}")
    assert job.dataset.path == job.store == text


@settings(max_examples=25)
@given(st.text("a1 \\${}'\",=:[]()é#?", min_size=1))
def test_any_path_arrives_as_typed(text):
    assert job_of(f"bundle=x{text}").bundle == f"x{text}"


@pytest.mark.parametrize(
    ("group", "name", "spellings"),
    [
        ("gpu", "rtx4090", ["RTX-4090", "RTX 4090", "4090", "NVIDIA GeForce RTX 4090"]),
        ("gpu", "a4000", ["RTX A4000"]),
        ("gpu", "a100_80gb", ["A100-80GB"]),
        ("dataset", "es", ["ES.FUT", "/ES", "ES=F", "CME_MINI:ES1!", "ES.c.0"]),
        ("dataset", "6e", ["6E", "'6e'"]),
        ("model", "mamba2", ["Mamba-2"]),
        ("provider", "runpod", ["RunPod"]),
        ("provider", "vast", ["Vast.ai"]),
    ],
)
def test_options_are_found_as_people_spell_them(group, name, spellings):
    jobs = Composer().jobs([f"{group}={','.join([name, *spellings])}"], multirun=True)
    assert [getattr(job, group).name for job in jobs] == [name]


def test_other_spellings_mean_the_same_job():
    assert job_of(
        "status",
        "gpu.name=t4",
        "output=JSON",
        "provider.market=on-demand",
        "dataset.rolls=2024-06-18",
    ) == job_of(
        *("task=status", "gpu=t4", "output=json", "provider.market=on_demand"),
        "dataset.rolls=[2024-06-18]",
    )


@pytest.mark.parametrize(
    "name",
    [
        *("EMA(20)", "BB(20,2)", "EMA(RSI(14), n=3)", "close[1]", "%K", "RSI 14", "Williams' R"),
        *("a/b", "a:b", "x>0", "Δ größe", "007", "1e3", "true", "null", "a${b}", "a\\", "{x}"),
    ],
)
def test_a_column_may_have_any_name(name):
    for typed in (f"{name},b", f"[{name}, 'b']"):
        job = job_of("dataset=es", f"dataset.features={typed}", f"dataset.target=_{name}")
        assert job.dataset.own_columns == (name, "b", f"_{name}")


def test_lists_of_columns_can_be_swept():
    typed = ["dataset=es", "dataset.features=[],[BB(20,2)],[x[1],'a,b']"]
    found = [job.dataset.features for job in Composer().jobs(typed, multirun=True)]
    assert found == [(), ("BB(20,2)",), ("x[1]", "a,b")]


def test_an_experiment_may_give_rolls_as_one_word(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/real.yaml").write_text("dataset: {rolls: none}")
    answer = spotswarm("--config-dir", tmp_path, "experiment=real", "task=inspect")
    assert answer.code == 0, answer.err


def test_help_fits_80_columns_and_names_every_task():
    lines = spotswarm("help").out.splitlines()
    assert max(map(len, lines)) < 80
    assert set(Composer().files.groups["task"]) <= {line.split()[0] for line in lines if line}


def test_a_sweep_leaves_whole_the_values_that_are_lists():
    typed = ["dataset.columns=date,open", "serve.cron=0 2 * * MON,THU", "provider.allowed=aws,gcp"]
    (job,) = Composer().jobs(typed, multirun=True)
    assert (job.dataset.columns, job.serve.cron) == ("date,open", "0 2 * * MON,THU")
    assert job.provider.allowed == ("aws", "gcp")


@pytest.mark.parametrize(
    ("typed", "name", "searched"),
    [
        ("width.high=64", "width", Dimension(16, 64, integer=True, step=16)),
        ("width.choices=[16,64]", "width", Dimension(choices=(16, 64))),
        ("state={low:8,high:32,integer:true}", "state", Dimension(8, 32, integer=True)),
        ("input_dropout.step=0.1", "input_dropout", Dimension(0, 0.3, step=0.1)),
        ("width=null", "width", None),
    ],
)
def test_the_search_space_is_changed_without_a_plus(typed, name, searched):
    assert job_of(f"model.space.{typed}").model.space.get(name) == searched


def test_a_glob_takes_the_large_model_only_by_its_name():
    for pattern, expected in (("mamba*", ["mamba2"]), ("[mamba2_large]", ["mamba2_large"])):
        jobs = Composer().jobs([f"model=glob({pattern})"], multirun=True)
        assert [job.model.name for job in jobs] == expected


def test_a_sweep_is_every_combination():
    jobs = Composer().jobs(
        ["model=glob(*,exclude=[tft,mamba2,trees])", "seed=range(2)"], multirun=True
    )
    assert [(j.model.name, j.seed) for j in jobs] == [
        ("dqn", 0),
        ("dqn", 1),
        ("ppo", 0),
        ("ppo", 1),
    ]


def test_a_sweep_splits_paths_at_commas_unless_the_file_exists(folder):
    (folder / "a,b.csv").touch()
    for typed, paths in (("a,b.csv", ["a,b.csv"]), ("c.csv,d.csv", ["c.csv", "d.csv"])):
        jobs = Composer().jobs([f"dataset.path={typed}"], multirun=True)
        assert [job.dataset.path for job in jobs] == paths


def test_the_weekly_experiment_pairs_models_with_datasets():
    jobs = Composer().jobs(["experiment=weekly", "dataset.dir=bars", "train.epochs=7"])
    pairs = [(job.model.name, job.dataset.name) for job in jobs]
    assert pairs == [("mamba2", "es"), ("dqn", "nq"), ("ppo", "zn"), ("tft", "6e")]
    assert {(j.dataset.dir, j.train.epochs, j.search.trials) for j in jobs} == {("bars", 7, 30)}


@pytest.mark.parametrize("head", ["", "# @package _global_\n", "---\n# été\n# @package _global_\n"])
def test_an_experiment_sets_top_level_keys_whatever_its_header(tmp_path, head):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/x.yaml").write_text(f"{head}seed: 4\nstore: a\n", encoding="utf-8")
    job = job_of("experiment=x", "store=b", config_dir=str(tmp_path))
    assert (job.seed, job.store) == (4, "b")


def test_a_typed_setting_is_not_searched():
    assert "width" in job_of().model.space
    model = job_of("model.params.width=64.0").model
    assert "width" not in model.space
    assert repr(model.params["width"]) == "64"
    assert "width" not in job_of("model.params={width:16}").model.space


def test_an_experiments_own_model_decides_which_settings_exist(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/x.yaml").write_text("jobs:\n  - [model=tft]\n")
    job = job_of("experiment=x", "model.params.heads=2", config_dir=str(tmp_path))
    assert job.model.params["heads"] == 2


def test_a_setting_that_an_experiment_gives_is_not_searched(tmp_path):
    (tmp_path / "experiment").mkdir()
    text = "defaults: [{override /model: tft}]\nmodel: {params: {hidden: 64}}\njobs:\n"
    (tmp_path / "experiment/x.yaml").write_text(text)
    model = job_of("experiment=x", config_dir=str(tmp_path)).model
    assert (model.name, model.params["hidden"]) == ("tft", 64)
    assert "hidden" not in model.space and "lookback" in model.space


def test_the_users_file_beats_the_packaged_one(tmp_path):
    (tmp_path / "search").mkdir()
    (tmp_path / "search/pso.yaml").write_bytes(b"\xef\xbb\xbfname: pso\r\nparallel: 5\r\n")
    assert job_of(config_dir=str(tmp_path)).search.parallel == 5


@pytest.mark.parametrize(
    ("file", "content", "word"),
    [
        ("search/pso.yaml", b"name: pso\nparalel: 5\n", "search.paralel"),
        ("search/pso.yaml", b"name: pso\nname: tpe\n", "duplicate"),
        ("search/pso.yaml", b"name: [pso\n", "pso.yaml"),
        ("search/pso.yaml", b"name: pso  # \xe9\n", "UTF-8"),
        ("search/pso.yaml", "name:\u00a0pso\nparallel: 5\n".encode(), "no-break spaces"),
        ("search/pso.yaml", b"- pso\n", "search"),
        ("search/mine.yml", b"name: pso\n", "Rename it to mine.yaml"),
        ("search/mine.YAML", b"name: pso\n", "Rename it to mine.yaml"),
        ("experiment/x.yaml", b"", "is empty"),
        ("experiment/x.yaml", b"seed: '4'\n", "without quotes"),
        ("experiment/x.yaml", b"seed:\n", "seed has no value"),
        ("config.yaml", b"seed: 1\n", "experiment/NAME.yaml"),
        ("gpu/l4.yaml", b"vram_gb: 24\n", "name: l4"),
        ("experiment/x.yaml", b"model: tft\n", "[[model=tft]]"),
        ("experiment/x.yaml", b"jobs: 3\n", "not a list of overrides"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, file, content, word):
    path = tmp_path / file
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    choice = [f"{path.parent.name}={path.stem}"] if "/" in file else []
    answer = spotswarm("--config-dir", tmp_path, "--cfg", "job", *choice)
    assert answer.code == 2 and word in answer.err


def test_cfg_shows_each_job_and_runs_none(folder):
    answer = spotswarm("-m", "model=tft,ppo", "--cfg", "job", "seed=3")
    shown = [Job.from_dict(values) for values in yaml.safe_load_all(answer.out)]
    assert shown == Composer().jobs(["model=tft,ppo", "seed=3"], multirun=True)
    assert list(folder.iterdir()) == []


def test_the_weekly_forecasters_pool_the_other_jobs_unless_that_is_turned_off():
    pooled, alone = (
        Composer().jobs(["experiment=weekly", *more]) for more in ([], ["dataset.pool=[]"])
    )
    assert [len(job.dataset.pool) for job in pooled] == [3, 0, 0, 3]
    assert [job.label for job in pooled] == [job.subject for job in alone]
    assert not any(job.dataset.pool or "pool_share" in job.model.params for job in alone)

import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.config.composer import Composer
from runner.job import Job
from tests.drive import MODELS, spotswarm


def job_of(*arguments, config_dir=None):
    (job,) = Composer(config_dir).jobs(arguments)
    return job


def test_every_option_of_every_group_makes_a_job_that_survives_json():
    composer = Composer()
    for group, options in composer.groups.items():
        assert options
        for option in options:
            gpu = ["gpu=cheapest"] if group == "provider" and option != "local" else []
            for job in composer.jobs([f"{group}={option}", *gpu]):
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
        ("serach.trials=3", ["serach.trials", "Did you mean search?"]),
        ("search.trails=3", ["Did you mean search.trials?", "search.parallel"]),
        ("modle=tft", ["Did you mean model?"]),
        ("model=mamba", ["Did you mean mamba2?", *MODELS]),
        ("model.width=64", ["model.params.width"]),
        ("train.epochs=0", ["train.epochs=0", "1 or more"]),
        ("train.epochs=2.5", ["train.epochs=2.5", "whole number"]),
        ("train.epochs=true", ["train.epochs", "whole number"]),
        ("approve=yes", ["approve=yes", "true or false"]),
        ("output=xml", ["'text' or 'json'"]),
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
    assert "task=promote" in out and "rtx4090" in out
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


def test_options_are_found_as_people_spell_them():
    job = job_of("gpu=RTX-4090", "dataset=6E.FUT", "model=Mamba-2")
    assert (job.gpu.name, job.dataset.name, job.model.name) == ("rtx4090", "6e", "mamba2")


def test_a_sweep_is_every_combination():
    jobs = Composer().jobs(["model=glob(*,exclude=[tft,mamba2])", "seed=range(2)"], multirun=True)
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


def test_the_users_file_beats_the_packaged_one(tmp_path):
    (tmp_path / "search").mkdir()
    (tmp_path / "search/pso.yaml").write_bytes(b"\xef\xbb\xbfname: pso\r\nparallel: 5\r\n")
    assert job_of(config_dir=str(tmp_path)).search.parallel == 5


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"name: pso\nparalel: 5\n", "search.paralel"),
        (b"name: pso\nname: tpe\n", "duplicate"),
        (b"name: [pso\n", "pso.yaml"),
        (b"name: pso  # \xe9\n", "UTF-8"),
        (b"- pso\n", "search"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, content, word):
    (tmp_path / "search").mkdir()
    (tmp_path / "search/pso.yaml").write_bytes(content)
    answer = spotswarm("--config-dir", tmp_path, "--cfg", "job")
    assert answer.code == 2 and word in answer.err


def test_cfg_shows_each_job_and_runs_none(folder):
    answer = spotswarm("-m", "model=tft,ppo", "--cfg", "job", "seed=3")
    shown = [Job.from_dict(values) for values in yaml.safe_load_all(answer.out)]
    assert shown == Composer().jobs(["model=tft,ppo", "seed=3"], multirun=True)
    assert list(folder.iterdir()) == []


def test_tab_completion_offers_options(monkeypatch):
    monkeypatch.setenv("COMP_LINE", "spotswarm gpu=rtx")
    assert spotswarm("-sc", "query=bash").out.split() == ["gpu=rtx3090", "gpu=rtx4090"]

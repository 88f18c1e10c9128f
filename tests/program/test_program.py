import os
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

import psutil
import pyarrow.parquet as pq
import pytest

from runner import node
from runner.config.composer import Composer
from runner.console.output import Output
from runner.errors import SpotswarmError
from runner.ingest.load import load_bars
from runner.kinds.program.workload import ProgramWorkload
from runner.renting.staging import stage, staged_jobs, unstage
from runner.runs import Run
from runner.search.sizing import Machine, pack
from tests.drive import ROOT, SPOTSWARM, bars_file, need, spotswarm, wait_for, without_ray

MOODY = ("--config-dir", "mine", "model=moody", "train.epochs=4", "output=json")


@pytest.fixture(autouse=True)
def mine(folder):
    shutil.copytree(Path(__file__).with_name("model"), folder / "mine/model")
    return folder / "mine/model"


@pytest.fixture
def drift(folder):
    shutil.copytree(ROOT / "examples/program", folder / "c")
    need("cc")
    return ("--config-dir", "c", "model=drift", "output=json")


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def alive(word):
    return [p for p in psutil.process_iter(["cmdline"]) if word in (p.info["cmdline"] or ())]


def job_of(*overrides):
    job = Composer("mine").jobs(["model=moody", *overrides])[0]
    return Run.of(job, load_bars(job.dataset)).job


def test_a_search_on_ray_prunes_and_each_trouble_ends_its_own_trial_alone(bars):
    moods = ["crash", "hang", "mute", "nan"]
    points = ",".join(f"{{mood:{mood}}}" for mood in ("calm", *moods))
    job = (*MOODY, bars, "search.trials=16", "search.parallel=2", "model.hang_seconds=15")
    answer = spotswarm(*job, f"search.points=[{points}]")
    result = answer.record
    for trial, mood, said in zip(
        result["trials"][1:],
        moods,
        ("died (Aborted", "hung", "no score", "no number"),
        strict=False,
    ):
        assert said in trial["error"] and f"feeling {mood}" in trial["error"]
        assert f"feeling {mood}" in answer.err
    statuses = [trial["status"] for trial in result["trials"]]
    assert statuses[1:5] == ["failed"] * 3 + ["diverged"] and {*statuses[5:]} == {"done", "pruned"}
    assert abs(result["trials"][result["best_trial"]]["params"]["x"] - 0.3) < 0.1
    assert result["parallel"] == 2


def test_its_folder_is_the_result_and_it_gets_no_verdict(bars, store):
    nasty = "a b; touch pwned $(touch pwned) {x}"
    job = (
        *MOODY,
        bars,
        "dataset.rolls=2025-01-06T12:00",
        "search=none",
        f"store={store.root}",
        f"model.params.note='{nasty}'",
    )
    result = spotswarm(*job).record
    files = Path(result["bundle"], "folder")
    assert (files / "note").read_text() == nasty and (files / "deep/epoch").read_text() == "4"
    assert (result["verdict"], result["test"]) == (None, None)
    assert (
        "No verdict" in result["verdict_text"]
        and "No verdict" in Path(result["report"]).read_text()
    )
    given = pq.read_table(files / "bars")
    assert given.num_rows == 3000 * 85 // 100 and sum(given["new_contract"].to_pylist()) == 1
    run = store / result["run_id"]
    (log,) = (name for name in run.list(recursive=True) if "/log-" in name)
    assert b"feeling calm" in run.read(log) and not (store / "judged").list()

    assert spotswarm(*job).record["resumed"]
    assert "No verdict" in spotswarm(*job, "output=text").out
    assert "unjudged" in spotswarm("task=models", f"store={store.root}").out
    for task, said in {"predict": "without a predict command", "export": "has no export"}.items():
        answer = spotswarm(f"task={task}", f"bundle={result['bundle']}")
        assert answer.code == 2 and said in answer.err
    spotswarm("task=clean", f"run={run.name}", f"store={store.root}", "approve=true")
    assert not run.sizes()


def test_a_sweep_shows_programs_beside_networks(bars):
    answer = spotswarm("-m", *MOODY, "model=moody,ppo", bars, "search=none", "output=text")
    assert answer.code == 0 and "unjudged" in answer.out


def test_its_children_end_with_it(bars):
    mark = uuid.uuid4().hex
    job = (*MOODY, bars, "search=none", "model.params.mood=parent", f"model.params.note=m{mark}")
    assert spotswarm(*job).code == 0
    wait_for(lambda: not alive(f"m{mark}"), 10)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_after_a_signal_nothing_is_left_and_it_resumes_from_its_own_checkpoint(
    number, bars, folder
):
    mark = f"m{uuid.uuid4().hex}"
    job = (*MOODY, bars, "search=none", "model.params.mood=slow", f"model.params.note={mark}")
    job += ("train.epochs=25", "train.checkpoint_seconds=0.3")
    with subprocess.Popen([*SPOTSWARM, *job], stderr=subprocess.DEVNULL) as command:
        wait_for(lambda: list(folder.glob("runs/*/trials/*/checkpoints/*2/manifest.json")))
        command.send_signal(number)
    assert command.returncode == (130 if number == signal.SIGTERM else -number)
    wait_for(lambda: not alive(mark), 30)

    result = spotswarm(*job).record
    first, second = map(int, Path(result["bundle"], "folder/starts").read_text().split())
    assert first == 0 < second <= result["trials"][0]["resumed_step"]
    assert result["trials"][0]["epochs"] == 25


def test_it_is_packed_by_its_measured_memory(bars, monkeypatch):
    def usage(mood):
        job = job_of(bars, f"model.params.mood={mood}")
        return job, ProgramWorkload.of(job, load_bars(job.dataset)).measured()

    (job, fat), (_, lean) = usage("fat"), usage("calm")
    assert 0.29 < fat.estimated_gb() < 0.35 and lean.estimated_gb() < 0.05
    packed = (pack(each.estimated_gb(), Machine(16, 5.8), job.search) for each in (fat, lean))
    assert [packing.parallel for packing in packed] == [5, 8]

    def on_the_card():
        programs = (p for p in alive("moody.py") if p.info["cmdline"][1] == "moody.py")
        return [SimpleNamespace(pid=p.pid, usedGpuMemory=2**31) for p in programs]

    for listed in (on_the_card, list):  # in a container, NVML lists none of our processes
        nvml = SimpleNamespace(
            NVMLError=OSError,
            nvmlInit=lambda: None,
            nvmlDeviceGetCount=lambda: 1,
            nvmlDeviceGetHandleByIndex=int,
            nvmlDeviceGetMemoryInfo=lambda _: SimpleNamespace(
                used=2**30 + 2**31 * len(on_the_card())
            ),
            nvmlDeviceGetComputeRunningProcesses=lambda _, listed=listed: listed(),
        )
        monkeypatch.setitem(sys.modules, "pynvml", nvml)
        assert usage("fat")[1].usage.gpu_gb == 2


def test_memory_that_its_forked_workers_share_counts_once(bars):
    job = job_of(bars, "model.params.mood=forked")
    assert 0.29 < ProgramWorkload.of(job, load_bars(job.dataset)).measured().estimated_gb() < 0.35


def test_the_id_follows_its_files_and_not_the_comments_of_its_yaml(bars, mine):
    def run_id():
        job = job_of(bars)
        return Run.of(job, load_bars(job.dataset)).id

    first = run_id()
    edit(mine / "moody.yaml", "name:", "# a comment\nname:")
    (mine / ".swap").write_text("hidden")
    assert run_id() == first
    (mine / "table.txt").write_text("1")
    assert run_id() != first


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('"{x}"', '"{y}"', "no such setting"),
        ('"{x}"', "1", "never gets it"),
        ("[python, moody.py,", "[./nothing,", "Could not start ./nothing"),
        ("[python, moody.py,", "[./moody.py,", "Permission denied"),
        ("note: plain", "note: plain, dir: 1", "is a path"),
        ("name:", "predict: [cat]\nname:", "{positions}"),
        ("name:", "packages: [--index-url=x]\nname:", "model.packages"),
        ("name:", "score: loss=\\S+\nname:", "needs brackets"),
        ("name:", "score: (\nname:", "no regular expression"),
        ("name:", "outputs: [../up]\nname:", "must lie inside"),
        ("name:", "source: nowhere\nname:", "is no folder"),
        ("name:", "include: [nothing]\nname:", "matches nothing"),
        ("name:", "build: [sh, -c, 'echo typo; exit 3']\nname:", "exited with 3. Its last"),
        ("moody.py,", "../model/moody.py,", "lies outside"),
        ("command: [", "command: python moody.py #", "must be a list"),
    ],
)
def test_a_wrong_yaml_is_explained(old, new, complaint, bars, mine):
    edit(mine / "moody.yaml", old, new)
    answer = spotswarm(*MOODY, bars, "search=none")
    assert answer.code in (1, 2) and complaint in answer.err and "Traceback" not in answer.err


def test_a_rented_machine_gets_its_files_packages_and_set_up(bars, mine, folder, monkeypatch):
    edit(
        mine / "moody.yaml", "name:", "packages: [xgboost==3.0.0]\nsetup: cp moody.py built\nname:"
    )
    job = job_of(bars)
    run = Run.of(job, load_bars(job.dataset))
    stage(folder / "machine", [run])
    shutil.rmtree(mine)
    monkeypatch.setenv("PATH", os.environ["PATH"])
    node._set_up(staged_jobs(folder / "machine"), Output())
    (there,) = unstage(folder / "machine", str(folder / "machine/inbox"))
    assert there.id == run.id and Path(there.job.model.files_folder, "built").is_file()
    assert "xgboost==3.0.0" in (folder / "machine/requirements.txt").read_text().split()
    with pytest.raises(SpotswarmError, match="exited with 3"):
        node._set_up(
            [SimpleNamespace(model=SimpleNamespace(setup="exit 3", files_folder=None))], Output()
        )


def test_the_plan_times_its_first_epoch(bars):
    job = ("task=plan", *MOODY, bars, "gpu=rtx4090", "plan.prices=reference", "train.epochs=50")
    assert spotswarm(*job, "model.params.mood=slow").record["local_hours"] > 0.01
    assert "plan.hours" in spotswarm(*job, "model.params.mood=crash").err


def test_the_compiled_example_is_tuned_and_judged(drift, folder):
    with without_ray():
        result = spotswarm(
            *drift, bars_file("a.parquet", 30_000, edge=0.3), "search.trials=6"
        ).record
    assert result["verdict"] == "edge" and result["test"]["net_pnl_usd"] > 0
    assert Path(result["bundle"], "folder/state.txt").is_file()
    assert (
        spotswarm(*drift, bars_file("b.parquet", 30_000), "search=none").record["verdict"]
        == "no_edge"
    )


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("= weight * bars[n].drift;", "= n + 1 < count ? bars[n + 1].move : 0;", "is not causal"),
        ('"%d\\n", position', '"%d\\n", 2 + position', "it holds"),
        ('"position\\n"', '"position\\n0\\n"', "rows for"),
        ('"position\\n"', '"signal\\n"', "headed position"),
    ],
)
def test_positions_that_are_wrong_or_see_ahead_get_no_verdict(old, new, complaint, drift, bars):
    edit(Path("c/model/drift.c"), old, new)
    for search in ("search=pso", "search=none"):
        assert not list(Path().glob("runs/*/journal"))  # a search is refused before it begins
        answer = spotswarm(*drift, bars, search)
        assert answer.code == 2 and complaint in answer.err


def test_the_script_is_adapted_in_under_ten_lines(bars):
    example = ROOT / "examples/script"
    lines = (example / "model/train.py").read_text().splitlines()
    assert sum(line.endswith(("# added", "# changed")) for line in lines) < 10
    job = ("--config-dir", example, "model=script", bars, "search=none", "train.epochs=2")
    result = spotswarm(*job, "output=json").record
    assert (
        Path(result["bundle"], "folder/epoch-2.pt").is_file() and result["trials"][0]["epochs"] == 2
    )

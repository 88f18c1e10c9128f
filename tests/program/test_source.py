import os
import shutil
import subprocess
from pathlib import Path

import pytest

from runner.config.composer import Composer
from runner.ingest.load import load_bars
from runner.renting.staging import stage, unstage
from runner.runs import Run
from tests.drive import ROOT, need_cargo, spotswarm, without_ray
from tests.program.projects import SCORE, cargo_workspace, program, write

PLAN = ("task=plan", "gpu=rtx4090", "plan.prices=reference", "plan.hours=1")


def in_project(script="", *arguments, **keys):
    return program(script, *arguments, folder="app/cfg", source="../..", **keys)


def run_of(bars):
    job = Composer("app/cfg").jobs(["model=p", bars, "store=app/runs"])[0]
    return Run.of(job, load_bars(job.dataset))


def test_the_id_follows_the_source_less_what_is_ignored_or_ours(bars):
    write({"app/.gitignore": "*.o\n/gen/\n!.git*"})
    shutil.copy(bars.partition("=")[2], "app/b.parquet")
    write({".git/info/exclude": "mine.txt", ".gitignore": "*.tmp", "app/lib/.gitignore": "!keep.o"})
    in_project(outputs=["ml/saved"])
    first = run_of(bars := "dataset.path=app/b.parquet").id
    unseen = ("a.o", "gen/x", "a.tmp", "mine.txt", "t/CACHEDIR.TAG", "ml/saved/w", "train.log")
    unseen += ("lib/.git/config", "old/ES.parquet")
    write({f"app/{name}": "1" for name in (*unseen, "runs/x", "cfg/experiment/week.yaml")})
    write({"app/cfg/model/other.yaml": "command: [x]", "app/p.csv": '"timestamp","position"'})
    assert run_of(bars).id == first
    ids = {first}
    for name in ("lib/keep.o", "lib/gen/x", ".cargo/config.toml", "data/src/lib.rs"):
        write({f"app/{name}": "1"})
        ids.add(run_of(bars).id)
    assert len(ids) == 5


def test_it_is_built_once_and_trials_do_not_share_what_they_write(bars, folder):
    build = [
        "sh",
        "-c",
        f"echo >> {folder}/builds; mkdir made; echo 0 > made/n; seq 99999 > made/t",
    ]
    script = "echo $2 >> made/n; cp made/n $1; echo 1 > made/$2; ls made > $1/seen\n" + SCORE
    keys = {"params": {"n": 1}, "space": {"n": {"choices": [1, 2, 3]}}, "build": build}
    job = (*in_project(script, "{dir}", "{n}", **keys), bars, "search=random")
    with without_ray():
        result = spotswarm(*job).record
        assert Path(result["bundle"], "folder/n").read_text().split() == ["0", "1"]
        assert Path(result["bundle"], "folder/seen").read_text().split() == ["1", "n", "t"]
        assert spotswarm(*job, "seed=1").code == 0 and Path("builds").read_text() == "\n"
        write({"app/new.rs": ""})
        assert "changed in new.rs" in spotswarm(*job).err and Path("builds").read_text() == "\n\n"


def test_secrets_and_links_out_of_the_project_travel_only_if_named(bars, folder):
    key = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64
    private = {".env": "A=1", "conf/secrets.toml": "a=1", ".aws/config": "1", "notes.md": key}
    private |= {"env.sh": "DB=postgres://me:word@host/db", "vendor_key.txt": "1"}
    public = dict.fromkeys(("src/credentials.rs", "tokenizer.json", ".env.example", "a.env"), "1")
    write({f"app/{name}": text for name, text in (private | public).items()})
    write({"away/file": "1", "app/b.pem": "1"})
    for name, target in {"out": "../away", "asked": "../away/file", "inner": "src"}.items():
        Path("app", name).symlink_to(target)
    job = in_project("cat .env out/file > $1/w", "{dir}", "--env=a.env", include=["*.pem", "asked"])
    plan = spotswarm(*job, bars, *PLAN).record
    assert plan["withheld"].keys() == {*private, "out/file"}
    assert {*plan["files"]} == {*public, "b.pem", "asked", "inner", "p.sh"}
    assert "conf/secrets.toml" in spotswarm(*job, bars, *PLAN, "output=text").out

    stage(folder / "machine", [run_of(bars)])
    (there,) = unstage(folder / "machine", str(folder / "machine/inbox"))
    root = Path(there.job.model.files_folder)
    arrived = {str(f.relative_to(root)) for f in root.rglob("*") if f.is_symlink() or f.is_file()}
    assert arrived == {*plan["files"]} and (root / "inner/credentials.rs").is_file()
    assert Path(spotswarm(*job, bars).record["bundle"], "folder/w").read_text() == "A=11"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"build": ["cargo", "build"]}, "setup: curl"),
        ({"command": ["sh", "p.sh", f"--data={ROOT}/README.md"]}, "will not have"),
        ({"command": ["./mac"]}, "built for macOS"),
        ({"command": ["./ignored"]}, "include: [ignored]"),
    ],
)
def test_the_plan_refuses_what_could_not_work_there(keys, said, bars):
    write({"app/.gitignore": "ignored", "app/ignored": ""})
    Path("app/mac").write_bytes(b"\xcf\xfa\xed\xfe")
    answer = spotswarm(*in_project(**keys), bars, *PLAN)
    assert answer.code == 2 and said in answer.err


def test_a_cargo_workspace_is_built_tuned_and_promoted_as_it_is(bars, monkeypatch):
    need_cargo(monkeypatch)
    job = (*cargo_workspace("ws"), bars, "train.epochs=5", "output=json", "name=m")
    with without_ray():
        result = spotswarm(*job).record
        assert "nothing was compared" in result["promotion_text"]
        assert len({trial["objective"] for trial in result["trials"]}) == 4
        assert list(Path("runs/promoted/m/current/outputs/ml/trained_models").glob("*.safetensors"))
        subprocess.run(["cargo", "check", "--quiet"], cwd="ws", check=True)
        assert spotswarm(*job).record["resumed"]
    with Path("ws/common/src/lib.rs").open("a") as crate:
        crate.write("// edited\n")
    assert spotswarm(*job, *PLAN, "image=rust").record["run_id"] != result["run_id"]


def test_a_file_that_has_taken_our_own_output_is_no_source(bars):
    in_project()
    first, stdout = run_of(bars).id, os.dup(1)
    with Path("app/out.txt").open("w") as log:
        os.dup2(log.fileno(), 1)
        try:
            redirected = run_of(bars).id
        finally:
            os.dup2(stdout, 1)
    assert first == redirected == run_of(bars).id


def test_a_program_does_not_get_the_services_token(bars, monkeypatch):
    monkeypatch.setenv("SPOTSWARM_TOKEN", "t" * 32)
    bundle = spotswarm(*program("env > $1/env", "{dir}"), bars).record["bundle"]
    seen = Path(bundle, "folder/env").read_text()
    assert "PATH=" in seen and "t" * 32 not in seen

"""The manual's commands are run on generated bars. What cannot be run is checked by a rule."""

import re
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import onnx
import pyarrow as pa
import pytest
import yaml

from runner import load
from runner.cloud.providers import set_up
from runner.config import schema
from runner.config.composer import Composer
from runner.ledger.ledger import Ledger
from runner.models import registry
from runner.search.on_ray.cluster import local_ray
from tests.cloud.samples import a_launch
from tests.columns import frame_with_flow
from tests.drive import ROOT, need, need_cargo, spotswarm
from tests.ingest.exports import as_csv, as_dbn, make_bars, save
from tests.manual import PAGES, Block, anchors, blocks, links, prose, spans

CHEAP = ("search=none", "train.epochs=1", "train.steps_per_epoch=2", "search.threads=1")
CHEAPER = {
    "run": CHEAP,
    "plan": ("plan.hours=1",),
    "promote": ("force=true",),  # which of two such models is the better is luck
    "clean": ("approve=true",),
}
ONE_OF_A_SWEEP = ("model=ppo", "dataset=zn")
HALF_A_WEEK = "jobs: [[model=mamba2, dataset=es], [model=ppo, dataset=zn]]"
NEVER_ENDS = ("serve",)
NEEDS_A_MACHINE = ("logs", "fetch", "cancel")
MAY_FIND_FAULT = ("doctor",)  # there is no cloud here
# Programs of others. The files of ours that they are given must exist.
FOREIGN = ("prometheus", "rsync", "runpod", "sky")
# tests/test_installed.py installs the wheel in this way.
INSTALLS = {
    "python3": [("-m", "venv", "env")],
    ".": [(".venv/bin/activate",), ("env/bin/activate",)],
    "pip": [("install", "spotswarm-*.whl")],
}
TUTORIAL = ROOT / "docs/tutorial.md"
RUN_ID = re.compile(r"\br[0-9a-f]{11}\b")
KEYS = Composer().files.keys()
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def furnished(tmp_path_factory):
    """A folder with the files that the pages name, and two runs, of which one is promoted."""
    folder = tmp_path_factory.mktemp("manual")
    for root, price, tick in (("NQ", 2e4, 0.25), ("6E", 1.1, 5e-5), ("ZN", 110, 1 / 64)):
        bars = make_bars(2500, price=price, tick=tick, symbol=f"{root}M4")
        save(folder, as_csv(bars), f"data/{root}.csv")
    bars = make_bars(2500, symbol="ESM4")
    for name in ("data/ES.csv", "ES.FUT.parquet", "export/a.csv"):  # known by content, not name
        save(folder, as_csv(bars), name)
    save(folder, pa.compress(as_dbn(bars), "zstd", asbytes=True), "ES.FUT.dbn.zst")
    flows = frame_with_flow(2500, edge=0).assign(vwap_dist=lambda f: f.close - f.open)
    flows.rename(columns={"flow": "ofi"}).to_csv(folder / "flows.csv", index=False)
    save(folder, HALF_A_WEEK, "shorter/experiment/weekly.yaml")
    shutil.copytree(ROOT / "examples", folder / "examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("SPOTSWARM_HOME", str(tmp_path_factory.mktemp("home")))
        trained = spotswarm("-m", "dataset=es", "seed=1,2", *CHEAP, "output=json").records
        earlier, later = (record["run_id"] for record in trained)
        assert spotswarm("task=promote", f"run={earlier}", "force=true").code == 0
    return folder, later


@pytest.fixture
def reader(furnished, folder, monkeypatch):
    template, run_id = furnished
    shutil.copytree(template, folder / "work")
    shutil.copytree(template / "data", folder / "shared/data/bars")
    monkeypatch.chdir(folder / "work")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    assert not set_up()  # so a command that names only a card runs here, and asks no cloud
    monkeypatch.setitem(sys.modules, "sky", None)
    monkeypatch.setattr("runner.cloud.pricing.cards.cards_here", list)
    monkeypatch.setitem(registry._KINDS, "gru", None)  # a page registers it
    monkeypatch.syspath_prepend(folder / "work/examples/own-model/model")
    launch = a_launch("swarm-1a2b3c4d", created=time.time())
    Ledger().reserve(launch, 100, 0)
    launch.outcome = "done"
    Ledger().save(launch)
    yield Reader(run_id)
    sys.modules.pop("gru", None)


class Reader:
    """Does what a page says, from top to bottom."""

    def __init__(self, run_id):
        self.run_id = run_id  # stands in for <id>

    def follow(self, block):
        text = block.text.replace("<id>", self.run_id)
        if block.language == "sh":
            for words in Block("sh", text).commands():
                self.command(*words)
        elif block.language == "python":
            self.python(text)
        elif block.language == "yaml":
            assert yaml.safe_load(text)
            if named := re.match(r"# (\S+\.yaml)\n", text):
                save(Path.cwd(), text, named[1])
        else:
            # tests/services/test_grpcurl.py runs the one in "shell".
            assert block.language in ("text", "sql", "rust", "shell"), (
                f"No rule for {block.language!r} blocks"
            )

    def command(self, program, *words):
        if program == "spotswarm":
            self.spotswarm(*words)
        elif program == "./just" and words[0] == "run":
            self.spotswarm(*words[1:])
        elif program == "./just":
            assert is_recipe(*words), words
        elif program == "cc":
            subprocess.run([need("cc"), *words], check=True)
        elif program == "export":
            sources = "".join(file.read_text() for file in (ROOT / "runner").rglob("*.py"))
            assert all(f'"{word.partition("=")[0]}"' in sources for word in words)
        elif program in INSTALLS:
            assert words in INSTALLS[program], (program, words)
        else:
            assert program in FOREIGN, f"No rule for the program {program}"
            self.foreign(*words)

    def foreign(self, *words):
        for key, _, value in (word.rpartition("=") for word in words):
            if key.startswith("OVERRIDES="):
                composed(*f"{key}={value}".partition("=")[2].split())
            elif "/" in value and (ROOT / value.partition("/")[0]).is_dir():
                assert (ROOT / value).exists()

    def spotswarm(self, *words):
        job = composed(*words)
        task = job["task"]["name"]
        rents = task == "run" and job["provider"]["name"] not in ("auto", "local")
        names_a_bucket = any("://" in word for word in words)
        if rents or names_a_bucket or job["server"] or task in NEVER_ENDS + NEEDS_A_MACHINE:
            return
        fewer = ONE_OF_A_SWEEP if "-m" in words else ()
        shorter = ("--config-dir", "shorter") if "experiment=weekly" in words else ()
        answer = spotswarm(*shorter, *words, *CHEAPER.get(task, ()), *fewer)
        assert answer.code == 0 or (task in MAY_FIND_FAULT and answer.out), (words, answer.err)
        if task == "run":
            self.run_id = RUN_ID.search(answer.out)[0]

    def python(self, text):
        assert "://" not in text, "No rule for code that would use the network"
        tunes = "tune.Tuner(" in text
        if tunes:
            text = re.sub(r"num_samples=\d+", "num_samples=2", text)
            here = f"run_config=tune.RunConfig(storage_path={str(Path.cwd())!r}, verbose=0)"
            text = text.replace("tune_config=", f"{here}, tune_config=")
        names = {"__name__": "page"}
        with local_ray(cpus=1) if tunes else nullcontext():
            exec(text, names)
        assert not tunes or not names["results"].errors


class ExactReader(Reader):
    """Adds nothing to a command, and leaves none out."""

    def spotswarm(self, *words):
        answer = spotswarm(*words)
        lost_money = "staying flat" in answer.err and "force=true" not in words
        assert answer.code == 0 or (answer.code == 1 and lost_money), (words, answer.err)
        if composed(*words)["task"]["name"] == "run":
            self.run_id = RUN_ID.search(answer.out)[0]


def composed(*words):
    """The first job of a command, once all of them have been checked."""
    answer = spotswarm(*words, "--cfg", "job")
    assert answer.code == 0, (words, answer.err)
    return next(yaml.safe_load_all(answer.out))


def is_recipe(name, *words):
    if name == "bench" and words and words[0] != "NAME":
        module = ROOT / "benchmarks" / words[0].replace(".", "/")
        return module.with_suffix(".py").is_file() or (module / "__main__.py").is_file()
    return re.search(rf"(?m)^{name}\b.*:( dev)?$", (ROOT / "justfile").read_text()) is not None


def test_the_tutorial_leads_from_a_file_to_a_promoted_and_exported_model(folder):
    """Its commands run as they are written and in their order, with nothing there but the file."""
    save(folder, as_csv(make_bars(2500)), "bars.csv")
    reader = ExactReader(run_id="<id>")
    for block in blocks(TUTORIAL):
        reader.follow(block)
    assert load("first").run_id == reader.run_id
    assert reader.run_id in (folder / "export/model.md").read_text()
    onnx.checker.check_model(folder / "export/model.onnx")
    assert (folder / "backtest/report.html").is_file() and (folder / "positions.csv").is_file()


@pytest.mark.parametrize("page", [p for p in PAGES if p != TUTORIAL], ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore::UserWarning")  # what read_bars says about made-up bars
def test_what_a_page_says_to_type_works(page, reader, monkeypatch):
    if page.name == "programs.md":
        need_cargo(monkeypatch)
    for block in blocks(page):
        reader.follow(block)


@pytest.mark.parametrize(
    "block",
    [
        Block("sh", "spotswarm task=serve serve.crn=null"),
        Block("sh", "spotswarm task=predict run=r00000000000"),
        Block("sh", "./just bench nothing"),
        Block("sh", "sky launch sky/nothing.yaml"),
        Block("sh", "sky launch sky/train.yaml --env OVERRIDES='model=nothing'"),
        Block("sh", "make install"),
        Block("bash", "spotswarm"),
    ],
    ids=lambda block: block.text,
)
def test_a_wrong_or_unknown_command_would_fail(block, reader):
    with pytest.raises(AssertionError):
        reader.follow(block)


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.exists() and (not anchor or anchor in anchors(file)), (file.name, anchor)


@each_page
def test_the_keys_tasks_and_recipes_in_the_text_exist(page):
    sections = "|".join({key.partition(".")[0] for key in KEYS if "." in key})
    tasks = Composer().files.groups["task"]
    for span in spans(prose(page)):
        for key in re.findall(rf"(?<![\w./-])(?:{sections})\.\w+(?==|$)", span):
            is_code = re.search(r"\.(py|c|json|yaml|md|onnx)$|^model\.(bars_needed|predict)$", key)
            assert key in schema.types() or is_code, span
        assert set(re.findall(r"\btask=([a-z]+)", span)) <= set(tasks), span
        assert not span.startswith("./just ") or is_recipe(*span.split()[1:]), span


def test_the_config_page_lists_every_key_and_no_other():
    tables = (ROOT / "docs/config.md").read_text().partition("## Keys")[2].partition("\n## ")[0]
    rows = [line.split("|") for line in tables.splitlines() if line.startswith("| `")]
    assert all(meaning.strip() for _, _, _, meaning, _ in rows)
    listed = [key for row in rows for key in spans(row[1])]
    assert sorted(listed) == sorted({re.sub(r"^(model\.\w+)\..*", r"\1.NAME", k) for k in KEYS})


def test_the_readme_leads_to_every_page():
    readme, *manual = PAGES
    assert set(manual) <= {file for file, _ in links(readme)}


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+(?:\.py|\.csv|/))`", (ROOT / "docs/architecture.md").read_text())
    homes = (ROOT, ROOT / "runner", ROOT / "runner/cloud")
    assert len(named) > 50
    assert not [name for name in named if not any((home / name).exists() for home in homes)]

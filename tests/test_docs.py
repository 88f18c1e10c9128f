"""The manual's commands are run on generated bars. What cannot be run is checked by a rule."""

import re
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa
import pytest
import yaml

from runner.cloud.providers import set_up
from runner.config import schema
from runner.config.composer import Composer
from runner.ledger.ledger import Ledger
from runner.models import registry
from runner.search.cluster import local_ray
from tests.cloud.samples import a_launch
from tests.columns import frame_with_flow
from tests.data.exports import as_csv, as_dbn, make_bars, save
from tests.drive import ROOT, need, spotswarm
from tests.manual import PAGES, Block, anchors, blocks, links, prose, spans

CHEAP = ("search=none", "train.epochs=1", "train.steps_per_epoch=2", "search.threads=1")
CHEAPER = {
    "run": CHEAP,
    "plan": ("plan.hours=1",),
    "promote": ("force=true",),  # which of two such models is the better is luck
    "clean": ("approve=true",),
}
ONE_OF_A_SWEEP = ("model=ppo", "dataset=zn")
NEVER_ENDS = ("serve",)
NEEDS_A_MACHINE = ("logs", "fetch", "cancel")
MAY_FIND_FAULT = ("doctor",)  # there is no cloud here
# Programs of others. The files of ours that they are given must exist.
FOREIGN = ("prometheus", "rsync", "runpod", "sky")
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
        text = re.sub(r"<id>|r0123456789a", self.run_id, block.text)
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
            assert block.language in ("text", "sql", "rust"), (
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
        elif program.endswith("/enter"):  # of a rehearsal, which needs root
            self.foreign(*words)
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
        if rents or names_a_bucket or task in NEVER_ENDS + NEEDS_A_MACHINE:
            return
        fewer = ONE_OF_A_SWEEP if "-m" in words else ()
        answer = spotswarm(*words, *CHEAPER.get(task, ()), *fewer)
        assert answer.code == 0 or (task in MAY_FIND_FAULT and answer.out), (words, answer.err)
        if task == "run":
            self.run_id = re.search(r"\br[0-9a-f]{11}\b", answer.out)[0]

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


def composed(*words):
    """The first job of a command, once all of them have been checked."""
    answer = spotswarm(*words, "--cfg", "job")
    assert answer.code == 0, (words, answer.err)
    return next(yaml.safe_load_all(answer.out))


def is_recipe(name, *words):
    if name == "bench" and words and words[0] != "NAME":
        module = ROOT / "benchmarks" / words[0].replace(".", "/")
        return module.with_suffix(".py").is_file() or (module / "__main__.py").is_file()
    return re.search(rf"(?m)^{name}\b.*:$", (ROOT / "justfile").read_text()) is not None


@each_page
@pytest.mark.filterwarnings("ignore::UserWarning")  # what read_bars says about made-up bars
def test_what_a_page_says_to_type_works(page, reader):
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
    page = ROOT / "docs/config.md"
    table = page.read_text().partition("## Keys")[2].partition("\n## ")[0]
    listed = set()
    for cells in (line.split("|") for line in table.splitlines() if line.startswith("| `")):
        first = spans(cells[1])
        if first[0].endswith(".*"):  # a section, whose page explains the keys that follow
            keys = [first[0].replace("*", name) for name in spans(cells[2])]
            explained = spans(prose(page.parent / re.search(r"\((\w+\.md)", cells[3])[1]))
            assert [k for k in keys if not {k, k.partition(".")[2]} & set(explained)] == []
        listed |= set(keys if first[0].endswith(".*") else first)
    assert listed == {re.sub(r"^(model\.\w+)\..*", r"\1.NAME", key) for key in KEYS}


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w/]+(?:\.py|\.csv|/))`", (ROOT / "docs/architecture.md").read_text())
    homes = (ROOT, ROOT / "runner", ROOT / "runner/cloud")
    assert len(named) > 50
    assert not [name for name in named if not any((home / name).exists() for home in homes)]

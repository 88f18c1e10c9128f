import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import runner
from runner.market.sample import generate_bars
from runner.store.bundle import read_bundle, write_bundle
from runner.store.files import Store, sha256, to_json
from tests.drive import BRIEF, bars_file, spotswarm
from tests.program.projects import SCORE, program, write

pytestmark = pytest.mark.usefixtures("folder")
TRAIN = "wc -l < $2 > $1/lines\n" + SCORE
RULE = """awk -F, 'NR>1{o[NR]=$2; c[NR]=$5} END{print "position"; for(i=2;i<=NR;i++){
p=(i>22)?((c[i]>c[i-20])?1:-1):0; %s print p}}' $1 > $2"""
FREE = ("dataset.slippage_ticks=0", "dataset.fee_usd=0")


def trader(more="", told=(), name="p", **keys):
    """It follows the last 20 bars, which pays where a drift is planted."""
    write({f"cfg/model/{name}-rule.sh": RULE % more})
    predict = ["sh", f"{name}-rule.sh", "{bars_csv}", "{positions}"]
    return program(TRAIN, "{dir}", "{bars_csv}", *told, predict=predict, name=name, **keys)


def test_it_trades_only_on_evidence_from_bars_that_it_cannot_have_trained_on():
    job = (*trader(), bars_file("none.parquet", 4000, seed=1), *FREE)
    result = spotswarm(*job).record
    assert result["stays_flat"] and result["test"]["sides"] == 0
    assert not any(
        runner.load(result["bundle"]).predict(generate_bars(900).to_table())["position"].to_pylist()
    )
    assert int(Path(result["bundle"], "folder/lines").read_text()) < 4000 * 0.75

    result = spotswarm(*job, "trading.require_evidence=false").record
    assert not result["stays_flat"] and result["test"]["sides"] > 0
    assert int(Path(result["bundle"], "folder/lines").read_text()) == 4000 * 0.85 + 1


@pytest.mark.parametrize(
    "peek",
    [
        "if(i+2<=NR && p*(o[i+2]-o[i+1]) < -o[i]*0.0012) p=0;",  # it dodges a few bad bars
        "if(i+9<=NR && (o[i+9]-o[i+1])^2 > (o[i]*0.003)^2) p=(o[i+9]>o[i+1])?1:-1;",
    ],
)
def test_a_peek_on_a_few_bars_is_found(peek):
    answer = spotswarm(*trader(peek), bars_file("bars.parquet", 12_000))
    assert answer.code == 2 and "is not causal" in answer.err


def test_two_weeks_of_a_network_and_two_programs_with_a_rollback():
    trader(told=["{train_rows}"], name="rule")
    program(TRAIN, "{dir}", "{bars_csv}", name="plain", folder="cfg")
    jobs = "jobs: [[model=ppo, name=ppo], [model=rule, name=rule], [model=plain, name=plain]]"
    keys = "refit: true\npromote: true\nsearch: {metric: profit}\n"
    write({"cfg/experiment/week.yaml": keys + jobs})
    market = generate_bars(9000, 0, 0.5).to_table()
    common = ("--config-dir", "cfg", "output=json")
    command = (*common, "experiment=week", "dataset=file", "dataset.path=bars.parquet", *FREE)

    def week(count):
        pq.write_table(market.slice(0, count), "bars.parquet")
        answer = spotswarm(*command, "search=none", *BRIEF)
        assert answer.code == 0, answer.err
        return {record["name"]: record for record in answer.records}

    def lines(name):
        return int(Path(f"runs/promoted/{name}/current/folder/lines").read_text()) - 1

    first = week(7000)
    assert all(each["promoted"] for each in first.values()) and not first["rule"]["stays_flat"]
    assert first["rule"]["refit"]["agreement"] == 1 and lines("rule") == lines("plain") == 7000
    assert "nothing was compared" in first["plain"]["promotion_text"]

    write({"cfg/model/rule-rule.sh": RULE % "p=-p;"})  # last week's model keeps last week's source
    second = week(9000)
    assert second["rule"]["live"]["showing"]["scores"]["net_pnl_usd"] > 0
    assert second["rule"]["stays_flat"] and not second["rule"]["promoted"]
    assert second["plain"]["promoted"] and lines("plain") == 9000

    assert spotswarm("task=rollback", "name=plain").code == 0 and lines("plain") == 7000
    assert "rolled back" in week(9000)["plain"]["promotion_text"] and lines("plain") == 7000
    for task, count in {"predict": 2, "backtest": 2, "export": 1}.items():
        answer = spotswarm(f"task={task}", *command)
        assert answer.code == 0 and len(answer.records) == count, answer.err
        assert answer.err.count("is passed over") == 3 - count


def test_a_bundle_cannot_make_this_machine_run_anything_new(monkeypatch, folder):
    job = (*trader(params={"mode": "plain"}), bars_file("bars.parquet"))
    bundle = Store.at(spotswarm(*job, "trading.require_evidence=false").record["bundle"])
    predict = ("task=predict", f"bundle={bundle.root}")
    monkeypatch.setenv("SPOTSWARM_HOME", str(folder / "another machine"))
    assert "does not have the source" in spotswarm(*predict).err
    assert spotswarm(*predict, *job[:3]).code == 0

    files = read_bundle(bundle)
    script = b"touch %s/pwned" % bytes(folder)
    bundle.write("outputs/p-rule.sh", script)
    listing = json.loads(files["files.json"])
    entry = {"sha256": sha256(script), "executable": False, "mtime_ns": 0}
    listing["entries"]["outputs/p-rule.sh"] = entry
    write_bundle(bundle, files | {"files.json": to_json(listing)})
    assert spotswarm(*predict).code == 0 and not Path("pwned").exists()

    facts = json.loads(files["model.json"]) | {"params": {"mode": "; touch pwned"}}
    write_bundle(bundle, files | {"model.json": to_json(facts)})
    assert "its search never had" in spotswarm(*predict).err


def test_a_trainer_that_could_read_the_test_part_is_refused(folder):
    folder.joinpath("data").mkdir()
    bars_file("data/ES.parquet")
    predict = ["sh", "p.sh", "{positions}"]
    for words, said in (
        ([], "gets no bars"),
        (["{bars}", f"{folder}/data/ES.parquet"], "test part"),
    ):
        answer = spotswarm(*program("", "{dir}", *words, predict=predict), "dataset.path=data")
        assert answer.code == 2 and said in answer.err

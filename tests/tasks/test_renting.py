"""All that happens before SkyPilot is started. What comes after is in tests/rehearsal."""

import shutil
import sys
from types import SimpleNamespace

import pytest
import yaml

from runner.cloud.backend import Heartbeat
from runner.cloud.workdir import require_keys
from runner.config.composer import Composer
from runner.console.output import Output
from runner.errors import DamagedError
from runner.ingest.load import load_bars
from runner.ledger.ledger import Ledger
from runner.renting.placement import must_rent
from runner.renting.planning import estimate_work
from runner.renting.relay import Relay
from runner.renting.staging import stage, unstage
from runner.runs import Run
from runner.store.cipher import WrongKeyError
from runner.store.files import Store
from tests.cloud.samples import VAST_KEY, a_launch, give_key, spend, write_catalogs
from tests.drive import ONCE, ROOT, TOY, need, spawned, spotswarm

TEN_HOURS = ("gpu=rtx4090", "plan.hours=10")


@pytest.fixture(autouse=True)
def home(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder / "home"))
    monkeypatch.setitem(sys.modules, "sky", None)  # importing it is an error here
    monkeypatch.setattr("runner.cloud.pricing.cards.cards_here", list)
    write_catalogs(folder / "home")
    return folder / "home"


@pytest.fixture
def runpod(home, account):
    need("rsync")
    give_key(home)


def run_of(*overrides):
    (job,) = Composer().jobs(overrides)
    return Run.of(job, load_bars(job.dataset))


def test_ten_hours_at_reference_prices_without_torch_or_skypilot():
    arguments = ["task=plan", *TEN_HOURS, "plan.prices=reference", "output=json"]
    script = (
        f"import sys; from runner import cli; cli.main({arguments}); "
        "assert not {'torch', 'sky', 'ray', 'sqlalchemy', 'scipy', 'jinja2'} & set(sys.modules)"
    )
    plan = spawned("-c", script, command=[sys.executable]).record

    spot = {offer["provider"]: offer["gpu_usd"] for offer in plan["offers"] if offer["spot"]}
    runpod = {o["tier"]: o["gpu_usd"] for o in plan["offers"] if o["provider"] == "runpod"}
    assert spot == {"vast": 2.90} and runpod == {"community": 3.40, "secure": 5.90}
    totals = [offer["total_usd"] for offer in plan["offers"]]
    assert totals == sorted(totals)
    assert (plan["price_source"], plan["hours"], plan["pick"]) == ("reference", 10, None)
    assert plan["expected_usd"] < plan["worst_case_usd"] == 10


def test_a_sweep_pays_for_one_start_up():
    answer = spotswarm(
        "-m", "task=plan", "seed=1,2,3", "gpu=rtx3090", "plan.hours=1", "output=json"
    )
    alone = [record["expected_usd"] for record in answer.records]
    assert len(alone) == 3 and max(alone) < answer.records[0]["command"]["expected_usd"] < sum(
        alone
    )


def test_the_plan_says_when_this_machine_is_sooner(bars):
    plan = (*TOY, bars, *ONCE, "task=plan", "gpu=rtx4090")
    short, long = (spotswarm(*plan, f"train.epochs={n}", "output=json").record for n in (3, 10**7))
    assert short["sooner_here"] and 0 < short["local_hours"] < 5 / 60 < long["local_hours"]
    said = " ".join(spotswarm(*plan).out.split())
    assert "this machine" in said and "sooner than renting" in said and "is an estimate" in said

    slow = (*plan, "model.params.pause=0.05", "train.epochs=10000")
    assert spotswarm(*slow, "output=json").record["sooner_here"] is False
    assert "sooner than renting" not in " ".join(spotswarm(*slow).out.split())


def test_the_plan_counts_an_ensembles_seeds_and_their_refits():
    job = ("model=ppo", "search=none", "train.epochs=7", "plan.hours=1")
    mores = ((), ("search.ensemble=3",), ("search.ensemble=3", "refit=true"))
    estimates = estimate_work([run_of(*job, *more) for more in mores])
    assert [each.epochs for each in estimates] == [7, 21, 21]
    assert [each.refit_epochs for each in estimates] == pytest.approx([0, 0, 30])


def test_a_run_replaces_the_estimate_only_for_the_machine_or_card_that_it_ran_on(bars):
    def plan(gpu="rtx4090"):
        job = (*TOY, bars, *ONCE, "train.epochs=3600", "task=plan", f"gpu={gpu}", "output=json")
        return spotswarm(*job).record

    run = Store.at("runs") / spotswarm(*TOY, bars, *ONCE, "output=json").record["run_id"]
    result = run.read_record("result.json", 1) | {"steps_per_second": 5.0}  # a second an epoch
    run.write_record("result.json", 1, result)
    here = plan()
    assert here["local_hours"] == pytest.approx(1, abs=0.01)
    assert here["hours_estimated"] and "probe" in here["hours_source"]

    card = {"device": "NVIDIA GeForce RTX 4090", "cards": 1, "vram_gb": 23.6, "engine": "graphs"}
    run.write_record("result.json", 1, result | card | {"attempts": [{"host": "a pod"}]})
    rented = plan()
    assert rented["hours"] == pytest.approx(1, abs=0.01) != rented["local_hours"]
    assert not rented["hours_estimated"] and "earlier runs" in rented["hours_source"]
    assert plan("rtx3090")["hours_estimated"]


def test_with_no_cloud_it_shows_the_price_and_stays_here(capsys):
    with Output().capturing():
        assert not must_rent([run_of("gpu=rtx4090").job])
    said = capsys.readouterr().err
    assert (
        "$0.29" in said
        and "$0.34" in said
        and "October 2025" in said
        and "runs here instead" in said
    )


def test_a_machine_that_has_the_card_rents_nothing(runpod, monkeypatch):
    monkeypatch.setattr(
        "runner.cloud.pricing.cards.cards_here", lambda: [("NVIDIA GeForce RTX 4090", 24)]
    )
    assert not must_rent([run_of("gpu=rtx4090").job])


def test_a_named_provider_that_is_not_set_up_names_the_fix():
    answer = spotswarm(*TEN_HOURS, "provider=runpod")
    assert answer.code == 2 and "runpod config" in answer.err
    answer = spotswarm("task=doctor", "provider=runpod", "output=json")
    assert answer.code == 2 and "runpod config" in answer.out


def test_live_offers_are_ranked_by_the_whole_job_and_community_is_explained(runpod, home):
    give_key(home, VAST_KEY)
    plan = spotswarm("task=plan", *TEN_HOURS, "output=json").record
    pick = plan["offers"][plan["pick"]]
    # One bid is lower, at a host that charges more for traffic.
    assert (pick["provider"], pick["spot"], pick["usd_per_hour"], pick["live"]) == (
        "vast",
        True,
        0.22,
        True,
    )
    assert min(offer["usd_per_hour"] for offer in plan["offers"]) == 0.209
    said = " ".join(spotswarm("task=plan", *TEN_HOURS).out.split())
    assert "live prices at RunPod and Vast" in said and "could read your bars" in said
    assert "could read" not in spotswarm("task=plan", *TEN_HOURS, "provider.tier=secure").out


def test_no_task_for_plain_skypilot_reaches_vast_or_spot_at_runpod(runpod, home, folder):
    give_key(home, VAST_KEY)
    refused = spotswarm("task=plan", *TEN_HOURS, "provider=vast", "plan.write=out")
    assert refused.code == 2 and "cannot end itself" in " ".join(refused.err.split())
    assert spotswarm("task=plan", *TEN_HOURS, "plan.write=out").code == 0
    written = yaml.safe_load((folder / "out/task.yaml").read_text())["resources"]
    assert written["any_of"] == [{"infra": "runpod", "max_hourly_cost": pytest.approx(0.6)}]
    shipped = [
        yaml.safe_load(file.read_text())["resources"] for file in (ROOT / "sky").glob("*.yaml")
    ]
    assert {each["infra"] for each in shipped} == {"runpod"}
    assert not any(each.get("use_spot") for each in (written, *shipped))


@pytest.mark.parametrize(
    ("overrides", "fix"),
    [
        (("provider=ssh",), "provider.host=user@box"),
        (("provider.host=box",), "provider=ssh"),
        (("provider=ssh", "provider.host=-oProxyCommand=x"), "user@box"),
        (("provider.allowed=[ssh]",), "among runpod"),
        (("provider=sagemaker", "gpu=a10g"), "store=s3://BUCKET"),
        (("--config-dir", "mine", "gpu=mine", "provider=runpod"), "gpu.sold_as"),
        (("provider=sagemaker", "gpu=cheapest", "provider.usd_per_hour=1"), "one named card"),
        (("provider=runpod", "gpu=rtx4090", "provider.usd_per_hour=1"), "max_usd_per_hour"),
        (("--config-dir", "mine", "gpu=mine"), "gpu.sold_as"),
    ],
)
def test_what_a_provider_lacks_is_named(runpod, folder, monkeypatch, overrides, fix):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "any")
    (folder / "mine/gpu").mkdir(parents=True)
    (folder / "mine/gpu/mine.yaml").write_text("name: mine\nvram_gb: 48\n")
    answer = spotswarm(*overrides, "plan.hours=1")
    assert answer.code == 2 and fix in " ".join(answer.err.split())


def test_sagemaker_needs_a_role_and_is_given_no_keys_of_a_run(bucket, monkeypatch):
    job = ("provider=sagemaker", "gpu=a10g", f"store={bucket}", "plan.hours=1")
    assert "provider.role=arn" in spotswarm(*job).err
    monkeypatch.setenv("SPOTSWARM_KEYS", "ab" * 32)
    answer = spotswarm(*job, "provider.role=arn:aws:iam::1:role/a")
    assert answer.code == 2 and "while encryption is on" in " ".join(answer.err.split())


def test_at_sagemaker_spot_comes_first_although_it_is_quoted_at_the_full_price(bucket):
    job = ("provider=sagemaker", "gpu=a10g", f"store={bucket}", "provider.region=us-east-1")
    plan = spotswarm("task=plan", *job, "provider.usd_per_hour=1", "plan.hours=5", "output=json")
    assert [offer["spot"] for offer in plan.record["offers"]] == [True, False]


def test_a_refused_key_stops_a_rental_with_the_fix(runpod, home):
    give_key(home, key="revoked")
    answer = spotswarm(*TEN_HOURS, "provider=runpod", "approve=true")
    assert answer.code == 2 and "runpod config" in answer.err.splitlines()[-1]


def test_renting_shows_the_plan_and_needs_approval(runpod, home):
    answer = spotswarm(*TEN_HOURS)
    assert answer.code == 2 and "Worst case" in answer.err and "approve=true" in answer.err
    assert not Ledger().open_launches() and not (home / ".sky/config.yaml").exists()


@pytest.mark.parametrize("limit", ["budget.run_usd=3", "budget.month_usd=3", "budget.hours=9"])
def test_an_estimate_over_a_limit_is_refused(runpod, limit):
    answer = spotswarm(*TEN_HOURS, limit, "approve=true")
    assert answer.code == 3 and limit.partition("=")[0] in answer.err.splitlines()[-1]


@pytest.mark.known_failure("skypilot-org/skypilot 4914", "skypilot-org/skypilot 7837")
def test_the_month_counts_other_runs_and_takes_the_real_bill(runpod):
    launch = spend(48, "done")
    assert spotswarm(*TEN_HOURS, "approve=true").code == 3
    assert spotswarm("task=bill", f"run={launch.name}", "budget.billed_usd=40").code == 0
    assert "approve=true" in spotswarm(*TEN_HOURS).err


@pytest.mark.known_failure("skypilot-org/skypilot 7837")
def test_earlier_attempts_count_until_the_limit_is_raised(runpod, folder):
    spend(9, "stopped", folder / "runs", run_of(*TEN_HOURS).id)
    answer = spotswarm(*TEN_HOURS, "approve=true")
    assert answer.code == 3 and "earlier attempts left $1.00" in answer.err
    assert "approve=true" in spotswarm(*TEN_HOURS, "budget.run_usd=15").err


def test_a_store_that_cannot_be_written_stops_the_command_before_the_plan(runpod, folder):
    (folder / "gone").symlink_to(folder / "unplugged/disk")
    answer = spotswarm(*TEN_HOURS, "approve=true", "store=gone")
    assert answer.code == 1 and "Could not write" in answer.err and "Worst case" not in answer.err


def test_status_lists_the_month():
    launch = spend(1.25, "failed")
    (record,) = spotswarm("task=status", "output=json").records
    assert (record["launch"], record["state"], record["cost_usd"]) == (launch.name, "failed", 1.25)
    assert "$48.75 of $50.00" in spotswarm("task=status").out
    assert spotswarm("task=cancel", "run=swarm-unknown").code == 2


def test_a_written_task_carries_the_code_the_job_and_the_bars(runpod, folder, bars):
    assert spotswarm("task=plan", *TEN_HOURS, bars, "plan.write=out").code == 0
    task = yaml.safe_load((folder / "out/task.yaml").read_text())
    workdir = folder / "out/workdir"

    (sent,) = unstage(workdir, str(workdir / "inbox"))
    run = run_of(*TEN_HOURS, bars)
    assert (sent.id, sent.job.model, sent.bars.digest()) == (
        run.id,
        run.job.model,
        run.bars.digest(),
    )
    assert task["workdir"] == str(workdir) and 10 < float(task["envs"]["HOURS"]) <= 24
    assert (workdir / "runner/models/mamba2.py").is_file()
    assert not any(path.is_symlink() for path in workdir.rglob("*"))

    (file,) = (workdir / "inbox/bars").iterdir()
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(DamagedError):
        unstage(workdir, str(workdir / "inbox"))


def test_the_plan_says_that_it_encrypts_and_writes_no_task_that_would_lack_keys(
    folder, monkeypatch
):
    assert "Encrypted" not in spotswarm("task=plan", *TEN_HOURS).out
    monkeypatch.setenv("SPOTSWARM_KEYS", "ab" * 32)
    answer = spotswarm("task=plan", *TEN_HOURS, "plan.write=out")
    assert answer.code == 2 and "Encrypted" in answer.out and "encryption is on" in answer.err
    assert not (folder / "out").exists()


@pytest.mark.parametrize(
    ("overrides", "fix"),
    [
        (("gpu=local",), "search.address"),
        (("gpu=rtx4090", "provider=runpod"), "gpu.count"),
        (("gpu=rtx4090", "provider.allowed=[runpod,vast]"), "gpu.count"),
        (("gpu=h100", "provider=lambda"), "needs a bucket"),
        (("gpu=h100", "task=plan", "plan.write=out"), "needs a bucket"),
    ],
)
def test_several_nodes_are_refused_where_they_cannot_work(runpod, home, overrides, fix):
    give_key(home, ".lambda_cloud/lambda_keys")
    answer = spotswarm(*overrides, "gpu.nodes=2", "plan.hours=0.1", "approve=true")
    assert answer.code == 2 and fix in " ".join(answer.err.split()).rpartition("Error")[2]


def test_an_encrypted_launch_needs_its_key_to_be_carried_on(folder, monkeypatch):
    stage(folder / "plain", [run_of()])
    monkeypatch.setenv("SPOTSWARM_KEYS", "ab" * 32)
    stage(folder / "encrypted", [run_of()])
    monkeypatch.setenv("SPOTSWARM_KEYS", f"{'cd' * 32} {'ab' * 32}")
    require_keys(folder / "encrypted")
    for keys in ("cd" * 32, ""):
        monkeypatch.setenv("SPOTSWARM_KEYS", keys)
        require_keys(folder / "plain")
        with pytest.raises(WrongKeyError, match="SPOTSWARM_KEYS lacks"):
            require_keys(folder / "encrypted")


def test_each_whole_line_of_a_log_is_passed_on_once():
    relay = Relay(a_launch())

    def news(log, length=None):
        beat = Heartbeat(1, 0.0, 0.0, log=log, log_length=length or len(log))
        return [event["text"] for event in relay.lines([beat])]

    assert news("one\ntw") == ["one"]
    assert news("one\ntw") == []
    assert news("e\ntwo\nthree\n", length=14) == ["two", "three"]


@pytest.mark.parametrize(("answer", "code"), [("y\n", 0), ("\n", 1)])
def test_where_no_cloud_has_a_machine_this_one_is_offered(runpod, bars, answer, code, monkeypatch):
    refused = a_launch(outcome="unavailable")
    monkeypatch.setattr("runner.renting.rental.open_launch", lambda *_: refused)
    monkeypatch.setattr("runner.renting.rental.monitor", lambda *_: (refused, "closed"))
    monkeypatch.setattr("sys.stdin", SimpleNamespace(isatty=lambda: True, readline=lambda: answer))
    ran = spotswarm(*TOY, bars, *ONCE, "gpu=rtx4090", "provider=runpod", "output=json")

    assert "Run it here instead?" in ran.err and ran.code == code
    assert [record["device"] for record in ran.records] == ["cpu"] * (code == 0)


def test_a_run_that_is_finished_here_shows_what_its_machines_had_cost(bars, folder):
    job = (bars, *ONCE, "train.epochs=1")
    spend(1.25, "stopped", folder / "runs", run_of(*job).id)
    assert spotswarm(*job, "output=json").record["cost_usd"] == 1.25


def test_a_broken_model_is_refused_before_the_plan(runpod, folder):
    shutil.copytree(ROOT / "examples/own-model", folder / "mine")
    code = folder / "mine/model/gru.py"
    code.write_text(code.read_text() + "import no_such_package\n")
    answer = spotswarm("--config-dir", "mine", "model=gru", *TEN_HOURS, "approve=true")
    assert answer.code == 2 and "no_such_package" in answer.err and "Worst case" not in answer.err


def test_the_status_loads_no_library_of_numbers():
    script = "import sys; from runner import cli; cli.main(['task=status']); print(*sys.modules)"
    loaded = spawned("-c", script, command=[sys.executable]).out.split()
    assert "runner.tasks.status" in loaded and not {"numpy", "pyarrow", "torch"} & {*loaded}

"""Hosts and answers that public records of real rentals show, and the descriptions do not."""

import os
import re
import subprocess
import sys
import time
from dataclasses import replace

import pytest

from runner.cloud import machine, policy
from runner.cloud.agent import card as card_check
from runner.cloud.agent import install
from runner.cloud.agent.guard import Deadlines, NodeState
from runner.cloud.backends.skypilot.rent import LET_IN
from runner.cloud.providers import rest, vast
from runner.cloud.providers.market import MOST_BAD_HOSTS, AccountError, BadHostError
from runner.cloud.receipts import (
    Receipt,
    bad_hosts,
    read_receipts,
    receipts_file,
    receipts_folder,
    write_receipt,
)
from runner.config.composer import Composer
from runner.errors import OutageError
from runner.ingest.load import load_bars
from runner.ledger.records import Submission
from runner.renting.planning import estimate_work, market_of, propose
from runner.runs import Run
from tests.cloud.renting import LAUNCH, PUBLIC_KEY, market_at, offers_at, rent
from tests.cloud.samples import a_launch, give_key
from tests.drive import ROOT, need, wait_for
from tests.rehearsal import card, network, vast_api

pytestmark = pytest.mark.usefixtures("logins")
SESSION_FILE = ".config/vastai/vast_tfa_key"


@pytest.mark.parametrize(
    ("provider", "said"),
    [
        ("vast", ["did not start", "CUDA error 999", "Permission denied"]),
        ("runpod", ["no public address", "CUDA error 999", "Permission denied"]),
    ],
)
def test_each_bad_host_is_ended_and_named_and_the_fourth_serves(keyed, provider, said):
    offer = offers_at(provider, "l40s", market="on_demand", tier="community")[-1]
    for submission, fault in enumerate(said, start=1):
        with pytest.raises(BadHostError, match=fault):
            rent(offer, submission)
        assert not keyed.pods()
    rented = rent(offer, 4)
    assert [(pod.pod_id, pod.fault) for pod in keyed.pods()] == [(rented, None)]
    receipts = read_receipts(receipts_file(LAUNCH))
    assert [each.machine for each in receipts] == [each.pod_id for each in keyed.rentals()]


def test_a_later_launch_neither_plans_on_a_failed_host_nor_rents_it_for_a_month(keyed, monkeypatch):
    before = offers_at("vast", "l40s", market="on_demand")
    for submission in (1, 2, 3):
        with pytest.raises(BadHostError):
            rent(before[-1], submission)
    after = offers_at("vast", "l40s", market="on_demand")
    assert [offer.usd_per_hour for offer in after] == [0.50, 0.70]  # the first is merely taken
    rent(before[-1], launch="swarm-00000002")
    assert [pod.place for pod in keyed.pods()] == ["54"]

    now = time.time()
    for days, avoided in ((2, {"52", "53"}), (31, set())):  # a bidder can stop a start, too
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
        assert bad_hosts(receipts_folder()) == avoided


def test_a_pod_on_a_host_that_has_failed_is_ended_before_it_is_tried(keyed):
    failed = Receipt(1, time.time(), "7", host=f"{network.SUBNET}.2", error="x", avoid_days=30)
    write_receipt(receipts_file("swarm-00000002"), failed)
    with pytest.raises(BadHostError, match="has failed before"):
        rent(offers_at("runpod")[0])
    assert not keyed.pods()


def test_a_controller_does_not_try_hosts_for_ever(keyed):
    offer = offers_at("runpod", "a5000")[0]
    for said in ["RTX A4000"] * MOST_BAD_HOSTS + ["hosts have failed"]:
        with pytest.raises(OutageError, match=said):
            rent(offer)
    assert len(keyed.rentals()) == MOST_BAD_HOSTS


def test_an_offer_is_tried_again_after_a_bad_host_and_gives_way_after_three():
    launch, chosen = a_launch(), []
    while choice := policy.choose(launch, 0):
        chosen.append(choice.offer)
        number = len(chosen)
        launch.submissions.append(Submission(number, choice.offer, 0, 9, False, "bad host", number))
    assert chosen == [0, 0, 0, 1, 1, 1] and policy.why_not(launch) == "unavailable"
    assert policy.choose(launch, since=100).offer == 0  # a later command asks again


def test_asks_that_are_taken_or_our_own_are_passed_over(keyed):
    offer = offers_at("vast", market="on_demand")[0]
    for submission in range(1, 9):
        rent(offer, submission)
    assert [int(pod.place) for pod in keyed.pods()] == list(range(15, 23))


def test_a_machine_that_was_rented_without_an_answer_is_found_by_its_name(keyed):
    rented = rent(offers_at("vast", "l4")[0])
    assert [pod.pod_id for pod in keyed.rentals()] == [rented]
    assert read_receipts(receipts_file(LAUNCH))[-1].machine == rented


def test_a_plan_reads_few_rows_and_cheap_cards_do_not_hide_the_others(keyed, monkeypatch):
    offers_at("vast")
    assert 20_000 - keyed.troubles.search_rows <= 80
    every = {(offer.gpu, offer.spot) for offer in offers_at("vast", "cheapest")}
    monkeypatch.setattr(vast, "_ROWS", 3)
    assert {(offer.gpu, offer.spot) for offer in offers_at("vast", "cheapest")} == every
    for narrow in ({"tier": "secure"}, {"region": "DE"}, {"region": "Germany"}):
        assert [offer.usd_per_hour for offer in offers_at("vast", **narrow)] == [0.55, 0.70]


def test_a_spent_quota_is_explained_at_once(keyed, monkeypatch):
    offer, pauses = offers_at("vast")[0], []
    keyed.troubles.search_rows = 0
    monkeypatch.setattr(rest.time, "sleep", pauses.append)
    assert "00:00 UTC" in str(market_at("vast").failures["vast"])
    with pytest.raises(AccountError, match="quota"):
        rent(offer)
    assert not pauses


def test_a_two_factor_account_is_told_in_the_plan_and_rents_with_its_session(keyed, home):
    keyed.troubles.two_factor = True
    said = str(market_at("vast").failures["vast"])
    assert "vastai tfa login" in said and "new key" not in said

    give_key(home, SESSION_FILE, vast_api.SESSION_KEY)
    rented = rent(offers_at("vast")[0])
    give_key(home, SESSION_FILE, vast_api.EXPIRED_KEY)
    with pytest.raises(vast.SessionError, match="has expired"):  # its 404 does not mean "gone"
        vast.VAST.api.remove(rented)
    for stale in ("deleted", ""):
        give_key(home, SESSION_FILE, stale)
        assert "vast_tfa_key if the account needs none" in str(market_at("vast").failures["vast"])


def test_runpod_is_asked_for_the_least_cores(keyed):
    with pytest.raises(OutageError, match="no instances"):
        rent(offers_at("runpod", min_cores=9)[0])
    rent(replace(offers_at("runpod", min_cores=16)[0], count=2, usd_per_hour=0.6))
    assert len(keyed.rentals()) == 1


@pytest.mark.parametrize(
    ("driver", "said"),
    [
        ({}, ""),
        ({"cu_init": 999}, "cuInit failed with CUDA error 999"),
        ({"cu_context": 46}, "cuDevicePrimaryCtxRetain failed with CUDA error 46"),
        ({"listed": "8.6, 515.65"}, "its driver, 515.65, is older than 525"),
    ],
)
def test_the_card_is_opened_by_a_script_that_needs_nothing_installed(tmp_path, driver, said):
    need("cc")
    card.install(tmp_path, tmp_path, **driver)
    env = {"PATH": str(tmp_path), "LD_LIBRARY_PATH": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-I", "-S", card_check.__file__], env=env, capture_output=True, text=True
    )
    code = card_check.BAD_CARD_EXIT_CODE if said else 0
    assert (done.returncode, done.stdout.strip(), done.stderr) == (code, said, "")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_key_file_that_the_host_writes_as_another_user_is_taken_back(tmp_path):
    file, let_in = tmp_path / ".ssh/authorized_keys", LET_IN.format(key=f"'{PUBLIC_KEY}'")
    script = ["sh", "-c", let_in.replace("sleep 3", "sleep 0.05") + "wait"]
    env = {"HOME": str(tmp_path), "PATH": os.defpath}
    with subprocess.Popen(script, env=env, start_new_session=True) as container:
        try:
            wait_for(file.exists)
            theirs = file.with_name("theirs")
            theirs.write_text("ssh-rsa theirs")
            os.chown(theirs, 1000, 1000)
            theirs.replace(file)
            wait_for(lambda: (file.stat().st_uid, file.stat().st_mode & 0o777) == (0, 0o600))
        finally:
            os.killpg(container.pid, 9)
    assert file.read_text().splitlines() == ["ssh-rsa theirs", PUBLIC_KEY]


def test_the_manuals_first_live_run_has_a_second_offer_to_fall_back_on(account, home, folder):
    give_key(home)
    page = (ROOT / "docs/renting.md").read_text()
    (job,) = Composer().jobs(re.search(r"spotswarm (gpu=.*budget.run_usd.*)", page)[1].split())
    runs = [Run.of(job, load_bars(job.dataset))]
    plan = propose(runs, estimate_work(runs), market_of(job, "catalog")).plan
    assert [(offer.tier, offer.usd_per_hour) for offer in plan.fallbacks()] == [
        ("community", 0.22),
        ("secure", 0.50),
    ]


@pytest.mark.parametrize(
    ("torch", "said"),
    [
        ("def ones(*_, **__): raise RuntimeError('no kernel image')", install.UNFIT),
        ("raise ImportError('a package of the model broke it')", "Installing failed"),
    ],
)
def test_set_up_blames_the_host_only_if_torch_loads_and_cannot_use_the_card(
    tmp_path, monkeypatch, capfd, torch, said
):
    (tmp_path / "torch.py").write_text(torch)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(machine, "compute_capability", lambda: 8.9)
    monkeypatch.setattr(machine, "install_commands", lambda _: [])
    monkeypatch.setattr(machine, "venv_python", lambda: sys.executable)
    state = NodeState(tmp_path / "state")
    state.open(Deadlines(time.time(), time.time() + 3600, 90))
    assert machine._install(state) == 1 and f"Error: {said}" in capfd.readouterr().out

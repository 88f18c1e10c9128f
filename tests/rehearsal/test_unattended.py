"""Nobody is at the keyboard: task=serve, and a ledger that goes away."""

import fnmatch
import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest
from sqlalchemy import create_engine, text

import runner
from runner.credentials import KEYS, LEDGER_URL
from runner.ledger.ledger import Ledger
from runner.store.cipher import is_encrypted
from runner.store.claim import attempts
from runner.store.files import Store
from tests.drive import MODELS, TOY, bars_file
from tests.rehearsal.cloud import wait_for
from tests.rehearsal.user import RENT, TINY, resume, suspend
from tests.serve.inbox import TOKEN
from tests.services import postgres
from tests.services.programs import free_port


def use_postgres(user, url):
    user.env[LEDGER_URL] = url
    user.ledger = Ledger(url, home=user.folder / "home")


def files_under(folder, pattern="*"):
    found = {}
    for parent, _, names in os.walk(folder):
        for file in (Path(parent, name) for name in fnmatch.filter(names, pattern)):
            with suppress(FileNotFoundError):  # other scenarios are at work in SkyPilot's home
                found[str(file)] = file.read_bytes() if file.is_file() else b""
    assert found
    return found


@pytest.fixture
def database(tmp_path_factory):
    with postgres.serve(tmp_path_factory.mktemp("postgres")) as url:
        yield url


@pytest.mark.ci
def test_a_scheduled_weekly_run_with_postgresql_and_encryption(database, user, inbox, monkeypatch):
    use_postgres(user, database)
    user.env[KEYS] = key = os.urandom(32).hex()
    (user.folder / "data").mkdir()
    for seed, instrument in enumerate(("ES", "NQ", "ZN", "6E")):
        bars_file(user.folder / f"data/{instrument}.parquet", seed=seed)
    schedule = ("serve.cron=* * * * *", f"serve.port={free_port()}")
    weekly = ("experiment=weekly", "refit=true", "promote=true")
    server = user.start("task=serve", *weekly, *schedule, *RENT, *TINY)
    job = server.wait_for("the job's start", user.job_process, every=0.3)
    given = json.dumps(job.environ()).encode()
    server.wait_for("its messages", lambda: inbox.texts and inbox.mails)
    server.wait_for("a second slot", lambda: server.said.count("has no new bars") >= 4)
    server.process.send_signal(signal.SIGTERM)
    results = [record for record in server.records() if "bundle" in record]

    assert sorted(result["model"] for result in results) == sorted(MODELS), server.said
    assert all(runner.load(result["bundle"]) for result in results)  # here, with no key
    assert len(user.rentals()) == 1
    user.assert_all_is_settled()

    (launch,) = user.launches()
    with create_engine(database.replace("://", "+psycopg2://")).connect() as db:
        # The ledger also books what another scenario has launched by hand.
        own = text("SELECT model_name, cost_usd FROM ml_training_costs WHERE id LIKE :launch")
        costs = dict(db.execute(own, {"launch": f"{launch.name}/%"}).all())
        trail = db.execute(text("SELECT kind, who, text FROM events")).all()
    assert {m: float(usd) for m, usd in costs.items()} == pytest.approx(
        {result["model"]: result["cost_usd"] for result in results}
    )
    kinds = [event.kind for event in trail]
    fit = [r["test"]["net_pnl_usd"] >= 0 and not r["refit"]["fault"] for r in results]
    assert [result["promoted"] for result in results] == fit
    assert {"launch", "shutdown"} <= {*kinds} and kinds.count("promotion") == sum(fit) > 0
    with monkeypatch.context() as keyed:
        keyed.setenv(KEYS, key)
        for result in results:  # the rented machine has made the refits
            refitters = attempts(Store.at(result["refit"]["bundle"]).parent)
            assert [each.host for each in refitters] == [f"pod{user.rentals()[0].pod_id}"]

    assert len(inbox.texts) == len(inbox.mails) == 1 and "apprise" not in server.said
    for result in results:
        assert result["verdict_text"] in inbox.texts[0]
        assert result["run_id"] in inbox.mails[0].get_content()
    assert f"4 finished, for ${launch.cost_usd:.2f}" in inbox.mails[0]["Subject"]

    store = Store.at(user.store)
    stored = {name: store.read_as_stored(name) for name in store.list(recursive=True)}
    tensors = [name for name in stored if name.endswith((".safetensors", ".parquet"))]
    assert len(tensors) >= 16 and all(is_encrypted(stored[name]) for name in tensors)

    ours = stored | files_under(user.folder) | {"ledger": repr(trail).encode()}
    theirs = files_under(user.cloud.file_on(user.rentals()[0], "root")) | {"job": given}
    theirs |= files_under(Path(user.env["HOME"], "sky_logs"))
    theirs |= files_under(Path(user.env["HOME"], ".sky"), "*.db*")
    password = database.partition("@")[0].rpartition(":")[2]
    # SkyPilot must carry the bucket's key to the machine. It gets no other secret.
    for written, secrets in (
        (ours, (key, TOKEN, password, user.env["AWS_SECRET_ACCESS_KEY"])),
        (theirs, (key, TOKEN, password)),
    ):
        assert not [n for n, data in written.items() if any(s.encode() in data for s in secrets)]


def test_the_server_replaces_a_detached_machine_that_has_fallen_silent(user, inbox):
    command = user.start(*TOY, *RENT, *TINY, "detach=true")
    command.wait_for("the job's start", user.hang_job, every=0.3)
    (detached,) = command.records()
    suspend([user.process_of("runner.cloud.agent.heartbeat")])

    server = user.start("task=serve", "serve.cron=null", "serve.port=null")
    server.wait_for("its message", lambda: inbox.texts)
    server.process.send_signal(signal.SIGTERM)
    (result,) = server.records()

    assert result["run_id"] == detached["run_id"] and result["run_id"] in inbox.texts[0]
    assert "Giving up on" in server.said and len(user.rentals()) == 2
    user.assert_all_is_settled()


def test_a_ledger_that_goes_away_costs_no_result_and_allows_no_rental(user, tmp_path_factory):
    folder, arguments = tmp_path_factory.mktemp("postgres"), (*TOY, *RENT, *TINY)
    with postgres.serve(folder) as url:
        use_postgres(user, url)
        command = user.start(*arguments)
        job = command.wait_for("the job's start", user.hang_job, every=0.3)
    command.wait_for("its noticing", lambda: "Trying again" in command.said)
    resume(job)
    (result,) = command.records(1)
    assert Path(result["bundle"], "manifest.json").exists() and result["cost_usd"] is None

    refused = user.start(*arguments, "seed=1")
    refused.finish(1)
    assert "Nothing new is rented" in refused.said

    with postgres.serve(folder):
        wait_for("the pod's end", lambda: not user.pods())
        (again,) = user.start(*arguments).records()
        assert again["cost_usd"] > 0 and len(user.rentals()) == 1
        user.assert_all_is_settled()
    user.ledger = Ledger(user.folder / "empty.sqlite")  # for going home

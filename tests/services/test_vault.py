import os
from datetime import datetime, timedelta

import hvac
import pytest

from runner import credentials
from runner.credentials import KEYS, LEDGER_URL, NOTIFY, VAULT
from runner.store.cipher import is_encrypted
from runner.store.files import Store
from runner.tasks import doctor
from tests.drive import ONCE, TOY, spawned, spotswarm
from tests.serve.inbox import TOKEN, receiving
from tests.services.programs import free_port

KEY = "5e" * 32


@pytest.fixture
def put(vault, monkeypatch):
    """Writes the next version of our secret. What `load` sets is undone afterwards."""
    monkeypatch.setattr(os, "environ", os.environ | {VAULT: "secret/team/spotswarm"})
    monkeypatch.setattr(credentials, "_borrowed", set())
    engine = hvac.Client(vault["VAULT_ADDR"], vault["VAULT_TOKEN"]).secrets.kv.v2
    return lambda **fields: engine.create_or_update_secret("team/spotswarm", fields)


def test_a_run_takes_every_secret_from_vault_and_writes_none(
    bars, bucket, postgres_url, put, folder
):
    aws = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    env = {name: value for name, value in os.environ.items() if name not in aws}
    with receiving() as inbox:
        put(**aws, **{KEYS: KEY, LEDGER_URL: postgres_url, NOTIFY: inbox.addresses})
        arguments = (*TOY, bars, *ONCE, f"store={bucket}", "encrypt=true", "output=json")
        answers = [spawned(*arguments, *more, env=env) for more in ((), ("--cfg", "job"))]
        answers.append(spawned("task=doctor", f"store={bucket}", "output=json", env=env))

    run = Store.at(bucket) / answers[0].record["run_id"]
    assert is_encrypted(run.read_as_stored("bundle/weights.safetensors")) and inbox.texts
    checks = {check["name"]: check for check in answers[2].records[0]["checks"]}
    assert "postgres" in checks["ledger"]["text"] and checks["vault"]["state"] == "ok"
    written = "".join(answer.out + answer.err for answer in answers).encode()
    written += b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    password = postgres_url.partition("@")[0].rpartition(":")[2]
    for secret in (KEY, TOKEN, password, aws["AWS_SECRET_ACCESS_KEY"], env["VAULT_TOKEN"]):
        assert secret.encode() not in written


def test_the_environment_wins_and_a_new_version_is_picked_up(put):
    os.environ[NOTIFY] = "mine"
    for key in (KEY, "6f" * 32):
        put(**{KEYS: key, NOTIFY: "theirs"})
        credentials.load()
        assert (os.environ[KEYS], os.environ[NOTIFY]) == (key, "mine")
    assert KEYS not in credentials.own_environment()


def test_a_key_is_as_old_as_its_value_not_as_the_last_edit(put, monkeypatch):
    written = [put(**{KEYS: KEY, NOTIFY: f"json://host{n}"})["data"] for n in range(3)]
    first, _, last = (datetime.fromisoformat(version["created_time"]) for version in written)
    assert credentials.read_vault(history=True).since == {KEYS: first, NOTIFY: last}

    class Later:
        fromtimestamp = datetime.fromtimestamp

        def now(zone):
            return first + timedelta(days=91)

    monkeypatch.setattr(doctor, "datetime", Later)
    credentials.load()
    old = [check.text for check in doctor.secret_checks() if "in Vault" in check.text]
    assert old == [f"{KEYS} in Vault has not changed for 91 days. Rotate it."]


@pytest.mark.parametrize(
    ("change", "code", "said"),
    [
        ({"VAULT_TOKEN": "not-the-token"}, 2, "VAULT_TOKEN may read it"),
        ({VAULT: "secret/other"}, 2, "the secret exists"),
        ({VAULT: "spotswarm"}, 2, "such as secret/spotswarm"),
        ({"VAULT_ADDR": f"http://127.0.0.1:{free_port()}"}, 1, "Vault is up"),
    ],
)
def test_nothing_runs_without_its_secrets(put, change, code, said):
    put(**{KEYS: KEY})
    os.environ.update(change)
    answer = spotswarm("task=models")
    assert answer.code == code and said in answer.err


def test_a_misspelt_field_does_not_switch_encryption_off(put):
    put(SPOTSWARM_KEY=KEY)
    answer = spotswarm("task=models")
    assert answer.code == 2 and "the field SPOTSWARM_KEY," in answer.err and KEY not in answer.err

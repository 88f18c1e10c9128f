import os
import time
from pathlib import Path

import pytest

from runner import credentials
from runner.store.files import Store
from tests.cloud.samples import give_key
from tests.drive import TOY, spawned, spotswarm
from tests.serve.inbox import TOKEN, receiving

MARKER = "MarkerSecret/0123456789"


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        (f"denied for {MARKER}.", "denied for ***."),
        (
            "postgresql://me:p@ss/w@db:5432/costs is down",
            "postgresql://me:***@db:5432/costs is down",
        ),
        ("postgresql://db/costs?password=abc&x=1", "postgresql://db/costs?password=***&x=1"),
        ("http://127.0.0.1:9000/bars@2024.csv", "http://127.0.0.1:9000/bars@2024.csv"),
    ],
)
def test_secrets_are_hidden_in_text(text, hidden, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", MARKER)
    assert credentials.redact(text) == hidden


@pytest.mark.parametrize("store", [f"s3://id:{MARKER}@bucket", f"runs/{MARKER}", "s3://id:pw@b"])
@pytest.mark.parametrize("flags", [(), ("--cfg", "job")])
def test_a_config_with_a_secret_is_refused(store, flags, folder, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", MARKER)
    answer = spotswarm(*flags, f"store={store}")
    assert answer.code == 2 and "store holds a secret" in answer.err
    assert MARKER not in answer.out + answer.err


def test_an_experiment_cannot_pull_a_secret_into_the_config(folder, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", MARKER)
    (folder / "experiment").mkdir()
    (folder / "experiment/leak.yaml").write_text("image: ${oc.env:AWS_SECRET_ACCESS_KEY}\n")
    answer = spotswarm("--config-dir", folder, "experiment=leak", "--cfg", "job")
    assert answer.code == 2 and "image holds a secret" in answer.err and not answer.out


def test_no_secret_is_in_anything_that_a_search_on_ray_writes(bars, bucket, folder):
    key = os.urandom(32).hex()
    with receiving() as inbox:
        env = os.environ | {credentials.KEYS: key, credentials.NOTIFY: inbox.addresses}
        env |= {"SPOTSWARM_HOME": str(folder / "home")}
        search = ("search.trials=2", "train.epochs=1", "train.steps_per_epoch=2")
        answer = spawned(*TOY, bars, *search, f"store={bucket}", "output=json", env=env)
    store, run_id = Store.at(bucket), answer.record["run_id"]
    written = {"output": (answer.out + answer.err + inbox.texts[0]).encode()}
    written |= {str(file): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    stored = {name: store.read_as_stored(name) for name in store.list(recursive=True)}
    assert any("/trials/" in name for name in stored)
    assert all(
        data.startswith(b"\x89SWARM") for name, data in stored.items() if run_id + "/" in name
    )

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(credentials.KEYS, key)
        written |= {name: store.read(name) for name in stored}
    for secret in (key, TOKEN, env["AWS_SECRET_ACCESS_KEY"]):
        assert [name for name, data in written.items() if secret.encode() in data] == []


def test_the_doctor_warns_of_a_key_older_than_90_days(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    give_key(folder)
    for days, warned in ((89, False), (92, True)):
        os.utime(Path(folder, ".runpod/config.toml"), (time.time() - days * 86400,) * 2)
        checks = spotswarm("task=doctor", "provider.allowed=[lambda]", "output=json").records[0]
        old = [check["text"] for check in checks["checks"] if check["state"] == "old"]
        assert bool(old) == warned and all("RunPod" in t and "92 days" in t for t in old)

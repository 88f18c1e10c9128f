import shutil
import threading
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

import runner
from runner.cloud.keys import run_keys
from runner.cloud.workdir import scopes_of, stage_progress
from runner.config.composer import Composer
from runner.credentials import KEYS, RUN_KEYS
from runner.errors import DamagedError
from runner.events import Caller
from runner.ingest.load import load_bars
from runner.renting.staging import stage, unstage
from runner.runs import Run
from runner.store import cipher
from runner.store.files import Store
from runner.workflow.pipeline import execute_all
from tests.drive import ONCE, TOY, spotswarm

OLD, NEW = "0a" * 32, "b1" * 32


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv(KEYS, OLD)


def plain_files(store):
    names = store.list(recursive=True)
    assert names
    return [name for name in names if not cipher.is_encrypted(store.read_as_stored(name))]


def test_the_format_is_hkdf_and_aes_256_gcm_as_documented():
    data = cipher.encrypt(b"weights", "r1")
    end = data.index(b"/r1\n") + 4 + 4
    key = HKDFExpand(SHA256(), 32, b"spotswarm scope r1").derive(bytes.fromhex(OLD))
    assert AESGCM(key).decrypt(data[end : end + 12], data[end + 12 :], data[:end]) == b"weights"
    assert cipher.encrypt(b"weights", "r1") != data


def test_any_changed_or_missing_byte_is_damage_and_never_a_wrong_key(tmp_path):
    data, store = cipher.encrypt(b"weights", "r1"), Store.at(tmp_path)
    changed = [data[:n] + bytes([data[n] ^ 1]) + data[n + 1 :] for n in range(8, len(data))]
    for each in [*changed, *(data[:n] for n in range(8, len(data))), data + b"0"]:
        (tmp_path / "file").write_bytes(each)
        with pytest.raises(DamagedError, match="fails its authentication"):
            store.read("file")


def test_a_run_key_opens_its_own_run_only(monkeypatch):
    own, other = cipher.encrypt(b"own", "r1"), cipher.encrypt(b"other", "r2")
    monkeypatch.setenv(KEYS, f"{NEW} {OLD}")
    granted = cipher.grant(["r1"])
    assert OLD not in granted and NEW not in granted
    monkeypatch.delenv(KEYS)
    monkeypatch.setenv(RUN_KEYS, granted)

    assert cipher.decrypt(own, "own") == b"own"
    with pytest.raises(cipher.WrongKeyError):
        cipher.decrypt(other, "other")
    monkeypatch.setenv(RUN_KEYS, granted.replace("/r1=", "/r2="))
    assert cipher.decrypt(other, "other") is None


def test_a_bucket_gets_nothing_plain_and_old_bundles_open_after_rotation(bars, bucket, monkeypatch):
    arguments = (*TOY, bars, *ONCE, f"store={bucket}", "output=json")
    result = spotswarm(*arguments).record
    spotswarm(*TOY, "task=promote", f"run={result['run_id']}", f"store={bucket}", "name=live")
    run, bundle = Store.at(bucket) / result["run_id"], f"{bucket}/{result['run_id']}/bundle"
    assert plain_files(run) == plain_files(Store.at(bucket) / "promoted/live/bundles") == []
    assert not cipher.is_encrypted(Path(result["bundle"], "weights.safetensors").read_bytes())
    stored = {name: run.read_as_stored(name) for name in run.list(recursive=True)}

    old_id = cipher.newest_key_id()
    for keys in (NEW, ""):
        monkeypatch.setenv(KEYS, keys)
        refused = spotswarm(*arguments)
        assert refused.code == 2 and f"encrypted under the key {old_id}" in refused.err
    assert stored == {name: run.read_as_stored(name) for name in run.list(recursive=True)}

    monkeypatch.setenv(KEYS, f"{NEW} {OLD}")
    assert runner.load(bundle).predict(runner.read_bars("bars.parquet")).num_rows
    assert spotswarm(*arguments).record["weights_sha256"] == result["weights_sha256"]

    weights = bytearray(run.read_as_stored("bundle/weights.safetensors"))
    weights[-20] ^= 1
    run.write("bundle/weights.safetensors", bytes(weights))
    with pytest.raises(DamagedError, match=r"weights\.safetensors is damaged"):
        runner.load(bundle)


def test_without_a_bucket_nothing_plain_travels_either_way(bars, folder, monkeypatch):
    arguments = [TOY[2], bars, *ONCE]
    (job,) = Composer(TOY[1]).jobs(arguments)
    run, sent = Run.of(job, load_bars(job.dataset)), folder / "sent"
    run.folder.write("notes", b"begun here")
    stage(sent, [run])
    stage_progress(sent, "runs", [run.id])
    assert plain_files(run.folder) == ["notes"] and plain_files(Store.at(sent / "inbox")) == []

    with monkeypatch.context() as node:
        node.setenv(RUN_KEYS, run_keys(scopes_of(sent))[RUN_KEYS])
        node.delenv(KEYS)
        runs = unstage(sent, str(sent / "inbox"))
        execute_all(runs, Caller(), lambda run, error: None, threading.Event())
    assert plain_files(Store.at(sent / "inbox")) == []

    shutil.copytree(sent / "inbox" / run.id, run.folder.root, dirs_exist_ok=True)
    result = spotswarm(*TOY[:2], *arguments, "output=json").record
    monkeypatch.delenv(KEYS)
    assert result["resumed"] and runner.load(result["bundle"]).bars_needed


@pytest.mark.parametrize(
    ("keys", "said"), [("", "encrypt=true needs a key"), ("a passphrase", "64 hexadecimal")]
)
def test_a_missing_or_unreadable_key_is_refused(keys, said, monkeypatch):
    monkeypatch.setenv(KEYS, keys)
    answer = spotswarm("encrypt=true")
    assert answer.code == 2 and said in answer.err and "passphrase" not in answer.err

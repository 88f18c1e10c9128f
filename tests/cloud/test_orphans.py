"""task=status skips SkyPilot only where it would find nothing."""

import os
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from runner.cloud.orphans import find_orphans, history_stamp
from runner.cloud.providers import PROVIDERS
from runner.ledger.ledger import Ledger
from tests.drive import spawned, spotswarm
from tests.rehearsal import runpod_api
from tests.rehearsal.account import Account

# SkyPilot's own code writes its database, and says after each step what its stamp is.
HISTORY = """
import json, types
import sky
from sky import global_user_state as state
from runner.cloud.orphans import history_stamp

def launch(name):
    resources = sky.Resources()
    handle = types.SimpleNamespace(launched_nodes=1, launched_resources=resources)
    task = {"run": "python3 -m runner.cloud.machine"}
    state.add_or_update_cluster(name, handle, {resources}, ready=True, task_config=task)

stamps = []
for name in ("swarm-0123abcd-1", "train", "train"):
    launch(name)
    stamps.append(history_stamp())
    state.remove_cluster(name, terminate=True)
    stamps.append(history_stamp())
print(json.dumps(stamps))
"""


@pytest.fixture
def pods(tmp_path, monkeypatch):
    """RunPod is set up, and lists what this list holds."""
    listed = []
    monkeypatch.setattr(runpod_api, "_user", lambda account: {"pods": listed})
    server = runpod_api.server(Account(None), "127.0.0.1", 0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("RUNPOD_API_BASE_URL", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HOME", str(tmp_path))
    give(runpod_api.API_KEY)
    yield listed
    server.shutdown()
    server.server_close()


def give(key):
    file = Path.home() / ".runpod/config.toml"
    file.parent.mkdir(exist_ok=True)
    file.write_text(f'[default]\napi_key = "{key}"\n')


def test_status_imports_skypilot_only_when_there_may_be_a_machine(pods, monkeypatch):
    for name in ("runner.cloud.backends.skypilot.orphans", "sky"):
        monkeypatch.setitem(sys.modules, name, None)
    answer = spotswarm("task=status")
    assert (answer.code, answer.err) == (0, "")
    pods.append({"id": "forgotten"})
    with pytest.raises(ImportError, match="orphans"):
        spotswarm("task=status")


def test_a_refused_key_or_a_damaged_database_is_no_proof_of_nothing(pods):
    assert PROVIDERS["runpod"].api.is_empty() and not history_stamp()
    give("revoked")
    (Path.home() / ".sky").mkdir()
    (Path.home() / ".sky/state.db").write_text("not a database")
    assert not PROVIDERS["runpod"].api.is_empty() and history_stamp()


def test_a_history_is_read_again_until_it_shows_nothing_and_whenever_it_changes(pods, monkeypatch):
    history, read, warnings = Path.home() / ".sky/state.db", [], ["A cluster is forgotten."]
    history.parent.mkdir()
    history.write_text("one")
    reader = SimpleNamespace(adopt_all=read.append, forgotten=lambda *_: list(warnings))
    monkeypatch.setattr("runner.cloud.backends.skypilot.orphans", reader, raising=False)
    assert [find_orphans(Ledger()) for _ in range(2)] == [warnings] * 2
    warnings.clear()
    assert [find_orphans(Ledger()) for _ in range(2)] == [[]] * 2 and len(read) == 3
    history.write_text("another")
    assert find_orphans(Ledger()) == [] and len(read) == 4


def test_the_stamp_changes_with_each_cluster_that_comes_or_goes(tmp_path):
    env = os.environ | {"HOME": str(tmp_path), "SKYPILOT_DISABLE_USAGE_COLLECTION": "1"}
    stamps = spawned(HISTORY, command=(sys.executable, "-c"), env=env).record
    assert all(stamps) and len(set(stamps)) == 6

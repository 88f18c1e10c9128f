"""task=status skips SkyPilot only where it would find nothing."""

import os
import sys
import threading
from pathlib import Path

import pytest

from runner.cloud.glance import NO_HISTORY, history_digest, runpod_is_empty
from tests.drive import spawned, spotswarm
from tests.rehearsal import runpod_api
from tests.rehearsal.account import Account

# SkyPilot's own code writes its database, and says after each step what a glance makes of it.
HISTORY = """
import json, types
import sky
from sky import global_user_state as state
from runner.cloud.glance import history_digest

def launch(name):
    resources = sky.Resources()
    handle = types.SimpleNamespace(launched_nodes=1, launched_resources=resources)
    task = {"run": "python3 -m runner.cloud.machine"}
    state.add_or_update_cluster(name, handle, {resources}, ready=True, task_config=task)

digests = []
for name in ("swarm-0123abcd-1", "train", "train"):
    launch(name)
    digests.append(history_digest())
    state.remove_cluster(name, terminate=True)
    digests.append(history_digest())
print(json.dumps(digests))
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
    for name in ("runner.cloud.outside", "sky"):
        monkeypatch.setitem(sys.modules, name, None)
    answer = spotswarm("task=status")
    assert (answer.code, answer.err) == (0, "")
    pods.append({"id": "forgotten"})
    with pytest.raises(ImportError, match="outside"):
        spotswarm("task=status")


def test_a_refused_key_or_a_damaged_database_is_no_proof_of_nothing(pods):
    assert runpod_is_empty() and history_digest() == NO_HISTORY
    give("revoked")
    (Path.home() / ".sky").mkdir()
    (Path.home() / ".sky/state.db").write_text("not a database")
    assert not runpod_is_empty() and history_digest() is None


def test_a_glance_sees_each_cluster_and_each_launch_by_hand(tmp_path):
    env = os.environ | {"HOME": str(tmp_path), "SKYPILOT_DISABLE_USAGE_COLLECTION": "1"}
    digests = spawned(HISTORY, command=(sys.executable, "-c"), env=env).record
    ours, by_hand, again = digests[1::2]
    assert digests[::2] == [None] * 3
    assert ours == NO_HISTORY and by_hand and again and by_hand != again

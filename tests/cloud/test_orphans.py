"""task=status skips SkyPilot only where it would find nothing."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from runner.cloud.orphans import find_orphans, history_stamp
from runner.ledger.ledger import Ledger
from tests.cloud.samples import give_key
from tests.drive import spawned, spotswarm
from tests.rehearsal.account import Rental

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


def test_status_imports_skypilot_only_when_there_may_be_a_machine(keyed, monkeypatch):
    for name in ("runner.cloud.backends.skypilot.orphans", "sky"):
        monkeypatch.setitem(sys.modules, name, None)
    answer = spotswarm("task=status")
    assert (answer.code, answer.err) == (0, "")
    keyed.rent(Rental("runpod", "forgotten", "NVIDIA L4", 1, False, 0.4), (), {})
    with pytest.raises(ImportError, match="orphans"):
        spotswarm("task=status")


def test_a_refused_key_or_a_damaged_database_is_no_proof_of_nothing(keyed, home):
    give_key(home, key="revoked")
    answer = spotswarm("task=status")
    assert answer.code == 0 and "Could not look for forgotten machines" in answer.err
    assert not history_stamp()
    (home / ".sky/state.db").write_text("not a database")
    assert history_stamp()


def test_a_history_is_read_again_until_it_shows_nothing_and_whenever_it_changes(keyed, monkeypatch):
    history, read, warnings = Path.home() / ".sky/state.db", [], ["A cluster is forgotten."]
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

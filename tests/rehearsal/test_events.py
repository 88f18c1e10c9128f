"""A rental as another program follows it."""

import json
import shutil

from runner.credentials import KEYS
from runner.store import cipher
from runner.store.files import Store
from tests.drive import ROOT
from tests.rehearsal.user import AT_VAST

EPOCHS = 400


def test_events_go_on_across_a_preemption_and_a_kill_of_the_command(user):
    user.env[KEYS] = "ab" * 32
    mine = shutil.copytree(ROOT / "tests/program/model", user.folder / "mine/model").parent
    job = ("--config-dir", str(mine), "model=moody", "model.params.mood=slow", "search=none")
    job += (*AT_VAST, f"train.epochs={EPOCHS}", "train.checkpoint_seconds=1")

    def start(*words):
        return user.program("spotswarm", *words, f"store={user.store}", "output=events")

    first = start(*job)
    first.wait_for("an epoch", lambda: '"event": "epoch"' in first.printed, every=0.5)
    user.cloud.leave_exited(*user.pods())
    first.wait_for("a second machine", lambda: len(user.rentals()) == 2)
    first.process.kill()
    first.process.wait()
    seen = [json.loads(line) for line in first.printed.split("\n")[:-1]]
    seen += start(*job, f"after={seen[-1]['seq']}").records()

    def told(kind, key):
        return [event[key] for event in seen if event["event"] == kind]

    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert told("epoch", "epoch") == list(range(1, EPOCHS + 1))
    assert told("log", "text").count("feeling slow") == 2 == len(user.rentals())
    assert told("ended", "state") == ["done"] and seen[-1]["cost_usd"] > 0
    assert abs(seen[-1]["cost_usd"] - told("result", "record")[0]["cost_usd"]) < 1e-5
    assert start("task=logs", f"run={seen[0]['job']}").records() == seen

    store = Store.at(user.store)
    files = [name for name in store.sizes() if "/events/" in name or name.startswith("jobs/")]
    assert files and all(cipher.is_encrypted(store.read_as_stored(name)) for name in files)
    assert not any("feeling" in heartbeat.log for heartbeat in user.heartbeats())
    user.assert_all_is_settled()

"""RunPod has no clusters, so two nodes are two homes on loopback, started as SkyPilot would."""

import subprocess
import sys
import time
import uuid
from pathlib import Path

import yaml

from runner.cloud.agent.guard import Deadlines, NodeState
from runner.cloud.agent.heartbeat import heartbeat_folder, read_heartbeats
from runner.cloud.agent.install import ALLOW_CPU
from runner.hardware import cores
from runner.search.on_ray.nodes import PORT
from tests.drive import TOY, bars_file, spawned, wait_for
from tests.rehearsal.marks import marked

JOB = (*TOY, "search.trials=4", "search.prune=false", "train.epochs=2")
JOB += ("train.steps_per_epoch=10", "model.params.pause=0.5")
JOB += (f"search.threads={cores()}",)  # so that one trial fills a node
RENT = ("gpu=t4", "gpu.nodes=2", "plan.hours=0.1", "plan.prices=reference")
STRANGER = f"from ray._raylet import GcsClient; GcsClient('127.0.0.1:{PORT}').get_all_node_info(5)"


def test_two_nodes_share_one_search_and_end_together(cloud, tmp_path):
    store, steps = f"{cloud.store}/{uuid.uuid4().hex}", tmp_path / "steps"
    job = (*JOB, bars_file(tmp_path / "bars.parquet"), f"model.params.log={steps}")
    job += (f"store={store}", "output=json")
    at_home = {"cwd": tmp_path, "env": cloud.env | {"SPOTSWARM_HOME": str(tmp_path / "ledger")}}
    written = spawned(*job, *RENT, "task=plan", "plan.write=task", **at_home)
    assert written.code == 0, written.err
    task = yaml.safe_load((tmp_path / "task/task.yaml").read_text())
    assert task["num_nodes"] == 2

    env = cloud.env | task["envs"] | {ALLOW_CPU: "1", "SKYPILOT_NODE_IPS": "127.0.0.1\n127.0.0.1"}
    env |= {"SPOTSWARM_LAUNCH": "swarm-00000002", "SPOTSWARM_LEG": "1"}
    homes = [tmp_path / "head", tmp_path / "other"]
    with marked(env) as (env, processes):
        nodes = [start(rank, home, task["workdir"], env) for rank, home in enumerate(homes)]
        wait_for(lambda: steps.exists() or nodes[0].poll() is not None)
        stranger = env | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "guessed"}
        refused = spawned("-c", STRANGER, command=[sys.executable], env=stranger)
        codes = [node.wait(600) for node in nodes]
        left = [" ".join(process.cmdline()[1:]) for process in processes()]

    logs = [NodeState(home / ".spotswarm").log.read_text() for home in homes]
    assert codes == [0, 0] and "Error" not in logs[1], logs
    assert refused.code and "Authentication" in refused.err, refused.err
    assert left == ["-m runner.cloud.agent.heartbeat"]
    assert {Path(line.split()[2]) for line in steps.read_text().splitlines()} == set(homes)
    assert [
        beat.outcome for beat in read_heartbeats(heartbeat_folder(store, "swarm-00000002"))
    ] == ["done"]
    record = spawned(*job, **at_home).record
    assert [trial["status"] for trial in record["trials"]] == ["done"] * 4
    assert record["parallel"] == 2


def start(rank, home, workdir, env):
    """As set-up would have left it, but with no guard, which would have no provider to ask."""
    home.mkdir()
    (home / "spotswarm-venv").symlink_to(sys.prefix)
    now = time.time()
    NodeState(home / ".spotswarm").open(
        Deadlines(now, now + 900, 90, "127.0.0.1" if rank else None)
    )
    return subprocess.Popen(
        [sys.executable, "-m", "runner.cloud.machine", "run"],
        cwd=workdir,
        env=env | {"HOME": str(home), "SKYPILOT_NODE_RANK": str(rank)},
    )

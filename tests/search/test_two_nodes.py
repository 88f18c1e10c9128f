"""A search on a Ray cluster whose nodes share only the S3 store. One of them dies."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from runner.search.journal import Journal
from runner.store.files import Store
from tests.drive import SPOTSWARM, TOY, need, spawned, wait_for

RAY = Path(sys.executable).with_name("ray")
JOB = (*TOY, "search.trials=3", "search.prune=false", "train.epochs=3", "output=json")
JOB += ("train.steps_per_epoch=20", "model.params.pause=0.25", "train.checkpoint_seconds=0.3")

# What `ray start --address` does. That command refuses to while Ray is held to loopback.
JOIN = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
params = RayParams(
    gcs_address=f"127.0.0.1:{sys.argv[1]}", node_ip_address="127.0.0.1", num_cpus=1,
    object_store_memory=10**8, min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=0,
)
node = Node(params, head=False)
print("Ray runtime started", flush=True)
signal.pause()
"""


@contextmanager
def node(command, environment, log):
    """Start a node, and yield a function that kills all its processes."""
    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)

    def family():
        with suppress(psutil.Error):
            return [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]
        return []

    def kill():
        for member in family():
            with suppress(psutil.Error):
                member.kill()
        process.wait()

    try:
        wait_for(lambda: "Ray runtime started" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield kill
    finally:
        if process.poll() is None:
            kill()


@pytest.fixture
def cluster(s3_server, tmp_path):
    """The head's address, the environment of its machine, and a way to kill the other node."""
    unshare = need("unshare", "-rm", "true")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory(dir="/tmp") as disk, ExitStack() as nodes:
        environment = os.environ | {"HOME": disk, "TMPDIR": disk, "OMP_NUM_THREADS": "1"}
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        environment["RAY_health_check_failure_threshold"] = "3"
        # Without that file in HOME, Ray would ask the clouds' metadata addresses who they are.
        silent = 'echo {} >"$HOME/ray_bootstrap_config.yaml" && cd && exec "$@"'
        head = ["sh", "-c", silent, "sh", RAY, "start", "--block", "--head", f"--port={port}"]
        head += ["--num-cpus=1", "--object-store-memory=100000000", "--include-dashboard=false"]
        head += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
        nodes.enter_context(node(head, environment, tmp_path / "head.log"))
        # The second node gets a disk of its own, mounted over all that the first one writes to.
        own_disk = f'mount -t tmpfs none "$HOME" && mount -t tmpfs none "{tmp_path}" && {silent}'
        other = [unshare, "-rm", "sh", "-c", own_disk, "sh", sys.executable, "-c", JOIN, str(port)]
        kill = nodes.enter_context(node(other, environment, tmp_path / "other.log"))
        yield f"search.address=127.0.0.1:{port}", environment, kill


def test_the_search_outlives_a_node(cluster, bucket, bars):
    address, environment, kill = cluster
    refused = spawned(*JOB, bars, address, "train.steps_per_epoch=100000", env=environment)
    assert refused.code == 1 and "cannot see" in refused.err, refused.err

    def both_have_checkpoints():
        names = Store.at(bucket).list(recursive=True)
        busy = {n.split("/")[2] for n in names if "/checkpoints/" in n and "manifest" in n}
        return len(busy) == 2 or driver.poll() is not None

    command = [*SPOTSWARM, *JOB, bars, address, f"store={bucket}"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as driver:
        wait_for(both_have_checkpoints)
        kill()
        record = json.loads(driver.communicate(timeout=600)[0])

    trials = Journal(Store.at(bucket) / record["run_id"]).read().values()
    assert [(trial.status, trial.steps) for trial in trials] == [("done", 60)] * 3
    assert sum(trial.resumed_step > 0 for trial in trials) == 1
    assert record["parallel"] == 2

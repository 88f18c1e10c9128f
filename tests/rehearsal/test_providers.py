"""Only RunPod has a stand-in. For the others, SkyPilot can at least check and price our tasks."""

import json
import socket
import subprocess
import sys
import uuid
from pathlib import Path

from runner.cloud.providers import PROVIDERS
from tests.cloud.samples import write_catalogs
from tests.rehearsal.client import PORT_VARIABLE
from tests.rehearsal.marks import marked

ROOT = Path(__file__).parents[2]
# SkyPilot downloads any of these that is missing.
SIDE_TABLES = {
    "common/accelerators.csv": "AcceleratorName,Clouds\n",
    "common/metadata.csv": "GPU,MemoryGB,Manufacturer\n",
    "aws/az_mappings-default.csv": (
        "AvailabilityZone,AvailabilityZoneName\nuse1-az1,us-east-1a\nuse1-az2,us-east-1b\n"
    ),
}


def test_skypilot_accepts_our_task_for_every_provider_at_no_more_than_our_price(cloud, tmp_path):
    write_catalogs(tmp_path)
    for name, text in SIDE_TABLES.items():
        file = tmp_path / ".sky/catalogs/v8" / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)
    allowed = [provider.cloud for provider in PROVIDERS.values()]
    (tmp_path / ".sky/config.yaml").write_text(json.dumps({"allowed_clouds": allowed}))
    env = {name: value for name, value in cloud.env.items() if not name.startswith("AWS_")}
    done = subprocess.run(
        [sys.executable, "-m", "tests.rehearsal.optimise"],
        cwd=ROOT,
        env=env | {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    chosen = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    lacking = {
        shape: PROVIDERS.keys() - {each["provider"] for each in chosen if each["shape"] == shape}
        for shape in ("plain", "two cards", "three nodes", "image")
    }
    assert lacking == {
        "plain": set(),
        "two cards": {"digitalocean"},  # its machines have one or eight
        "three nodes": {"runpod", "vast"},
        "image": set(),
    }
    assert all(each["same"] and each["skypilots"] <= each["ours"] + 1e-9 for each in chosen), chosen


def test_the_server_that_we_start_has_none_of_our_secrets(cloud, tmp_path):
    names = ("SPOTSWARM_KEYS", "SPOTSWARM_LEDGER_URL", "SPOTSWARM_NOTIFY", "VAULT_TOKEN")
    secret = uuid.uuid4().hex
    with socket.create_server(("127.0.0.1", 0)) as free:
        env = cloud.env | {"HOME": str(tmp_path), PORT_VARIABLE: str(free.getsockname()[1])}
    script = (
        "from runner.cloud import skypilot; skypilot.wake(); print(skypilot.launch_request('a'))"
    )
    with marked(env | dict.fromkeys(names, secret)) as (env, processes):
        done = subprocess.run(
            [sys.executable, "-c", script], cwd=ROOT, env=env, capture_output=True, text=True
        )
        assert done.stdout.strip() == "(False, None)", done.stderr
        inherited = [process.environ() for process in processes()]
    assert inherited and not any(secret in each.values() for each in inherited)
    assert not any(secret.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())

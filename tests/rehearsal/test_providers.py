"""Only RunPod has a stand-in. For the others, SkyPilot can at least check and price our tasks."""

import json
import subprocess
import sys
from pathlib import Path

from runner.cloud.providers import PROVIDERS
from tests.cloud.samples import write_catalogs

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
        cwd=Path(__file__).parents[2],
        env=env | {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true"},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    chosen = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    assert {each["provider"] for each in chosen} == set(PROVIDERS)
    assert all(each["same"] and each["skypilots"] <= each["ours"] + 1e-9 for each in chosen), chosen

"""The sandbox's only network: a bridge with no route out, and what keeps software from trying."""

from pathlib import Path

from tests.rehearsal.programs import RehearsalError, run

BRIDGE = "rehearsal0"
SUBNET = "10.77.0"
CLIENT_ADDRESS = f"{SUBNET}.1"
RUNPOD_PORT, VAST_PORT, AWS_PORT = 8700, 8701, 8702
AWS_ENDPOINTS = tuple(f"AWS_ENDPOINT_URL_{name}" for name in ("SAGEMAKER", "PRICING", "LOGS"))

# For the client and the pods alike.
OFFLINE_ENV = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RUNPOD_API_BASE_URL": f"http://{CLIENT_ADDRESS}:{RUNPOD_PORT}",
    "VAST_URL": f"http://{CLIENT_ADDRESS}:{VAST_PORT}",
    **dict.fromkeys(AWS_ENDPOINTS, f"http://{CLIENT_ADDRESS}:{AWS_PORT}"),
    "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
}


def silence_ray(home: Path) -> None:
    # Without this file Ray asks the clouds' metadata addresses, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")


def build_bridge() -> None:
    if run("ip", "route", "show", "table", "all"):
        raise RehearsalError("This is not a new network namespace. Use: python -m tests.rehearsal")
    run("ip", "link", "set", "lo", "up")
    # Left alone, a bridge borrows a port's hardware address and changes it when that pod goes.
    run("ip", "link", "add", BRIDGE, "address", "02:00:00:00:00:01", "type", "bridge")
    run("ip", "address", "add", f"{CLIENT_ADDRESS}/24", "dev", BRIDGE)
    run("ip", "link", "set", BRIDGE, "up")

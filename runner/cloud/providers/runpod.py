"""RunPod, with its network volumes and its list of pods."""

import json
import os
import tomllib
from pathlib import Path

from runner.cloud.providers.base import Provider

_KEY = "~/.runpod/config.toml"
_ANSWER_SECONDS = 5


class _Pods:
    noun = "pod"

    def machines(self) -> dict[str, tuple[str, bool]]:
        """SkyPilot's own status call fails on a pod that has exited."""
        from sky.provision.runpod import utils

        pods = utils.list_instances()
        return {key: (pod["name"], pod["status"] != "EXITED") for key, pod in pods.items()}

    def remove(self, machine: str) -> None:
        from sky.provision.runpod import utils

        utils.remove(machine)

    def is_empty(self) -> bool:
        """Asked as RunPod's own client would, which takes seconds to import."""
        import urllib.request  # every command loads this file, and few need HTTP
        from http.client import HTTPException

        address = os.environ.get("RUNPOD_API_BASE_URL", "https://api.runpod.io")
        try:
            key = tomllib.loads(Path(_KEY).expanduser().read_text())["default"]["api_key"]
            request = urllib.request.Request(
                f"{address}/graphql",
                json.dumps({"query": "query { myself { pods { id } } }"}).encode(),
                {"Content-Type": "application/json", "User-Agent": "spotswarm"},
            )
            request.add_unredirected_header("Authorization", f"Bearer {key}")
            with urllib.request.urlopen(request, timeout=_ANSWER_SECONDS) as answer:
                reply = json.load(answer)
            return "errors" not in reply and reply["data"]["myself"]["pods"] == []
        except (OSError, HTTPException, ValueError, KeyError, TypeError):
            return False


RUNPOD = Provider(
    "RunPod",
    "runpod",
    billing_seconds=1,
    keys=(_KEY,),
    sign_in="run: runpod config",
    sdk="runpod",
    several_nodes=False,
    volume_type="runpod-network-volume",
    choose_zone=True,
    api=_Pods(),
)

"""Points SkyPilot's test of being online, and its calls about volumes, at the stand-in.

The jobs controller makes that test before each poll, and while it fails a job stays RUNNING for
ever. This file is copied into the client's home, so it imports nothing from the repository.
"""

import os

from sky.adaptors import runpod
from sky.backends import backend_utils
from sky.server import plugins


class ProbeTheStandIn(plugins.BasePlugin):
    def install(self, extension_context: plugins.ExtensionContext) -> None:
        # In place, so that a SkyPilot that renames this private list fails here and now.
        backend_utils._TEST_IP_LIST[:] = [os.environ["RUNPOD_API_BASE_URL"]]
        assert runpod._REST_BASE
        runpod._REST_BASE = f"{os.environ['RUNPOD_API_BASE_URL']}/v1"

"""A look for forgotten machines that does without SkyPilot, whose import takes seconds.

It can only say that there is certainly nothing new. In any doubt, `outside` has to look.
"""

import hashlib
import json
import os
import sqlite3
import tomllib
import urllib.request
from contextlib import closing
from http.client import HTTPException
from pathlib import Path

from runner.cloud.providers import PROVIDERS

NO_HISTORY = ""
_RUNPOD_SECONDS = 5
_BY_HAND = """
SELECT cluster_hash, usage_intervals FROM cluster_history
WHERE last_creation_yaml LIKE '%runner.cloud.machine%' AND name NOT GLOB ?
ORDER BY cluster_hash
"""
_OUR_LEG = f"swarm-{'[0-9a-f]' * 8}-[0-9]*"


def history_digest() -> str | None:
    """Of what plain SkyPilot has rented with our task files. None if it may have a cluster now."""
    file = Path(os.environ.get("SKY_RUNTIME_DIR", "~"), ".sky/state.db").expanduser().absolute()
    if not file.exists():
        return NO_HISTORY
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as db:
            if db.execute("SELECT 1 FROM clusters").fetchone():
                return None
            rows = db.execute(_BY_HAND, [_OUR_LEG]).fetchall()
    except sqlite3.Error:
        return None
    return hashlib.sha256(repr(rows).encode()).hexdigest() if rows else NO_HISTORY


def runpod_is_empty() -> bool:
    """Asked as RunPod's own client would, which is as slow to import."""
    address = os.environ.get("RUNPOD_API_BASE_URL", "https://api.runpod.io")
    try:
        settings = tomllib.loads(Path(PROVIDERS["runpod"].keys[0]).expanduser().read_text())
        request = urllib.request.Request(
            f"{address}/graphql",
            json.dumps({"query": "query { myself { pods { id } } }"}).encode(),
            {"Content-Type": "application/json", "User-Agent": "spotswarm"},
        )
        request.add_unredirected_header("Authorization", f"Bearer {settings['default']['api_key']}")
        with urllib.request.urlopen(request, timeout=_RUNPOD_SECONDS) as answer:
            reply = json.load(answer)
        return "errors" not in reply and reply["data"]["myself"]["pods"] == []
    except (OSError, HTTPException, ValueError, KeyError, TypeError):
        return False

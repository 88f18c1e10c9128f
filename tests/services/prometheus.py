"""Debian's Prometheus and promtool."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from tests.services.programs import free_port, get, running, unpacked_from_debian


def install() -> Path:
    """The folder of both programs, fetched the first time."""
    return unpacked_from_debian("prometheus") / "usr/bin"


@contextmanager
def serve(config: Path) -> Iterator[str]:
    """Yield its URL. Its data and its log go beside `config`."""
    address = f"127.0.0.1:{free_port()}"
    options = (f"--config.file={config}", f"--web.listen-address={address}")
    command = [install() / "prometheus", *options, "--storage.tsdb.path=data"]
    with running(command, config.parent, lambda: get(f"http://{address}/-/ready")):
        yield f"http://{address}"


def query(url: str, expression: str) -> list[dict[str, Any]]:
    answer = get(f"{url}/api/v1/query?{urlencode({'query': expression})}")
    return json.loads(answer)["data"]["result"]

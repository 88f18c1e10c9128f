"""The variables that SkyPilot's local server, and our calls to it, run with."""

import os
from collections.abc import Mapping

from runner.credentials import KEYS, LEDGER_URL, MACHINE_KEY, MLFLOW, NOTIFY, RUN_KEYS, TOKEN

_NOT_FOR_SKYPILOT = (
    *(KEYS, RUN_KEYS, MACHINE_KEY, LEDGER_URL, NOTIFY, TOKEN),
    *("PGPASSWORD", "VAULT_TOKEN", *MLFLOW),
)


def server_environment() -> dict[str, str]:
    """SkyPilot's server outlives us, and hands its environment to all that it starts."""
    return {name: value for name, value in os.environ.items() if name not in _NOT_FOR_SKYPILOT}


def bypassing_proxy(environment: Mapping[str, str]) -> dict[str, str]:
    """The variables that keep requests to SkyPilot's local server away from a proxy."""
    given = environment.get("no_proxy", environment.get("NO_PROXY", ""))
    hosts = dict.fromkeys([*filter(None, given.split(",")), "localhost", "127.0.0.1", "0.0.0.0"])
    return {} if given == "*" else dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(hosts))

"""The script that a container runs each time it starts, where we write its start command."""

import base64
import gzip
import json
import shlex
from importlib.resources import files

from runner.cloud.agent.guard import WATCHDOG
from runner.cloud.providers.market import SelfService

# The loop outlives a watchdog that is killed. An image without Python gets one.
_WATCH = """mkdir -p ~/.spotswarm; echo {code} | base64 -d | gzip -d > ~/.spotswarm/{file}
(while :; do command -v python3 || {{ apt-get update; apt-get install -y python3; }}
python3 -I ~/.spotswarm/{file} {terms}; sleep 5
done) >> ~/.spotswarm/watchdog.log 2>&1 < /dev/null &
"""
_LET_IN = """mkdir -p ~/.ssh; printf '\\n%s\\n' {key} >> ~/.ssh/authorized_keys
chmod 700 ~/.ssh; chmod 600 ~/.ssh/authorized_keys
"""


def watchdog_script(service: SelfService, start_by: float, end_by: float) -> str:
    """Ends the machine at `end_by`, or at `start_by` if no guard runs then. Both are Unix times."""
    code = gzip.compress((files(__package__) / WATCHDOG).read_bytes())
    terms = [
        int(start_by),
        int(end_by),
        service.id_variable,
        service.key_variable,
        service.requests,
    ]
    encoded = base64.b64encode(code).decode()
    return _WATCH.format(code=encoded, file=WATCHDOG, terms=shlex.quote(json.dumps(terms)))


def ssh_key_script(public_key: str) -> str:
    return _LET_IN.format(key=shlex.quote(public_key.strip()))

"""The script that a container runs each time it starts, where we write its start command."""

import ast
import base64
import gzip
import json
import re
import shlex
from importlib.resources import files

from runner.cloud.agent.guard import WATCHDOG
from runner.cloud.providers.market import KEPT_STORE, SelfService

# The loop outlives a watchdog that is killed. An image without Python gets one.
_WATCH = """mkdir -p ~/.spotswarm; echo {code} | base64 -d | gzip -d > ~/.spotswarm/{file}
(while :; do command -v python3 || {{ apt-get update; apt-get install -y python3; }}
python3 -I ~/.spotswarm/{file} {terms}; sleep 5
done) >> ~/.spotswarm/watchdog.log 2>&1 < /dev/null &
"""
# Some hosts write authorized_keys under another owner, also later on, and sshd then ignores it.
_LET_IN = """mkdir -p ~/.ssh; (cd ~/.ssh; k={key}; f=authorized_keys
while :; do [ -O $f ] && grep -qF "$k" $f || {{ {{ cat $f; echo; echo "$k"; }} > new; mv -f new $f
chown "$(id -u)" ~ .; chmod go-w ~; chmod 700 .; chmod 600 $f; }}; sleep 3
done) > /dev/null 2>&1 < /dev/null &
"""


def watchdog_script(service: SelfService, start_by: float, end_by: float, keep: bool) -> str:
    """Ends the machine at `end_by`, or at `start_by` if no guard runs then. Both are Unix times.

    With `keep`, a machine whose work has not been fetched is only stopped.
    """
    code = gzip.compress(_without_prose((files(__package__) / WATCHDOG).read_text()).encode())
    requests = [service.end, [service.stop]]
    terms = [int(start_by), int(end_by), service.id_variable, service.key_variable, *requests]
    terms.append(KEPT_STORE if keep else None)
    encoded = base64.b64encode(code).decode()
    return _WATCH.format(code=encoded, file=WATCHDOG, terms=shlex.quote(json.dumps(terms)))


def ssh_key_script(public_key: str) -> str:
    return _LET_IN.format(key=shlex.quote(public_key.strip()))


def _without_prose(source: str) -> str:
    """Strip comments and docstrings, since Vast's start command has room for 4,048 characters."""
    return ast.unparse(ast.parse(re.sub(r'(?s)""".*?"""', "", source)))

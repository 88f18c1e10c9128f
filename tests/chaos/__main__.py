"""Strike real runs with faults, and count those that lose work. Needs root on Debian.

The runs are tiny searches on a disk, a bucket or an encrypted bucket, inside namespaces of their
own. `faults.py` has the kinds of fault, and `oracle.py` what must survive them. A command that
stops must also exit with 1, name the fix and print no traceback. Trials that train again because
their last copy was destroyed are counted apart. The last line is {"faults": n, "lost": n,
"retrained": n}, and the exit code is 1 if any is lost or a kind of fault never struck.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from runner import credentials
from tests.rehearsal import s3
from tests.rehearsal.programs import RehearsalError, exec_sealed, require_root, run

_INSIDE = "SPOTSWARM_CHAOS_INSIDE"
_USERS_OWN = (credentials.VAULT, credentials.KEYS, credentials.LEDGER_URL, credentials.NOTIFY)


def main():
    parser = argparse.ArgumentParser(prog="./just chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--short", action="store_true", help="each quick kind of fault once")
    parser.add_argument("--only", default="", help='scenarios with this text, such as "tft, Ray"')
    parser.add_argument("--fault", default="", help='faults with this text, such as "journal"')
    args = parser.parse_args()
    if os.environ.get(_INSIDE):
        return _campaign(args)
    try:
        require_root("it mounts disks and installs libfaketime")
        _install()
    except RehearsalError as error:
        parser.error(str(error))
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in _USERS_OWN and not name.startswith("AWS_")
    }
    environment |= {_INSIDE: "1", "AWS_EC2_METADATA_DISABLED": "true", "OMP_NUM_THREADS": "1"}
    exec_sealed(["-m", "tests.chaos", *sys.argv[1:]], environment)


def _faketime():
    return next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)


def _install():
    s3.install()
    if not (_faketime() and shutil.which("ip")):
        subprocess.run(["apt-get", "update"], capture_output=True)
        unattended = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        run("apt-get", "install", "--yes", "libfaketime", "iproute2", env=unattended)


def _campaign(args):
    from tests.chaos.campaign import Campaign, plan
    from tests.chaos.command import preload

    scenarios = [
        replace(scenario, faults=faults)
        for scenario in plan(args.seed, args.short)
        if args.only in str(scenario)
        and (faults := tuple(kind for kind in scenario.faults if args.fault in kind))
    ]
    preload()
    folder = Path(tempfile.mkdtemp(prefix="chaos"))
    campaign = Campaign(args.seed, folder, _faketime())
    campaign.run(scenarios)
    tally = campaign.tally
    for kind, number in sorted(tally.struck.items()):
        print(f"{number:5} {kind}")
    print(f"Trials trained again because their last copy was destroyed: {tally.excused}")
    for kind in tally.missed:
        print(f"Never struck: {kind}")
    failed = bool(tally.lost or tally.missed or not tally.struck)
    print(f"The commands' output is in {folder}") if failed else shutil.rmtree(folder)
    print(
        json.dumps({"faults": tally.struck.total(), "lost": tally.lost, "retrained": tally.excused})
    )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

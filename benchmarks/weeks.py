"""Eight weeks of the weekly routine on real NQ bars, from one repeated command.

Each week the file of bars grows. In the fourth, the command is killed during its refit and is
repeated. Further arguments are added to the command.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.searches import NQ
from runner.ingest.load import load_bars
from runner.judge.verdict import dollars
from runner.market.spec import DatasetSpec

COMMAND = (
    *("model=mamba2", "dataset=nq", "dataset.last_days=120", "search.trials=4", "train.epochs=8"),
    *("trading.flat_at_close=true", "refit=true", "promote=true", "output=json"),
)
SATURDAYS = [f"2024-{day}T00:00:00Z" for day in ("10-12", "10-19", "10-26", "11-02")]
SATURDAYS += [f"2024-11-{day}T00:00:00Z" for day in ("09", "16", "23", "30")]
KILLED_WEEK = 4


def start(folder, more):
    command = [sys.executable, "-m", "runner", *COMMAND, *more]
    env = os.environ | {"SPOTSWARM_HOME": str(folder / "home")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, env=env, text=True, **pipes)


def kill_in_refit(process):
    for line in process.stderr:
        if line.startswith("Training run"):
            time.sleep(3)
            break
    if process.poll() is not None:
        sys.exit("The command ended before it could be killed.")
    process.kill()
    process.communicate()


def row(saturday, record):
    live, rivals = record.get("live", {}).get("showing"), record.get("rivals")
    return {
        "week to": saturday[:10],
        "live model": live and live["run_id"],
        "live since": live and f"{live['start'][:10]}: {dollars(live['scores']['net_pnl_usd'])}",
        "run": record["run_id"],
        "verdict": record["verdict"],
        "new": dollars(record["test"]["net_pnl_usd"]),
        "old": rivals and dollars(rivals["promoted"]["scores"]["net_pnl_usd"]),
        "refit fault": record["refit"]["fault"],
        "promoted": record["promoted"],
        "text": record["promotion_text"],
    }


def main(folder, more):
    if not NQ.exists():
        sys.exit(f"{NQ} is not here.")
    bars, rows = load_bars(DatasetSpec(name="nq", path=str(NQ))), []
    (folder / "data").mkdir(exist_ok=True)
    for week, saturday in enumerate(SATURDAYS, 1):
        known = replace(bars, table=bars.table.slice(0, bars.row_after(saturday)), warnings=())
        (folder / "data/NQ.parquet").write_bytes(known.to_parquet())
        if week == KILLED_WEEK:
            kill_in_refit(start(folder, more))
        process = start(folder, more)
        out, err = process.communicate()
        if process.returncode:
            sys.exit(err)
        rows.append(row(saturday, json.loads(out)))
        print(" | ".join(str(cell) for cell in rows[-1].values()), flush=True)
    print(json.dumps({"weeks": rows}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])

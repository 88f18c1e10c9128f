"""Keep files of today's formats, made from generated bars, unless they are kept already."""

import json
import os
import shutil
import socket
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq

import runner
from runner import credentials
from runner.ledger.ledger import Ledger
from runner.ledger.tables import REVISION
from runner.market.sample import generate_bars
from runner.store import cipher, event_batches, tree
from runner.store.files import to_json
from runner.train.trainer import Trainer
from tests.drive import MODELS, bars_file, spotswarm, without_ray
from tests.formats.recipe import KEPT, KEY, fill_ledger, small, versions
from tests.program.projects import program

# These need a model's latest format.
NEWEST = ("search.ensemble=2", "trading.hours=03:00-00:10", "trading.flat_at_close=true")
TRADING = "trading.require_evidence=false"  # or else every model would stay flat


def keep_files(into):
    bars, table, predictions = bars_file("bars.parquet"), generate_bars(450, 1).to_table(), {}
    for model in (*MODELS, "trees"):
        for seed in range(20):  # until one whose positions vary, or they would prove little
            job = (bars, *small(model), "search=none", f"seed={seed}", *NEWEST, TRADING)
            bundle = spotswarm(*job).record["bundle"]
            predicted = runner.load(bundle).predict(table).drop_columns("timestamp").to_pydict()
            if "q50" in predicted or len(set(predicted["position"])) > 1:
                break
        shutil.copytree(bundle, into / "bundles" / model)
        predictions[model] = {"position": "".join("0+-"[p] for p in predicted.pop("position"))}
        predictions[model] |= {name: values[-3:] for name, values in predicted.items()}
    pq.write_table(table, into / "bars.parquet", compression="zstd", use_dictionary=False)

    # A finished search of one trial, promoted; then extended, and stopped in its second trial.
    search = (bars, *small("ppo"), "train.checkpoint_seconds=1e-6", "store=store")
    search += (TRADING, "dataset.feature_set=basic")  # as the older sets' runs have
    with without_ray():
        record = spotswarm(*search, "search.trials=1").record
        assert (
            spotswarm("task=promote", f"run={record['run_id']}", "name=m", "store=store").code == 0
        )
        with patch.object(Trainer, "_score", side_effect=KeyboardInterrupt):
            spotswarm(*search, "search.trials=2")
    skipped = shutil.ignore_patterns("report.html", "curves")
    shutil.copytree(Path("store", record["run_id"]), into / "run", ignore=skipped)
    shutil.copytree("store/promoted", into / "promoted")

    with patch.dict(os.environ, {credentials.KEYS: KEY}):
        (into / "encrypted").write_bytes(cipher.encrypt(b"kept", "scope"))
    return {"versions": versions(), "predictions": predictions, "run_id": record["run_id"]}


def keep_ledger(file):
    fill_ledger(Ledger(Path("ledger.sqlite").absolute()))
    with closing(sqlite3.connect("ledger.sqlite")) as db:
        db.executescript("PRAGMA page_size = 512; VACUUM")
    shutil.copy("ledger.sqlite", file)


def keep_events(folder):
    bars = bars_file("bars.parquet")
    spotswarm(bars, *small("ppo")[:-1], "search=none", "output=events", "store=told")
    shutil.copytree("told/jobs", folder / "jobs")


def keep_program(name):
    """A program's promoted refit, with its run."""
    script = "mkdir out; echo 1 > out/.w; cd $1; echo 2 > run; chmod +x run; ln -s run latest"
    job = (*program(script, "{dir}", outputs=["out"]), bars_file("bars.parquet"))
    assert spotswarm(*job, "refit=true", "promote=true", "name=m", "store=own").record["promoted"]
    shutil.rmtree("own/jobs")
    next(Path("own").glob("*/report.html")).unlink()
    shutil.make_archive(str(name), "xztar", "own")


def main():
    known = [json.loads(file.read_text())["versions"] for file in KEPT.glob("*.json")]
    with (
        tempfile.TemporaryDirectory() as scratch,
        chdir(scratch),
        patch.dict(os.environ, {"SPOTSWARM_HOME": f"{scratch}/home", "USER": "user"}, clear=True),
        patch.object(socket, "gethostname", return_value="host"),
    ):
        if versions() not in known:
            name, facts = KEPT / str(len(known) + 1), keep_files(Path("new").absolute())
            shutil.make_archive(str(name), "xztar", "new")
            name.with_suffix(".json").write_bytes(to_json(facts))
        if not (file := KEPT / f"ledger-{REVISION}.sqlite").exists():
            keep_ledger(file)
        if not (folder := KEPT / f"events-{event_batches.FORMAT}").exists():
            keep_events(folder)
        if not (name := KEPT / f"program-{tree.FORMAT}").with_suffix(".tar.xz").exists():
            keep_program(name)


if __name__ == "__main__":
    main()

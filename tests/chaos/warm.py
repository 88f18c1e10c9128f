"""Imported once, by the process that commands are forked from, so that each starts at once."""

import gc
from importlib import import_module

from runner.config.composer import Composer

for name in (
    "workflow.pipeline",
    "renting.rental",
    "kinds.refit",
    "kinds.network.causality",
    "tasks.run",
    "train.curves",
    "ledger.ledger",
):
    import_module(f"runner.{name}")
import_module("boto3")
import_module("lightgbm")
Composer().jobs(["search.trials=1"])
gc.freeze()

"""What the kept files are made from, and the versions that they must cover."""

import re
from pathlib import Path

from runner.ledger.records import Event, Launch, Offer, Place, Rental, RunShare, Submission, Volume

KEPT = Path(__file__).with_name("kept")
KEY = "5eed" * 16  # guards nothing but the kept file
EFFORT = ("train.epochs=2", "train.steps_per_epoch=2", "search.threads=1", "output=json")
_SMALL = {
    "mamba2": ("width=16", "layers=1", "state=2", "lookback=8"),
    "tft": ("hidden=8", "heads=1", "lookback=2"),
    "trees": ("max_depth=2", "min_data_in_leaf=40"),
    "dqn": ("width=4", "layers=1"),
    "ppo": ("width=4", "layers=1"),
}
_SOURCE = Path(__file__).parents[2] / "runner"
_VERSIONED = ("store/*.py", "search/journal.py", "search/worker.py", "predict/facts.py")
_VERSION = re.compile(r'^(?:\w*FORMAT = |VERSION = |_MAGIC = b"\\x89SWARM)(\d+)', re.MULTILINE)


def small(model):
    return (f"model={model}", *(f"model.params.{setting}" for setting in _SMALL[model]), *EFFORT)


def versions():
    """The format that each module writes today."""
    files = [file for each in (*_VERSIONED, "market/features.py") for file in _SOURCE.glob(each)]
    found = {file.stem: _VERSION.search(file.read_text()) for file in sorted(files)}
    del found["event_batches"], found["tree"]  # kept on their own, as the ledger is
    found["predictor"] = found.pop("facts")  # its name in the kept sets
    return {name: int(match[1]) for name, match in found.items() if match}


def fill_ledger(ledger):
    """One launch, which cost $0.33 and has ended, and one that still holds its $4."""
    place = Place("1x_RTX4090_SECURE", "US", "US-TX-3")
    offer = Offer("runpod", "rtx4090", "RTX4090", 1, True, 0.3, 1, (place,))
    runs = (RunShare("r0123456789a", "tft", 30, 1.0),)
    ended, under_way = (Launch(name, 0.0, "/runs", runs, (offer,), 4.0, 2.0) for name in "ab")
    ledger.reserve(ended, 50, 1)
    ended.submissions = [Submission(1, 0, 0.0, 7200.0, ending="done", ended=3600.0)]
    ended.rentals = [Rental("pod", 1, 0.0, 3600.0, False, 3600.0, True, "done", 0.3)]
    ended.volumes = [Volume("US-TX-3", 1, 0.0, 3600.0, 0.03)]
    ended.outcome = "done"
    ledger.save(ended, [Event(1.0, "launch", "Renting.")])
    ledger.reserve(under_way, 50, 1)

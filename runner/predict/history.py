"""Where a loaded model came from: its run, its verdict, and how its bars were read."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from runner.errors import SpotswarmError
from runner.ingest.frames import FRAME
from runner.store.bundle import model_sha256, parent_files
from runner.store.files import Store
from runner.store.results import read_result

# The `dataset` keys that also apply to a frame of later bars. The period's keys do not.
_READING = (
    *("timezone", "stamps", "clock_change", "resample", "spikes", "rolls"),
    *("exchange_zone", "hours"),
)
# These apply too if the model was trained on a frame, and not on a file.
_LAYOUT = ("columns", "date_order", "decimal", "price_scale", "symbol", "bad_rows", "conflicts")


@dataclass(frozen=True)
class History:
    run_id: str | None = None
    verdict: str | None = None
    verdict_text: str = "It has not been judged."
    reading: dict[str, Any] = field(default_factory=dict)  # keys of `dataset`
    fault: str | None = None  # what a refit's sanity check found

    @classmethod
    def of(cls, files: Mapping[str, bytes], stores: Sequence[Store]) -> "History":
        """Read a bundle's history. A store that has the run wins, as its verdict may be newer."""
        if not {"config.json", "provenance.json"} <= files.keys():
            return cls()
        dataset = json.loads(files["config.json"])["dataset"]
        reading = {key: dataset[key] for key in _READING}
        if dataset["path"] and dataset["path"].endswith(FRAME):
            reading |= {key: dataset[key] for key in _LAYOUT}
        judged = json.loads(files["provenance.json"])
        for store in stores:
            with suppress(SpotswarmError):  # a bundle also loads without its store
                result = read_result(store / judged["run_id"])
                if result and result["weights_sha256"] == model_sha256(files):
                    judged = result
                    break
        verdict = judged["verdict"]
        said = judged.get("verdict_text") or (verdict and f"Its verdict is {verdict}.")
        if parent := parent_files(files):
            of_parent = cls.of(parent, stores).verdict_text
            said = f"It is a refit, and has not been judged. Of its parent: {of_parent}"
        if fault := judged.get("fault"):
            said = f"It is a refit that fails its sanity check: {fault}. Do not trade it."
        return cls(judged["run_id"], verdict, said or cls.verdict_text, reading, fault)

"""Describes a model that goes live: to the rules, to the user and to the audit trail."""

import json
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal

from runner.errors import LedgerError
from runner.ingest.symbols import root_in_name
from runner.judge.verdict import is_too_good
from runner.ledger.records import Event
from runner.market.bars import SUSPECT
from runner.market.features import Scaler
from runner.store.bundle import PARENT, last_bar_of
from runner.store.files import Store
from runner.store.results import finished
from runner.wording import dated, duration
from runner.workflow.rules import Candidate, Meaning

log = logging.getLogger(__name__)


def about_live(bundle: Callable[[str], bytes | None], no_export: str | None) -> str:
    """How old a live model's last bar is, and why it has no export, if so."""
    if no_export:
        log.warning(no_export)
    return f"Its {age_of(bundle)}." + " It has no model.onnx." * bool(no_export)


def age_of(bundle: Callable[[str], bytes | None]) -> str:
    """A judged model has not trained on its last bars, which were for validation and the test."""
    last = last_bar_of(bundle)
    trained = json.loads(bundle("model.json") or b"{}").get("last_trained_bar", last)
    earlier = f", and it has trained on bars up to {trained[:10]}" * (trained[:10] < last[:10])
    return f"last bar is from {dated(last, time.time())}{earlier}"


def audit(kind: Literal["promotion", "refusal", "rollback"], text: str) -> None:
    """Add to the ledger's audit trail. If that fails, the store's history still has the change."""
    from runner.ledger.ledger import Ledger  # SQLAlchemy is slow to import

    try:
        Ledger().note(Event(time.time(), kind, text))
    except LedgerError as error:
        log.warning(f"This {kind} is missing from the audit trail. {error}")


def candidate_of(files: Mapping[str, bytes], store: Store) -> Candidate:
    """From a bundle's files alone, since its run may be gone and its code may be unknown here."""
    facts, config, provenance = (
        json.loads(files[f"{name}.json"]) for name in ("model", "config", "provenance")
    )
    judged = json.loads(files.get(f"{PARENT}/provenance.json", files["provenance.json"]))
    result = finished(store / provenance["run_id"])
    terms, target, path = facts["terms"], facts.get("target"), config["dataset"]["path"]
    named = path and root_in_name(path)
    instrument = (facts["instrument"] or named or "").upper()
    if named and named != instrument:  # dataset=es reads any file as ES
        instrument += f" from a file named {named}"
    test = judged["test"] or (result and result["test"])
    return Candidate(
        provenance["run_id"],
        Meaning(
            *(terms["tick_size"], terms["point_value"], terms["exchange_zone"]),
            duration(facts["interval_s"]),
            f"the column {target['name']}" if target else "the return",
            facts["horizon"],
            f"[{', '.join(facts['features'].get('own', ()))}]",
        ),
        instrument or None,
        Scaler(**facts["scaler"]).usual_price(terms["tick_size"]),
        facts["synthetic"],
        last_bar_of(files.get),
        is_refit="refit" in provenance,
        too_good=bool(test and not facts["synthetic"] and is_too_good(test)),
        suspects=tuple(
            provenance.get("suspects") or suspects_in(judged) or suspects_in(result or {})
        ),
    )


def suspects_in(record: Mapping[str, Any]) -> list[str]:
    """Those of a result or a provenance. Where it has no list of them, its texts name them."""
    texts = [*record.get("warnings", ()), record.get("verdict_text") or ""]
    return record.get("suspects") or [text for text in texts if SUSPECT in text]

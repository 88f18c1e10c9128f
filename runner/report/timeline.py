"""Where and when a run ran, as bars on one time axis."""

from collections.abc import Mapping, Sequence
from typing import Any

from runner.result import Result


def timeline(result: Result, rentals: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    spans = rentals or _attempts(result)
    first = min(span["began"] for span in spans)
    whole = max(1e-3, max(span["ended"] for span in spans) - first)
    bars = ((span, span["began"] - first, max(0, span["ended"] - span["began"])) for span in spans)
    return [{**span, "left": 100 * at / whole, "width": 100 * n / whole} for span, at, n in bars]


def _attempts(result: Result) -> list[dict[str, Any]]:
    """A run that rented nothing has only its claims to show where it ran."""
    *earlier, last = result["attempts"] or [{"host": "", "began": result["finished_at"]}]
    spans = [(a, a["seen"], "stopped" if a["released"] else "killed") for a in earlier]
    spans.append((last, result["finished_at"], "finished"))
    return [
        {"label": a["host"], "began": a["began"], "ended": ended, "outcome": outcome, "usd": None}
        for a, ended, outcome in spans
    ]

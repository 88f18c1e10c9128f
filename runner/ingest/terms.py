"""The contract's terms: from the config, else from a known product, else assumed with a warning."""

import numpy as np

from runner.ingest.findings import Findings
from runner.ingest.rows import Rows
from runner.market.bars import Floats, Terms
from runner.market.spec import DatasetSpec, known_product
from runner.wording import listed

_KEYS = ("tick_size", "point_value", "fee_usd")
_FEE_TICKS = 0.2  # as for ES; no fee at all would flatter
_SAMPLE = 5000
_UNKNOWN = (
    "as the contract's terms are not known. Set them for true profits and costs, or use "
    "dataset=es, nq, 6e or zn."
)


def contract_terms(rows: Rows, root: str | None, spec: DatasetSpec, findings: Findings) -> Terms:
    """Tick, point value and fee: as given, as known for the product, or else assumed."""
    given = {key: value for key in _KEYS if (value := getattr(spec, key)) is not None}
    prices = rows.values["close"][:: len(rows) // _SAMPLE + 1]
    known = {} if len(given) == len(_KEYS) else known_product(root)
    terms = {key: float(known[key]) for key in _KEYS if key in known} | given
    if "tick_size" in terms:
        _check_tick(prices, terms["tick_size"], findings)
    else:
        terms["tick_size"] = _price_step(prices) or 10.0 ** np.floor(
            np.log10(np.median(prices)) - 4
        )
    tick, point = terms["tick_size"], terms.setdefault("point_value", 1.0)
    fee = terms.setdefault("fee_usd", float(f"{_FEE_TICKS * tick * point:.6g}"))
    if assumed := [f"dataset.{key}={terms[key]:.10g}" for key in _KEYS if key not in given]:
        why = f"as for {root}." if known else _UNKNOWN
        findings.assumed(f"Assumed {listed(assumed)}, {why}")
    return Terms(float(tick), float(point), float(fee), spec.slippage_ticks, spec.exchange_zone)


def _price_step(prices: Floats) -> float | None:
    """The commonest distance between neighbouring prices, if nearly all are its multiples."""
    distances = np.diff(np.unique(prices))
    distances = distances[distances > 1e-10 * prices.max()]
    if len(distances) == 0:
        return None
    digits = 10 - int(np.log10(prices.max()))
    steps, counts = np.unique(np.round(distances, digits), return_counts=True)
    for step in (steps[counts.argmax()], steps[0]):
        if step > 0 and _on_grid(prices, step):
            return float(step)
    return None


def _on_grid(prices: Floats, step: float) -> bool:
    with np.errstate(over="ignore", invalid="ignore"):
        ticks = prices / step
        return bool(np.mean(np.abs(ticks - np.rint(ticks)) < 0.05) > 0.9)


def _check_tick(prices: Floats, tick: float, findings: Findings) -> None:
    if not _on_grid(prices, tick):
        findings.noticed(
            f"The prices are not multiples of the tick size, {tick:.10g}. They may be adjusted, or "
            "another product's."
        )
    elif len(np.unique(prices)) >= 20 and (step := _price_step(prices)) and step >= 8 * tick:
        findings.noticed(
            f"The prices move in steps of {step:.10g}, and the tick size is {tick:.10g}. If they "
            f"are this product's, set dataset.price_scale={tick / step:.10g}."
        )

"""Why a model trades or stays flat, in words. `train/rule.py` makes that decision."""

from runner.judge.verdict import dollars
from runner.result import Result


def trading_text(result: Result) -> str | None:
    best, flat = result.get("significance"), result.get("stays_flat")
    if flat and not (best and best["net_usd"] > 0):
        return "It stays flat, because trading did not beat that on validation."
    if not best:
        return None
    made, luck = dollars(best["net_usd"]), dollars(best["luck_usd"])
    among = f" in {best['tries']:,} tries" * (best["tries"] > 1)
    against = f"{made} on validation, where luck explains up to {luck}{among}"
    if flat:
        return f"It stays flat for lack of evidence: at best it made {against}."
    if best["net_usd"] > best["luck_usd"]:
        return f"It trades on evidence: it made {against}."
    return f"It trades without evidence: it made {against}."

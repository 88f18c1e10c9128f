"""Records with known figures, and the text of the pages that show them."""

import html
import re
from datetime import date, timedelta

import numpy as np

TRADES = {
    "trades": 40,
    "hit_rate": 0.55,
    "net_usd": 1800.0,
    "gross_usd": 3000.0,
    "costs_usd": 1200.0,
    "long": {"trades": 30, "hit_rate": 0.6, "net_usd": 2100.0},
    "short": {"trades": 10, "hit_rate": 0.4, "net_usd": -300.0},
    "zone": "America/Chicago",
    "by_hour": [0.0] * 9 + [2400.0, -600.0] + [0.0] * 13,
}


def traded(result, usd=1800.0, day=0, **more):
    """`result`, but earning `usd` evenly over the ten days from `day` of March 2025 on."""
    stamps = [f"{date(2025, 3, 1) + timedelta(day + n)}T00:00:00Z" for n in range(10)]
    ends = {"model": usd, "flat": 0, "momentum": -200, "buy_and_hold": 500}
    curves = {name: np.linspace(0, end, 10).tolist() for name, end in ends.items()}
    test = {"start": stamps[0], "end": stamps[-1], "net_pnl_usd": usd, "sides": 80}
    own = {"test": result["test"] | test, "equity": {"stamps": stamps, "usd": curves}}
    trades = TRADES | {"net_usd": usd, "gross_usd": usd + TRADES["costs_usd"]}
    return result | own | {"trades": trades, "stays_flat": False, "cost_usd": 0.5} | more


def showing(result, run_id):
    period = {key: result["test"][key] for key in ("start", "end", "bars", "days")}
    own = {"scores": result["test"], "trades": result["trades"], "equity": result["equity"]}
    return {"run_id": run_id, **period, **own}


def follow_up(result, name="es", text="It has made $700 since."):
    old = showing(traded(result, 700.0), "rold")
    new = showing(traded(result), "rnew")
    return {
        "live": {"name": name, "run_id": "rold", "text": text, "showing": old},
        "rivals": {"name": name, "by_parent": True, "new": new, "promoted": old},
        "refit": {"bundle": "refit", "last_trained_bar": "2025-03-10T15:59:00Z", "fault": None},
        "name": name,
        "promoted": True,
        "promotion_text": f"Promoted as {name}.",
    }


def backtest(result, in_sample):
    keys = "run_id model instrument synthetic side_usd trading test trades equity looks warnings"
    spans = [("02-01", "02-28", True, 9000.0), ("03-01", "03-10", in_sample, 1800.0)]
    parts = [
        {"start": f"2025-{start}T00:00:00Z", "end": f"2025-{end}T00:00:00Z", "bars": 1000}
        | {"learnt": learnt, "net_pnl_usd": usd}
        for start, end, learnt, usd in spans
    ]
    verdict = {key: result[key] for key in ("verdict", "verdict_text", "forecast_text")}
    if in_sample:
        verdict = {"verdict": None, "verdict_text": "No verdict.", "forecast_text": None}
    own = {"in_sample": in_sample, "parts": parts}
    return {key: result[key] for key in keys.split()} | verdict | own


def words(page):
    """What a reader sees, on one line."""
    body = re.sub(r"</?b>", "", page.partition("<main>")[2])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())

"""A series of positions as a trader counts it: round trips, and profit by day and by hour."""

from dataclasses import dataclass
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runner.market.bars import Floats
from runner.market.clock import DAY, HOUR, Stamps, to_wall
from runner.market.dataset import Dataset
from runner.market.profit import gross_profit, held, net_profit
from runner.result import SideScores, TradeScores


@dataclass(frozen=True)
class Trades:
    """Round trips of one contract. A roll ends one, and may begin the next."""

    first: NDArray[np.int64]  # the row that chose it, so it is filled at the next one's open
    last: NDArray[np.int64]  # the last row that wanted it
    side: NDArray[np.int8]  # 1 for long, -1 for short
    gross_usd: Floats
    net_usd: Floats


def trades_of(dataset: Dataset, rows: range, positions: ArrayLike) -> Trades:
    position = held(dataset, rows, positions)
    changes = (np.diff(position, prepend=np.nan) != 0) | dataset.reopens[rows.start : rows.stop]
    first = np.flatnonzero(changes)
    last, traded = np.append(first[1:], len(rows)) - 1, position[first] != 0
    gross = np.add.reduceat(gross_profit(dataset, rows, position), first)[traded]
    side = position[first][traded].astype(np.int8)
    first, last = rows.start + first[traded], rows.start + last[traded]
    return Trades(first, last, side, gross, gross - 2 * dataset.terms.side_usd)


def trade_scores(dataset: Dataset, rows: range, positions: ArrayLike) -> TradeScores:
    trades = trades_of(dataset, rows, positions)

    def of_side(side: int) -> SideScores:
        net = trades.net_usd[trades.side == side]
        return {"trades": len(net), "hit_rate": _hit_rate(net), "net_usd": cents(net.sum())}

    hours = fill_times(dataset, rows) % DAY // HOUR
    by_hour = np.bincount(hours, net_profit(dataset, rows, positions), minlength=24)
    return {
        "trades": len(trades.side),
        "hit_rate": _hit_rate(trades.net_usd),
        "net_usd": cents(trades.net_usd.sum()),
        "gross_usd": cents(trades.gross_usd.sum()),
        "costs_usd": cents(2 * dataset.terms.side_usd * len(trades.side)),
        "long": of_side(1),
        "short": of_side(-1),
        "zone": dataset.terms.exchange_zone,
        "by_hour": [cents(usd) for usd in by_hour],
    }


def fill_times(dataset: Dataset, rows: range) -> Stamps:
    """When each row's order is filled, on the exchange's clock."""
    stamps = dataset.features.stamps[rows.start + 1 : rows.stop + 1]
    return to_wall(stamps, ZoneInfo(dataset.terms.exchange_zone))


def cents(usd: float) -> float:
    return round(float(usd), 2) + 0.0  # adding zero turns -0.0 into 0.0


def _hit_rate(net_usd: Floats) -> float | None:
    return float((net_usd.round(2) > 0).mean()) if len(net_usd) else None

"""Where a month stands against its cap. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass

from runner.ledger.records import Launch
from runner.ledger.rows import month_of


@dataclass(frozen=True)
class Standing:
    spent_usd: float
    reserved_usd: float  # what open launches hold beyond that

    @classmethod
    def of(cls, launches: Iterable[Launch], month: str) -> "Standing":
        own = [launch for launch in launches if month_of(launch.created) == month]
        return cls(sum(e.cost_usd for e in own), sum(e.held_usd - e.cost_usd for e in own))

    def left_usd(self, cap_usd: float) -> float:
        return max(0.0, cap_usd - self.spent_usd - self.reserved_usd)

"""The `gpu`, `provider`, `budget` and `plan` config groups. Imports nothing heavy."""

import math
from dataclasses import dataclass, field
from typing import Literal

from runner.errors import InputError, require


@dataclass(frozen=True)
class GpuSpec:
    name: str = "local"
    count: int = 1
    vram_gb: float | None = None  # None for `local` and `cheapest`, which name no card

    def __post_init__(self) -> None:
        require(1 <= self.count <= 8, "gpu.count", self.count, "1 to 8")


@dataclass(frozen=True)
class ProviderSpec:
    name: str = "auto"
    gpus: dict[str, str] = field(default_factory=dict)  # our name of each card, and SkyPilot's


@dataclass(frozen=True)
class BudgetSpec:
    month_usd: float = 50.0
    run_usd: float = 10.0
    hours: float = 24.0

    def __post_init__(self) -> None:
        for key in ("month_usd", "run_usd"):
            value = getattr(self, key)
            require(0 <= value < math.inf, f"budget.{key}", value, "0 or more")
        require(0 < self.hours < math.inf, "budget.hours", self.hours, "above 0")


@dataclass(frozen=True)
class PlanSpec:
    hours: float | None = None  # replaces the estimate
    prices: Literal["auto", "catalog", "reference"] = "auto"

    def __post_init__(self) -> None:
        known = self.hours is None or 0 < self.hours < math.inf
        require(known, "plan.hours", self.hours, "above 0")


def require_offered(provider: ProviderSpec, gpu: GpuSpec) -> None:
    if provider.gpus and gpu.name not in (*provider.gpus, "cheapest"):
        raise InputError(
            f"provider={provider.name} does not offer gpu={gpu.name}. "
            f"Choose from: cheapest, {', '.join(provider.gpus)}."
        )

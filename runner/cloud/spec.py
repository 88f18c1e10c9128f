"""The `gpu`, `provider`, `budget` and `plan` config groups. Imports nothing heavy."""

import math
from dataclasses import dataclass, field
from typing import Literal

from runner.cloud.providers import PROVIDERS
from runner.errors import InputError, require

SMALLEST_VOLUME_GB = 10  # RunPod's rule


@dataclass(frozen=True)
class GpuSpec:
    name: str = "local"
    count: int = 1  # in each node
    vram_gb: float | None = None  # None for `local` and `cheapest`, which name no card
    speed: float = 1.0  # a factor on what the plan works out from the two figures below
    nodes: int = 1
    tflops: float = 82.6  # in TF32, or else in FP32. The defaults are an RTX 4090's.
    gb_per_s: float = 1008.0  # its memory's bandwidth

    def __post_init__(self) -> None:
        require(1 <= self.count <= 8, "gpu.count", self.count, "1 to 8")
        require(1 <= self.nodes <= 16, "gpu.nodes", self.nodes, "1 to 16")
        if self.nodes > 1 and self.name == "local":
            raise InputError(
                "gpu.nodes counts rented machines, so name a card or use gpu=cheapest. "
                "For a Ray cluster of your own, use search.address."
            )
        for key in ("vram_gb", "speed", "tflops", "gb_per_s"):
            _require_above_zero(f"gpu.{key}", getattr(self, key))


@dataclass(frozen=True)
class ProviderSpec:
    name: str = "auto"
    gpus: dict[str, str] = field(default_factory=dict)  # our name of each card, and SkyPilot's
    allowed: tuple[str, ...] = ()  # what `auto` chooses from; empty for all
    market: Literal["any", "spot", "on_demand"] = "any"
    region: str | None = None
    max_usd_per_hour: float | None = None
    volume_gb: int = SMALLEST_VOLUME_GB  # on RunPod without a bucket; 0 for no volume

    def __post_init__(self) -> None:
        known = f"among {', '.join(PROVIDERS)}"
        require(self.name in ("auto", "local", *PROVIDERS), "provider", self.name, known)
        for name in self.allowed:
            require(name in PROVIDERS, "provider.allowed", name, known)
        _require_above_zero("provider.max_usd_per_hour", self.max_usd_per_hour)
        possible = self.volume_gb == 0 or self.volume_gb >= SMALLEST_VOLUME_GB
        require(possible, "provider.volume_gb", self.volume_gb, f"0, or {SMALLEST_VOLUME_GB} up")


@dataclass(frozen=True)
class BudgetSpec:
    month_usd: float = 50.0
    run_usd: float = 10.0
    hours: float = 24.0
    billed_usd: float | None = None  # what a launch really cost, for task=bill

    def __post_init__(self) -> None:
        for key in ("month_usd", "run_usd", "billed_usd"):
            value = getattr(self, key)
            require(value is None or 0 <= value < math.inf, f"budget.{key}", value, "0 or more")
        _require_above_zero("budget.hours", self.hours)


@dataclass(frozen=True)
class PlanSpec:
    hours: float | None = None  # replaces the estimate
    prices: Literal["auto", "catalog", "reference"] = "auto"
    write: str | None = None  # a folder for a task that plain SkyPilot can launch

    def __post_init__(self) -> None:
        _require_above_zero("plan.hours", self.hours)


def require_offered(provider: ProviderSpec, gpu: GpuSpec) -> None:
    if provider.gpus and gpu.name not in (*provider.gpus, "cheapest", "local"):
        raise InputError(
            f"provider={provider.name} does not offer gpu={gpu.name}. "
            f"Choose from: cheapest, {', '.join(provider.gpus)}."
        )
    able = [name for name, each in PROVIDERS.items() if each.several_nodes]
    named = [provider.name] if provider.name in PROVIDERS else provider.allowed
    if gpu.nodes > 1 and named and not {*named} & {*able}:
        raise InputError(
            f"SkyPilot cannot rent gpu.nodes={gpu.nodes} at {' or '.join(named)}. Put the cards "
            f"in one machine with gpu.count, or choose from: {', '.join(able)}."
        )


def _require_above_zero(key: str, value: float | None) -> None:
    require(value is None or 0 < value < math.inf, key, value, "above 0")

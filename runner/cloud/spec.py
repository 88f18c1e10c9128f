"""The `gpu`, `provider`, `budget`, `plan` and `costs` config groups. Imports nothing heavy."""

import re
from dataclasses import dataclass, field
from typing import Literal

from runner.cloud.providers import PROVIDERS, SKY_PROVIDERS
from runner.errors import InputError, require, require_positive

SMALLEST_VOLUME_GB = 10  # RunPod's rule
HOLD_DAYS = 7


@dataclass(frozen=True)
class GpuSpec:
    name: str = "local"
    count: int = 1  # in each node
    vram_gb: float | None = None  # None for `local` and `cheapest`, which name no card
    speed: float = 1.0  # a factor on what the plan works out from the two figures below
    nodes: int = 1
    tflops: float = 82.6  # in TF32, or else in FP32. The defaults are an RTX 4090's.
    gb_per_s: float = 1008.0  # its memory's bandwidth
    sold_as: str | None = None  # SkyPilot's name for a card that conf/provider/ does not list

    def __post_init__(self) -> None:
        require(1 <= self.count <= 8, "gpu.count", self.count, "1 to 8")
        require(1 <= self.nodes <= 16, "gpu.nodes", self.nodes, "1 to 16")
        if self.nodes > 1 and self.name == "local":
            raise InputError(
                "gpu.nodes counts rented machines, so name a card or use gpu=cheapest. "
                "For a Ray cluster of your own, use search.address."
            )
        require_positive(self, "gpu", "vram_gb", "speed", "tflops", "gb_per_s")


@dataclass(frozen=True)
class ProviderSpec:
    name: str = "auto"
    gpus: dict[str, str] = field(default_factory=dict)  # our name of each card, and SkyPilot's
    allowed: tuple[str, ...] = ()  # what `auto` chooses from; empty for all
    market: Literal["any", "spot", "on_demand"] = "any"
    region: str | None = None
    max_usd_per_hour: float | None = None
    volume_gb: int = SMALLEST_VOLUME_GB  # on RunPod without a bucket; 0 for no volume
    hold_days: int = HOLD_DAYS  # of rent reserved for unfetched results; with 0, none are kept
    tier: Literal["any", "secure", "community"] = "any"
    # What a marketplace's host must have. RunPod can filter only by the first two.
    min_cuda: float = 12.6
    min_cores: int = 4
    min_reliability: float = 0.98
    min_download: float = 200.0
    host: str | None = None  # for ssh
    folder: str = "spotswarm"  # on that host
    usd_per_hour: float | None = None  # of that host, or in place of SageMaker's list price
    role: str | None = None  # the ARN of SageMaker's execution role

    def __post_init__(self) -> None:
        known, reached = (f"among {', '.join(names)}" for names in (PROVIDERS, SKY_PROVIDERS))
        require(self.name in ("auto", "local", *PROVIDERS), "provider", self.name, known)
        for name in self.allowed:
            require(name in SKY_PROVIDERS, "provider.allowed", name, reached)
        require_positive(self, "provider", "max_usd_per_hour", "min_cuda")
        require_positive(self, "provider", "min_cores", "min_download", "usd_per_hour", zero=True)
        is_share = 0 <= self.min_reliability <= 1
        require(is_share, "provider.min_reliability", self.min_reliability, "0 to 1")
        is_host = self.host is None or re.fullmatch(r"\w[\w.@:%+-]*", self.host) is not None
        require(is_host, "provider.host", self.host, "user@box, or a name in ~/.ssh/config")
        owned = self.name in PROVIDERS and PROVIDERS[self.name].owned
        if owned != (self.host is not None):
            raise InputError("provider=ssh and provider.host=user@box go together. Give both.")
        require(0 <= self.hold_days <= 31, "provider.hold_days", self.hold_days, "0 to 31")
        possible = self.volume_gb == 0 or self.volume_gb >= SMALLEST_VOLUME_GB
        require(possible, "provider.volume_gb", self.volume_gb, f"0, or {SMALLEST_VOLUME_GB} up")

    def require_offered(self, gpu: GpuSpec) -> None:
        if self.gpus and not gpu.sold_as and gpu.name not in (*self.gpus, "cheapest", "local"):
            raise InputError(
                f"provider={self.name} does not offer gpu={gpu.name}. "
                f"Choose from: cheapest, {', '.join(self.gpus)}. For a card of your own, "
                "set gpu.sold_as to SkyPilot's name for it."
            )
        is_priced = self.name in PROVIDERS and self.name not in SKY_PROVIDERS
        is_one_kind = self.host is not None or gpu.name != "cheapest"
        if self.usd_per_hour is not None and not (is_priced and is_one_kind):
            raise InputError(
                "provider.usd_per_hour is the price of a host for ssh, or of one named card at "
                "SageMaker. For a limit on the price, use provider.max_usd_per_hour."
            )
        able = [name for name, each in PROVIDERS.items() if each.several_nodes]
        named = [self.name] if self.name in PROVIDERS else self.allowed
        if gpu.nodes > 1 and named and not {*named} & {*able}:
            raise InputError(
                f"We cannot rent gpu.nodes={gpu.nodes} at {' or '.join(named)}. Put the "
                f"cards in one machine with gpu.count, or choose from: {', '.join(able)}."
            )


@dataclass(frozen=True)
class BudgetSpec:
    month_usd: float = 50.0
    run_usd: float = 10.0
    hours: float = 24.0
    billed_usd: float | None = None  # what a launch really cost, for task=bill

    def __post_init__(self) -> None:
        require_positive(self, "budget", "month_usd", "run_usd", "billed_usd", zero=True)
        require_positive(self, "budget", "hours")


@dataclass(frozen=True)
class PlanSpec:
    hours: float | None = None  # replaces the estimate
    prices: Literal["auto", "catalog", "reference"] = "auto"
    write: str | None = None  # a folder for a task that plain SkyPilot can launch

    def __post_init__(self) -> None:
        require_positive(self, "plan", "hours")


@dataclass(frozen=True)
class CostsSpec:
    month_hours: float | None = None  # None: what serve.cron comes to
    usd_per_hour: float | None = None  # None: the card's cheapest offer, or what has been paid
    reserved_usd_per_hour: float | None = None  # paid for every hour of the month
    card_usd: float | None = None
    watts: float | None = None
    usd_per_kwh: float = 0.12
    years: float = 3.0  # for which a bought card lasts

    def __post_init__(self) -> None:
        require_positive(self, "costs", "usd_per_hour", "reserved_usd_per_hour", "years")
        may_be_zero = ("month_hours", "card_usd", "watts", "usd_per_kwh")
        require_positive(self, "costs", *may_be_zero, zero=True)

"""The cards that can be rented, and the ones in this machine."""

import re
import subprocess
from functools import cache
from importlib.resources import files
from typing import Any

import yaml

from runner.cloud.spec import GpuSpec, ProviderSpec

UNKNOWN_CARD = GpuSpec("unknown", tflops=5, gb_per_s=190)  # like a small laptop's
_NVIDIA_SMI = ("nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits")


def cards() -> dict[str, GpuSpec]:
    """The cards in `conf/gpu/`, by name."""
    return {name: GpuSpec(**card) for name, card in _group("gpu").items() if "vram_gb" in card}


def sky_names(name: str, chosen: ProviderSpec) -> dict[str, str]:
    """Our name and SkyPilot's for each card that a provider offers."""
    return chosen.gpus if chosen.name == name else _group("provider")[name]["gpus"]


def card_called(title: str, vram_gb: float | None = None) -> GpuSpec | None:
    """The card that a driver calls `title`, or None.

    Laptop GPUs share a desktop card's name but have less memory, so they do not match.
    """
    words = re.findall(r"[a-z0-9]+", title.lower().replace("rtx ", "rtx"))
    words += [word.removeprefix("rtx") for word in words]
    named = [card for card in cards().values() if card.name.partition("_")[0] in words]
    fitting = [card for card in named if vram_gb is None or vram_gb >= 0.85 * (card.vram_gb or 0)]
    return max(fitting, key=lambda card: card.vram_gb or 0, default=None)


def cards_here() -> list[tuple[str, float]]:
    """The title and gigabytes of each card here. torch would take seconds to tell."""
    try:
        listed = subprocess.run(_NVIDIA_SMI, capture_output=True, text=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [(title, int(mib) / 1024) for title, mib in re.findall(r"(?m)^(.+), (\d+)$", listed)]


def has_card(gpu: GpuSpec) -> bool:
    """Whether this machine has the cards that the config asks for."""
    if gpu.nodes > 1:
        return False
    found = (card_called(*card) for card in cards_here())
    return sum(card is not None and card.name == gpu.name for card in found) >= gpu.count


@cache
def _group(name: str) -> dict[str, dict[str, Any]]:
    options = (files("runner.conf") / name).iterdir()
    loaded = (yaml.safe_load(file.read_text()) for file in options if file.name.endswith(".yaml"))
    return {option["name"]: option for option in loaded}

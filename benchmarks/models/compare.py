"""The comparison itself. `python -m benchmarks.models` runs it where the peers are installed."""

import json
import sys
from statistics import geometric_mean, mean

import torch

from benchmarks.models import agents, learning, mamba2, tft
from runner.market.dataset import Dataset
from runner.models.registry import BUILT_IN

PARTS = ("parity", "reward", "goal", "speed")
FORECASTERS = {"mamba2": mamba2, "tft": tft}
TOLERANCE = 1e-4


def speed(name: str, dataset: Dataset) -> float:
    ratios = []
    cases = FORECASTERS[name].speed(dataset) if name in FORECASTERS else agents.speed(name, dataset)
    for case, times in cases:
        ratios.append(times["peer"] / times["ours"])
        each = ", ".join(f"{who} {1000 * taken:.0f} ms" for who, taken in times.items())
        print(f"{name} speed, {case}: {each}: {ratios[-1]:.2f} times", flush=True)
    return round(geometric_mean(ratios), 2)


def main(arguments: list[str]) -> int:
    if unknown := set(arguments) - {*PARTS, *BUILT_IN}:
        sys.exit(f"Unknown: {', '.join(unknown)}. Choose from {', '.join(PARTS + BUILT_IN)}.")
    parts = [part for part in PARTS if part in arguments] or PARTS
    torch.manual_seed(0)
    dataset, ratios, matches = learning.planted(0), {}, True
    for name in [name for name in BUILT_IN if name in arguments] or BUILT_IN:
        if "parity" in parts and name in FORECASTERS:
            difference = FORECASTERS[name].parity(dataset)
            matches &= difference <= TOLERANCE
            print(f"{name} parity: outputs differ by {difference:.1e}; {TOLERANCE:.0e} is allowed")
        if "reward" in parts and name not in FORECASTERS:
            for who, dollars in learning.reward(name).items():
                each = ", ".join(f"{seed:.0f}" for seed in dollars)
                print(f"{name} reward, {who}: ${mean(dollars):,.0f} ({each})", flush=True)
        if "goal" in parts:
            times = learning.seconds_to_goal(name)
            print(
                f"{name} goal: ours {times['ours']:.2f} s, peer {times['peer']:.2f} s", flush=True
            )
        if "speed" in parts:
            ratios[name] = speed(name, dataset)
    print(json.dumps(ratios))
    return 0 if matches else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

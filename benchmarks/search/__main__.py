"""Print each method's median regret as a share of TPE's, and last of all the scores as JSON."""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

from benchmarks.search.ablations import Half
from benchmarks.search.holdout import HOLDOUT
from benchmarks.search.methods import Method, Optuna, Ours, Textbook
from benchmarks.search.problems import SCORED, Problem
from benchmarks.search.race import TRIALS, WORKERS, race, score
from runner.space import Space

METHODS: dict[str, Callable[[Space, int], Method]] = {
    "swarm": partial(Ours, "pso"),
    "random": partial(Ours, "random"),
    "textbook": Textbook,
    "tpe": partial(Optuna, "tpe"),
    "no_surrogate": partial(Half, False),
    "no_swarm": partial(Half, True),
    "gp": partial(Optuna, "gp"),
}


Size = tuple[int, int]  # trials, and how many of them are in flight


def regrets(method: str, problem: Problem, noise: float, seeds: int, size: Size) -> list[float]:
    return [race(METHODS[method](problem.space, s), problem, s, noise, *size) for s in range(seeds)]


def ratios(problem: Problem, noisy: bool, seeds: dict[str, int], size: Size) -> dict[str, float]:
    """Median regrets over TPE's. A method with fewer seeds meets TPE on those seeds only."""
    noise = median(regrets("random", problem, 0.0, seeds["random"], size)) / 4 if noisy else 0.0
    found = {method: regrets(method, problem, noise, n, size) for method, n in seeds.items()}
    if 0 < seeds.get("gp", 0) < seeds["swarm"]:
        found["swarm_gp_seeds"] = found["swarm"][: seeds["gp"]]
    tpe = found.pop("tpe")
    return {method: median(own) / median(tpe[: len(own)]) for method, own in found.items()}


def table(
    problems: Sequence[Problem], noisy: bool, seeds: dict[str, int], size: Size
) -> dict[str, float]:
    rows: list[dict[str, float]] = []
    for problem in problems:
        rows.append(ratios(problem, noisy, seeds, size))
        if len(rows) == 1:
            title = "with noise" if noisy else "without noise"
            print(f"\n{title:20}", *(f"{method:>14}" for method in rows[0]))
        print(f"{problem.name:20}", *(f"{r:14.2f}" for r in rows[-1].values()), flush=True)
    scores = {method: score(row[method] for row in rows) for method in rows[0]}
    print(f"{'geometric mean':20}", *(f"{value:14.2f}" for value in scores.values()))
    worst = max(row["swarm"] / row["random"] for row in rows)
    return {f"{method}_vs_tpe": value for method, value in scores.items()} | {
        "swarm_vs_random_worst": worst
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument(
        "--gp-seeds",
        type=int,
        default=10,
        help="seeds for Optuna's GP sampler, at nearly a minute each; 0 leaves it out",
    )
    parser.add_argument(
        "--holdout",
        action="store_true",
        help="race only the swarm, random and TPE, on other functions",
    )
    parser.add_argument("--short", action="store_true", help="race only the swarm, random and TPE")
    parser.add_argument("--trials", type=int, default=TRIALS)
    parser.add_argument("--workers", type=int, default=WORKERS, help="trials in flight")
    options = parser.parse_args(arguments)
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    methods = ("swarm", "random", "tpe") if options.holdout or options.short else METHODS
    seeds = dict.fromkeys(methods, options.seeds)
    problems, size = HOLDOUT if options.holdout else SCORED, (options.trials, options.workers)
    if seeds.pop("gp", None) and options.gp_seeds > 0:
        seeds["gp"] = min(options.gp_seeds, options.seeds)
    scores = {
        name + ("_noisy" if noisy else ""): round(value, 3)
        for noisy in (False, True)
        for name, value in table(problems, noisy, seeds, size).items()
    }
    print(json.dumps(scores))


if __name__ == "__main__":
    main()

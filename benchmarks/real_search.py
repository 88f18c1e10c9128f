"""The swarm, TPE and random search on Mamba-2 and real bars, with early stopping on.

Each figure is the best validation loss ÷ that of the default settings, as a mean over the seeds.
"""

import json
from statistics import fmean

from benchmarks.searches import arguments, dataset_from, job_of, run_search
from runner.search.workers import Workers


def main() -> None:
    args = arguments(__doc__).parse_args()
    dataset = dataset_from(args.bars)
    ratios: dict[str, list[float]] = {"pso": [], "tpe": [], "random": []}
    with Workers() as workers:
        for seed in range(args.seeds):
            for method, found in ratios.items():
                done = run_search(job_of(f"search={method}", f"seed={seed}"), dataset, workers)
                assert done.trials[0].objective is not None  # the first trial has the defaults
                found.append(done.best / done.trials[0].objective)
                print(f"seed {seed} {method}: {found[-1]:.5f} in {done.steps} steps", flush=True)
    print(json.dumps({method: round(fmean(found), 5) for method, found in ratios.items()}))


if __name__ == "__main__":
    main()

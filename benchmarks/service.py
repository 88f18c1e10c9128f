"""What watchers and a long queue cost a search that the service runs on this machine.

Each round runs the same search twice, in a new store: with one watcher, and with --watchers of them
and --queued jobs behind it. The order alternates.
slowdown: the loaded search's time ÷ the other's - 1, from its first trial to its result.
lost: events that a watcher missed or saw twice, and queued jobs that a restart of the server lost.
latency: seconds from a trial's writing an epoch's score to a watcher's having it. A program that
prints the clock as its score measures that, under the same load.
Run it on an idle machine.
"""

import argparse
import json
import os
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from runner.credentials import TOKEN
from tests.serve.calls import ONLY_THE_SERVICE, Caller
from tests.services.programs import free_port, running

CLOCK = """import json, sys, time
for epoch in range(1, int(sys.argv[1]) + 1):
    until = time.time() + 0.37
    while time.time() < until:
        pass
    print(json.dumps({"epoch": epoch, "objective": -time.time()}), flush=True)
"""


@contextmanager
def server(folder: Path) -> Iterator[Caller]:
    port = free_port()
    call = Caller(f"127.0.0.1:{port}", secrets.token_hex())
    command = [sys.executable, "-m", "runner", "-cd", ".", *ONLY_THE_SERVICE]
    env = {TOKEN: call.token, "PYTHONPATH": str(Path(__file__).parents[1])}
    env["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
    with running(
        [*command, f"serve.grpc_port={port}"], folder, call.wait_until_up, env, signal.SIGTERM
    ):
        yield call


def watch(call: Caller, job_id: str) -> list[dict]:
    own = Caller(call.address, call.token)  # with a connection of its own
    return [event | {"got": time.time()} for event in own.events(job_id)]


def measure(search: list[str], watchers: int, queued: int) -> tuple[float, int, list[float]]:
    """The search's seconds, how much was lost, and each epoch's latency at each watcher."""
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(watchers) as threads:
        folder = Path(name)
        (folder / "model").mkdir()
        (folder / "model/clock.py").write_text(CLOCK)
        (folder / "model/clock.yaml").write_text(
            'name: clock\ncommand: [python, clock.py, "{epochs}", "{x}"]\n'
            "params: {x: 0.5}\nspace: {x: {low: 0.0, high: 1.0}}\n"
        )
        (folder / "model/gate.yaml").write_text("name: gate\ncommand: [sleep, 86400]\n")
        with server(folder) as call:
            # The gate holds the queue until all of it has been submitted.
            gate, timed = call("Submit", "search=none", model="gate"), call("Submit", *search)
            clock = call(
                "Submit", "search.trials=2", "search.prune=false", model="clock", epochs=20
            )
            waiting = {call("Submit", f"seed={n + 1}").job_id for n in range(queued)}
            call("Cancel", job_id=gate.job_id)
            seen = [
                list(threads.map(watch, [call] * watchers, [job.job_id] * watchers))
                for job in (timed, clock)
            ]
        with server(folder) as call:
            unfinished = ("queued", "running", "interrupted")
            lost = len(waiting - {j.job_id for j in call("List").jobs if j.state in unfinished})
    for events in (*seen[0], *seen[1]):
        if events[-1]["exit_code"]:
            sys.exit(f"A job went wrong: {events[-1]['error']}")
        numbers = [event["seq"] for event in events]
        lost += numbers[-1] - len({*numbers}) + len(numbers) - len({*numbers})
    first = {event["event"]: event["at"] for event in reversed(seen[0][0])}
    epochs = (event for events in seen[1] for event in events if event["event"] == "epoch")
    latencies = [event["got"] + event["objective"] for event in epochs]
    return first["result"] - first["trial_started"], lost, latencies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"watchers": 50, "queued": 200, "rounds": 3, "trials": 16}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    search = ["model=mamba2", f"search.trials={options.trials}", "search.prune=false"]
    loads = {"alone": (1, 0), "loaded": (options.watchers, options.queued)}
    seconds, latencies, lost = {name: [] for name in loads}, [], 0
    for number in range(options.rounds):
        for name in sorted(loads, reverse=bool(number % 2)):
            took, missing, delays = measure(search, *loads[name])
            print(f"{name}: {took:.1f} s, an epoch within {max(delays):.2f} s", file=sys.stderr)
            seconds[name].append(took)
            lost += missing
            latencies += delays if name == "loaded" else []
    figures = {f"{name}_s": median(each) for name, each in seconds.items()}
    figures |= {"slowdown": figures["loaded_s"] / figures["alone_s"] - 1, "lost": lost}
    figures |= {"latency_median_s": median(latencies), "latency_max_s": max(latencies)}
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))


if __name__ == "__main__":
    main()

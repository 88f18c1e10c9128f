"""Which faults strike which runs, and the count of what came of them."""

import os
import random
import secrets
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path

from runner import credentials
from tests.chaos.command import Lost
from tests.chaos.faults import DAMAGE, KINDS, PROGRAM_DAMAGE, kill_after_write
from tests.chaos.places import Disk, Server
from tests.chaos.victim import Missed, Victim
from tests.drive import MODELS, bars_file

EVERY_WRITE = "kill after each write in turn"
PROGRAM = "program"  # the model in the folder of that name
_TRIES = 6  # for a fault to strike
_TINY = ("train.steps_per_epoch=1", "train.checkpoint_seconds=1e-6", "search.threads=1")
_SEARCH = (*_TINY, "search.trials=5", "train.epochs=3")
_JOBS = {
    "disk": _SEARCH,
    "clock": _SEARCH,
    "bucket": _SEARCH,
    "encrypted bucket": _SEARCH,
    "single": (*_TINY, "search=none", "train.epochs=2"),
    "Ray": (  # the default search, with enough trials for the swarm to guide some and prune some
        *("search.parallel=2", "search.threads=1"),
        *("search.trials=12", "train.epochs=6", "train.steps_per_epoch=3"),
        "train.checkpoint_seconds=1e-6",
    ),
}


@dataclass(frozen=True)
class Scenario:
    setting: str
    model: str
    faults: tuple[str, ...]

    def __str__(self):
        return f"{self.model}, {self.setting}"


@dataclass
class Tally:
    struck: Counter = field(default_factory=Counter)
    missed: Counter = field(default_factory=Counter)  # never struck, in all its tries
    lost: int = 0
    excused: int = 0


def plan(seed, short):
    chance = random.Random(seed)
    damage, kills = list(DAMAGE), ["kill between writes", "kill driver"]
    outages, clock = ["full disk", "read-only store"], ["clock forward", "clock back"]

    signals = [f"SIG{name} to the group" for name in ("TERM", "HUP", "INT", "KILL")]

    def mixed(*faults):
        return tuple(chance.sample(faults, len(faults)))

    models = mixed(*MODELS)
    if short:
        damage = mixed(*damage)
        return [
            Scenario("Ray", models[0], ("kill worker", signals[0], "kill driver", "kill raylet")),
            Scenario("encrypted bucket", models[1], ("S3 server away", *damage[:3], kills[0])),
            Scenario(
                "disk",
                models[2],
                mixed(*damage[3:], *kills, *outages, *signals[1:], "locked ledger"),
            ),
            Scenario("clock", models[3], mixed(*clock)),
            Scenario("disk", PROGRAM, mixed(*kills, signals[0], *PROGRAM_DAMAGE)),
        ]
    scenarios = []
    stops = ("kill raylet", "kill Ray's head", *outages)
    for number, (model, stop) in enumerate(zip(models, stops, strict=True)):
        bucket = "encrypted bucket" if number % 2 else "bucket"
        scenarios += [
            Scenario(
                "Ray", model, (*mixed("kill worker", "kill driver", "kill worker", *signals), stop)
            ),
            Scenario(bucket, model, mixed(*damage, *kills * 2, "S3 server away")),
            Scenario(
                "disk", model, mixed(*damage, *kills * 4, *outages * 2, *signals, "locked ledger")
            ),
            Scenario("clock", model, (*mixed(*clock), "kill driver", *mixed(*clock))),
        ]
    own = (*damage, *PROGRAM_DAMAGE, *kills * 2)
    return [
        *scenarios,
        Scenario("disk", "trees", mixed(*damage, *kills * 2, *outages, *signals)),
        Scenario("Ray", PROGRAM, mixed("kill worker", "kill driver", *signals)),
        Scenario("encrypted bucket", PROGRAM, mixed(*own, "S3 server away")),
        Scenario("disk", PROGRAM, mixed(*own, *outages, *signals)),
        *(Scenario("single", model, (EVERY_WRITE,)) for model in (models[0], PROGRAM)),
    ]


class Campaign:
    def __init__(self, seed, folder, faketime):
        self._seed, self._folder, self._faketime = seed, folder, faketime
        self._bars = bars_file(folder / "bars.parquet", seed=seed)
        os.environ[credentials.KEYS] = secrets.token_hex(32)  # for the oracle
        self._counting = threading.Lock()
        self.tally = Tally()

    def run(self, scenarios):
        """Side by side: one scenario on Ray, one on the S3 server and two others."""
        on_s3 = any("bucket" in scenario.setting for scenario in scenarios)
        with (
            Server(self._folder / "s3") if on_s3 else nullcontext() as server,
            ThreadPoolExecutor(1) as ray,
            ThreadPoolExecutor(1) as bucket,
            ThreadPoolExecutor(2) as others,
        ):
            lanes = {"Ray": ray, "bucket": bucket, "encrypted bucket": bucket}
            played = []
            for scenario in scenarios:
                lane = lanes.get(scenario.setting, others)
                played.append(lane.submit(self._play, scenario, server if lane is bucket else None))
            for each in played:
                each.result()

    def _play(self, scenario, server):
        began, name = time.monotonic(), f"{scenario.model}-{scenario.setting.replace(' ', '-')}"
        folder = self._folder / name
        folder.mkdir()
        job = (self._bars, f"model={scenario.model}", *_JOBS[scenario.setting])
        if scenario.model == PROGRAM:
            job += ("--config-dir", str(Path(__file__).with_name(PROGRAM)))
        environment = self._environment(scenario.setting, folder)
        with nullcontext(server) if server else Disk(folder / "disk").mounted() as place:
            stores = f"{place.root}/{name}"
            victim = Victim(job, folder, stores, environment, scenario.setting == "Ray")
            if scenario.setting == "Ray":
                assert "pruned" in {trial["status"] for trial in victim.undisturbed["trials"]}
            for number, kind in enumerate(scenario.faults):
                chance = random.Random(f"{self._seed} {scenario} {number}")
                strike = partial(self._strike, scenario, kind, victim, place, chance)
                if kind == EVERY_WRITE:
                    next(n for n in count(1) if not strike(partial(kill_after_write, n)))
                elif not any(strike(KINDS[kind]) for _ in range(_TRIES)):
                    self.tally.missed[kind] += 1
            try:
                victim.finish()
            except Lost as loss:
                self._lose(scenario, "finishing", victim, loss)
        with self._counting:
            self.tally.excused += victim.excused
        print(f"{scenario}: {time.monotonic() - began:.0f} s", flush=True)

    def _strike(self, scenario, kind, victim, place, chance, fault):
        try:
            fault(victim, place, chance)
        except Missed:
            return False
        except Lost as loss:
            self._lose(scenario, kind, victim, loss)
            if kind == EVERY_WRITE:
                return False
        with self._counting:
            self.tally.struck[kind] += 1
        return True

    def _lose(self, scenario, when, victim, loss):
        print(f"LOST in {scenario}, at {when}: {loss}", flush=True)
        with self._counting:
            self.tally.lost += 1
        victim.begin_anew()

    def _environment(self, setting, folder):
        environment = os.environ | {"SPOTSWARM_HOME": str(folder / "home")}
        if setting != "encrypted bucket":
            del environment[credentials.KEYS]
        if setting == "clock":
            (folder / "clock").write_text("+0\n")
            environment |= {
                "LD_PRELOAD": str(self._faketime),
                "FAKETIME_TIMESTAMP_FILE": str(folder / "clock"),
                "FAKETIME_NO_CACHE": "1",
                "FAKETIME_DONT_FAKE_MONOTONIC": "1",  # as when a real clock is set
                "FAKETIME_FORCE_MONOTONIC_FIX": "0",
                "NO_FAKE_STAT": "1",
            }
        return environment

"""Searches through the product's own schedule and card worker. Threads stand where Tune would."""

import tempfile
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from multiprocessing import get_context

from benchmarks.gpu_check.rig import CPU, Rig
from benchmarks.gpu_check.speed import eager_trial_rate, new_processes
from runner.hardware import MOST_STREAMS, cores
from runner.search.journal import Journal, Trial
from runner.search.messages import Link
from runner.search.on_ray.card import CardWorker
from runner.search.schedule import Schedule
from runner.search.sizing import Packing
from runner.search.spec import SearchSpec
from runner.store.claim import claimed
from runner.store.files import Store
from runner.train.spec import TrainSpec
from runner.train.workload import NetworkWorkload

MODEL = "mamba2"
_MOST_SECONDS = 150  # for the search, so that a slow card too is through in eight minutes
_KILLED = SearchSpec("random", trials=4, parallel=4, prune=False)


class WithoutCurves(NetworkWorkload):
    """Writes no curves, so that the check needs no tensorboardX."""

    def train(self, params, **options):
        return super().train(params, **options | {"curves": None})


def run_search(
    rig: Rig, worker: CardWorker, search: SearchSpec, folder: str, should_stop: Callable[[], bool]
) -> list[Trial]:
    parallel, run = search.most_in_flight, Store.at(folder)
    packing = Packing(parallel, parallel * (rig.device != CPU), 1, "", shared=True)
    with claimed(run) as claim, ThreadPoolExecutor(MOST_STREAMS) as threads:
        journal, spec = Journal(run, claim.attempt), replace(rig.train, engine="graphs")
        workload = WithoutCurves(rig.model(MODEL), rig.dataset, spec)
        schedule, running = Schedule(workload, journal, search, packing), {}
        while True:
            while not should_stop() and (assignment := schedule.next()):
                number = assignment.trial.number
                link = Link(partial(schedule.reported, number), schedule.rivals, should_stop)
                training = threads.submit(worker.train, workload, assignment, link, {})
                running[training] = number
            if not running:
                return list(schedule.trials.values())
            for ended in wait(running, 0.05, FIRST_COMPLETED).done:
                schedule.returned(running.pop(ended), ended.result())


def timed_search(rig: Rig, worker: CardWorker) -> dict[str, object]:
    """The default search. Its times on one core and with the eager engine are worked out from one
    epoch of each of its trials there, since training them all would take too long."""
    search = SearchSpec(trials=rig.trials)
    search = replace(search, parallel=rig.fitting(MODEL, "graphs", search.most_in_flight))
    began, meter = time.monotonic(), rig.meter()
    with tempfile.TemporaryDirectory() as folder, meter.sampling():
        asked = run_search(
            rig, worker, search, folder, lambda: time.monotonic() > began + _MOST_SECONDS
        )
    seconds, busy = time.monotonic() - began, meter.take()
    trials = [trial for trial in asked if trial.status in ("done", "pruned")]

    def total_seconds(device, count: int) -> float:
        with new_processes(count) as processes:
            rate_of = partial(eager_trial_rate, rig, MODEL, device)
            each = processes.map(rate_of, [trial.params for trial in trials])
            return sum(trial.steps / rate for trial, rate in zip(trials, each, strict=True))

    count = rig.fitting(MODEL, "eager", rig.processes)
    eager_seconds = total_seconds(rig.device, count) / count
    core_seconds = total_seconds(CPU, min(rig.processes, cores()))  # each on a core of its own
    return {
        "trials": len(trials),
        "parallel": {"graphs": search.parallel, "eager": count},
        "errors": sorted({trial.error for trial in asked if trial.error}),
        "seconds": round(seconds, 1),
        "times_eager": round(eager_seconds / seconds, 2) if trials else None,
        "times_core": round(core_seconds / seconds, 2) if trials else None,
        "utilisation": None if busy is None else round(busy / 100, 2),
    }


def kill_and_resume(rig: Rig, worker: CardWorker) -> dict[str, object]:
    """Kill a worker once it has a checkpoint, and compare the resumed search with a calm one."""
    rig = replace(rig, train=TrainSpec(epochs=10, steps_per_epoch=4, checkpoint_seconds=1e-6))
    with tempfile.TemporaryDirectory() as calm, tempfile.TemporaryDirectory() as killed:
        victim = get_context("spawn").Process(target=_victim, args=(rig, killed))
        victim.start()
        while victim.is_alive() and not _has_checkpoint(killed):
            time.sleep(0.01)
        victim.kill()
        victim.join()
        resumed, expected = (
            run_search(rig, worker, _KILLED, f, lambda: False) for f in (killed, calm)
        )
    scores = [(a.objective, b.objective) for a, b in zip(resumed, expected, strict=True)]
    return {
        "resumed_trials": sum(trial.resumed_step > 0 for trial in resumed),
        "objective_error": max(abs(a / b - 1) if a and b else 1.0 for a, b in scores),
    }


def _victim(rig: Rig, folder: str) -> None:
    run_search(rig, CardWorker(rig.device), _KILLED, folder, lambda: False)


def _has_checkpoint(folder: str) -> bool:
    names = Store.at(folder).list(recursive=True)
    return any("/checkpoints/" in name and name.endswith("manifest.json") for name in names)

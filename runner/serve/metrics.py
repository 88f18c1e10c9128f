"""Serves /metrics for Prometheus. Each scrape reads the ledger, and omits unknown values."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from runner.cloud.agent.heartbeat import heartbeat_folder, read_heartbeats
from runner.cloud.backend import Heartbeat
from runner.cloud.policy import STALE_SECONDS
from runner.errors import InputError, SpotswarmError
from runner.ledger.ledger import Ledger
from runner.ledger.records import CostRow, Launch, MonthBudget, month_of
from runner.serve.timetable import Slot

Sample = tuple[str, float, *tuple[str, ...]]  # a gauge's name, its value, and its labels' values
_GAUGES = {
    "training_duration_seconds": (("model", "gpu"), "Rented time in the latest launch."),
    "training_cost_usd": (("model", "gpu"), "Cost in the latest launch."),
    "gpu_utilization_percent": (("gpu",), "Of the least busy rented machine, by NVML."),
    "instance_uptime_seconds": (("gpu",), "Of the oldest rented machine that still runs."),
    "spotswarm_run_age_seconds": (("source",), "Of the oldest run under way; 0 if none is."),
    "spotswarm_last_failure_timestamp_seconds": (("source",), "Of a run; 0 if none is known."),
    "spotswarm_month_spent_usd": ((), "In this UTC month."),
    "spotswarm_month_reserved_usd": ((), "What open launches hold beyond what they have spent."),
    "spotswarm_month_cap_usd": ((), "budget.month_usd."),
    "spotswarm_ledger_up": ((), "1 if the ledger could be read, else 0."),
}
_RECENT_SECONDS = 62 * 86400
_STORE_SECONDS = 5  # a scrape that waited for a silent bucket would lose every other metric


@contextmanager
def serving(
    host: str, port: int, month_usd: float, last_slot: Callable[[], Slot | None]
) -> Iterator[None]:
    """Serve the metrics within the block. `last_slot` is called from the server's threads."""
    registry = CollectorRegistry()
    registry.register(_Scrape(month_usd, last_slot))
    try:
        server, thread = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"The metrics cannot be served on {host}:{port} ({error}). If task=serve is not "
            "running already, change serve.port or serve.host, or go without: serve.port=null"
        ) from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


@dataclass(eq=False)
class _Scrape(Collector):
    month_usd: float
    last_slot: Callable[[], Slot | None]

    def collect(self) -> Iterable[GaugeMetricFamily]:
        families = {
            name: GaugeMetricFamily(name, meaning, labels=labels)
            for name, (labels, meaning) in _GAUGES.items()
        }
        for name, value, *labels in self._samples(time.time()):
            families[name].add_metric(labels, value)
        return families.values()

    def _samples(self, now: float) -> Iterator[Sample]:
        yield "spotswarm_month_cap_usd", self.month_usd
        with suppress(SpotswarmError):
            yield from _of_schedule(self.last_slot(), now)
        try:
            ledger = Ledger()
            launches, lines = ledger.all_launches(since=now - _RECENT_SECONDS), ledger.lines()
            heartbeats = _heartbeats(ledger.open_launches())
        except SpotswarmError:
            yield "spotswarm_ledger_up", 0
        else:
            yield "spotswarm_ledger_up", 1
            yield from _of_training(lines)
            yield from _of_launches(launches, now)
            yield from _of_machines(launches, heartbeats, now)


def _of_schedule(slot: Slot | None, now: float) -> Iterator[Sample]:
    age = now - slot.began if slot and slot.outcome is None else 0.0
    failure = (slot.ended or slot.began) if slot and slot.outcome == "failed" else 0.0
    yield "spotswarm_run_age_seconds", age, "schedule"
    yield "spotswarm_last_failure_timestamp_seconds", failure, "schedule"


def _of_training(lines: Sequence[CostRow]) -> Iterator[Sample]:
    """For each model and card, report the latest launch. `lines` are oldest first."""
    latest = {(line.model, line.gpu): line.launch for line in lines}
    for labels, launch in latest.items():
        own = [line for line in lines if (line.model, line.gpu, line.launch) == (*labels, launch)]
        yield "training_duration_seconds", sum(line.seconds for line in own), *labels
        yield "training_cost_usd", sum(line.usd for line in own), *labels


def _of_launches(launches: Sequence[Launch], now: float) -> Iterator[Sample]:
    budget = MonthBudget.of(launches, month_of(now))
    yield "spotswarm_month_spent_usd", budget.spent_usd
    yield "spotswarm_month_reserved_usd", budget.reserved_usd
    ages = [now - launch.created for launch in launches if not launch.outcome]
    yield "spotswarm_run_age_seconds", max(ages, default=0.0), "launch"
    failed = [launch for launch in launches if launch.outcome in ("failed", "unavailable")]
    ends = [each.ended or each.started for launch in failed for each in launch.submissions]
    latest = max([0.0, *ends, *(launch.created for launch in failed)])
    yield "spotswarm_last_failure_timestamp_seconds", latest, "launch"


def _of_machines(
    launches: Sequence[Launch], heartbeats: dict[str, list[Heartbeat]], now: float
) -> Iterator[Sample]:
    """For each card model, report the least busy and the oldest machine."""
    uptimes, percents = defaultdict(list), defaultdict(list)
    for launch in launches:
        for rental in (rental for rental in launch.rentals if rental.running and rental.confirmed):
            gpu, stale = launch.offer_of(rental).gpu, max(rental.start, now - STALE_SECONDS)
            uptimes[gpu].append(now - rental.start)
            own = (h for h in heartbeats.get(launch.name, ()) if h.submission == rental.submission)
            last = max(own, key=lambda heartbeat: heartbeat.beat, default=None)
            if last and last.beat > stale and last.gpu_percent is not None:
                percents[gpu].append(last.gpu_percent)
    yield from (("instance_uptime_seconds", max(each), gpu) for gpu, each in uptimes.items())
    yield from (("gpu_utilization_percent", min(each), gpu) for gpu, each in percents.items())


def _heartbeats(launches: Sequence[Launch]) -> dict[str, list[Heartbeat]]:
    """Read the heartbeats of each active launch whose store answers in time."""
    heard = {}

    def listen(launch: Launch) -> None:
        with suppress(SpotswarmError):
            heard[launch.name] = read_heartbeats(heartbeat_folder(launch.store, launch.name))

    threads = [threading.Thread(target=listen, args=[e], daemon=True) for e in launches if e.active]
    deadline = time.monotonic() + _STORE_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    return dict(heard)

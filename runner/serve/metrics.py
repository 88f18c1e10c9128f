"""Serves /metrics for Prometheus. Each scrape reads the ledger afresh."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from runner.cloud.agent.heartbeat import heartbeat_folder, read_heartbeats
from runner.cloud.backend import Heartbeat
from runner.errors import InputError, SpotswarmError
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch
from runner.serve import gauges
from runner.serve.timetable import Slot

_RECENT_SECONDS = 62 * 86400
_STORE_SECONDS = 5  # a scrape that waited for a silent bucket would lose every other metric


@contextmanager
def serving(
    host: str, port: int, month_usd: float, last_slot: Callable[[], Slot | None]
) -> Iterator[None]:
    """`last_slot` is called from the server's threads."""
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
        now = time.time()
        samples = [gauges.Sample("spotswarm_month_cap_usd", self.month_usd)]
        with suppress(SpotswarmError):
            samples += gauges.of_schedule(self.last_slot(), now)
        try:
            ledger = Ledger()
            launches, lines = ledger.all_launches(since=now - _RECENT_SECONDS), ledger.lines()
            heartbeats = _heartbeats(ledger.open_launches())
        except SpotswarmError:
            samples.append(gauges.Sample("spotswarm_ledger_up", 0))
        else:
            samples.append(gauges.Sample("spotswarm_ledger_up", 1))
            samples += gauges.of_training(lines)
            samples += gauges.of_launches(launches, now)
            samples += gauges.of_machines(launches, heartbeats, now)

        for name, (labels, meaning) in gauges.GAUGES.items():
            family = GaugeMetricFamily(name, meaning, labels=labels)
            for sample in samples:
                if sample.name == name:
                    family.add_metric(sample.labels, sample.value)
            yield family


def _heartbeats(launches: Sequence[Launch]) -> dict[str, list[Heartbeat]]:
    """By launch, of those whose store answers in time."""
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

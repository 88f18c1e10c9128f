"""The real endpoint, over HTTP. Prometheus itself reads it in tests/services."""

import socket
import threading
import time
from types import SimpleNamespace

import pynvml
import pytest
from prometheus_client.parser import text_string_to_metric_families

from runner.cloud.agent.heartbeat import FORMAT, heartbeat_folder
from runner.credentials import LEDGER_URL
from runner.errors import InputError
from runner.hardware import Utilization
from runner.ledger.records import RunShare
from runner.serve import metrics
from runner.serve.timetable import Slot
from tests.cloud.samples import a_launch
from tests.ledger.samples import beat, book, rent, under_way
from tests.services.programs import free_port, get

UTILIZATION = "gpu_utilization_percent{gpu=rtx4090}"


@pytest.fixture
def scrape():
    port, slots = free_port(), [None]

    def samples(slot=None):
        slots.append(slot)
        families = text_string_to_metric_families(get(f"http://127.0.0.1:{port}/metrics"))
        return {
            name + "".join(f"{{{key}={text}}}" for key, text in sorted(labels.items())): value
            for family in families
            for name, labels, value, *_ in family.samples
        }

    with metrics.serving("127.0.0.1", port, 50.0, lambda: slots[-1]):
        yield samples


def test_the_metrics_of_a_running_launch_and_of_earlier_ones(scrape, tmp_path):
    now, odd = time.time(), 'my "own"\n\\model'
    sweep = (RunShare("ra", "mamba2", 1, 0.75), RunShare("rb", odd, 1, 0.25))
    failed = a_launch("swarm-0000000a", created=now - 40 * 86400, runs=sweep, outcome="failed")
    running = under_way(tmp_path, hours=2, usd=0.6)
    book(rent(failed, 0, 4, 2.0, "failed"), running)
    beat(running, 87.5)

    assert scrape() == {
        "training_duration_seconds{gpu=rtx4090}{model=mamba2}": pytest.approx(7200),
        "training_cost_usd{gpu=rtx4090}{model=mamba2}": 0.6,
        f"training_duration_seconds{{gpu=rtx4090}}{{model={odd}}}": pytest.approx(3600),
        f"training_cost_usd{{gpu=rtx4090}}{{model={odd}}}": 0.5,
        UTILIZATION: 87.5,
        "instance_uptime_seconds{gpu=rtx4090}": pytest.approx(7200, abs=100),
        "spotswarm_run_age_seconds{source=launch}": pytest.approx(50, abs=50),
        "spotswarm_run_age_seconds{source=schedule}": 0,
        "spotswarm_last_failure_timestamp_seconds{source=launch}": failed.submissions[0].ended,
        "spotswarm_last_failure_timestamp_seconds{source=schedule}": 0,
        "spotswarm_month_spent_usd": 0.6,
        "spotswarm_month_reserved_usd": 9.4,
        "spotswarm_month_cap_usd": 50,
        "spotswarm_ledger_up": 1,
    }


def test_utilization_is_absent_rather_than_zero_when_unknown(scrape, tmp_path):
    launch = under_way(tmp_path, hours=2, usd=0.6)
    ledger = book(launch)
    assert UTILIZATION not in scrape()
    of_an_older_release = {"leg": 1, "began": launch.rentals[0].start, "beat": time.time()}
    heartbeat_folder(launch.store, launch.name).write_record(
        "1-a.json", FORMAT, of_an_older_release
    )
    assert UTILIZATION not in scrape()
    beat(launch, 0.0, seconds_ago=600)
    assert UTILIZATION not in scrape()
    beat(launch, 0.0)
    assert scrape()[UTILIZATION] == 0

    launch.rentals[0].running = False
    ledger.save(launch)
    assert not {UTILIZATION, "instance_uptime_seconds{gpu=rtx4090}"} & scrape().keys()


def test_a_busy_machine_does_not_hide_an_idle_one(scrape, tmp_path):
    idle, busy = under_way(tmp_path, 1, 0.3), under_way(tmp_path, 13, 4, "swarm-00000002")
    book(idle, busy)
    beat(idle, 1.0)
    beat(busy, 99.0)
    found = scrape()
    assert found[UTILIZATION] == 1 and found["instance_uptime_seconds{gpu=rtx4090}"] > 12 * 3600


def test_a_silent_store_costs_only_the_utilization(scrape, tmp_path, monkeypatch):
    book(under_way(tmp_path, hours=2, usd=0.6))
    answered = threading.Event()
    monkeypatch.setattr(metrics, "read_heartbeats", lambda folder: answered.wait())
    monkeypatch.setattr(metrics, "_STORE_SECONDS", 0.1)
    found = scrape()
    answered.set()
    assert UTILIZATION not in found and found["spotswarm_month_spent_usd"] == 0.6


def test_the_schedule_is_reported_through_an_outage_of_the_ledger(scrape, monkeypatch):
    now = time.time()
    with monkeypatch.context() as patch:
        patch.setenv(LEDGER_URL, f"postgresql://me:word@127.0.0.1:{free_port()}/costs")
        assert scrape(Slot(0, now - 90_000)) == {
            "spotswarm_run_age_seconds{source=schedule}": pytest.approx(90_000, abs=100),
            "spotswarm_last_failure_timestamp_seconds{source=schedule}": 0,
            "spotswarm_month_cap_usd": 50,
            "spotswarm_ledger_up": 0,
        }
    found = scrape(Slot(0, now - 90_000, now, "failed"))
    assert found["spotswarm_last_failure_timestamp_seconds{source=schedule}"] == now
    assert (found["spotswarm_run_age_seconds{source=schedule}"], found["spotswarm_ledger_up"]) == (
        0,
        1,
    )


def test_a_busy_port_names_the_fix():
    with socket.create_server(("127.0.0.1", 0)) as other:
        server = metrics.serving(*other.getsockname(), 50.0, lambda: None)
        with pytest.raises(InputError, match=r"change serve\.port"), server:
            pass


def test_utilization_is_the_mean_of_what_nvml_could_tell(monkeypatch):
    def answer(*_):
        if (percent := next(readings, None)) is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return SimpleNamespace(gpu=percent)

    readings = iter(())
    monkeypatch.setattr(pynvml, "nvmlInit", answer)
    without_driver = Utilization()
    without_driver.read()
    assert without_driver.take() is None

    readings = iter([0, 100, 50, 30, 20])  # the first is for nvmlInit
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: 2)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", str)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetUtilizationRates", answer)
    utilization = Utilization()
    for _ in range(3):
        utilization.read()
    assert [utilization.take(), utilization.take()] == [50, None]

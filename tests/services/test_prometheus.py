"""What we ship in deploy/, on Debian's Prometheus."""

import json
import shutil
import subprocess
import time

import pytest
import yaml

from runner.credentials import LEDGER_URL
from runner.cron import ServeSpec
from runner.serve.metrics import serving
from runner.serve.timetable import Slot
from tests.drive import ROOT
from tests.ledger.samples import beat, book, under_way
from tests.services import prometheus
from tests.services.programs import get

DEPLOY = ROOT / "deploy"
RULES = {
    rule["alert"]: rule
    for rule in yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"][0]["rules"]
}
ON_T4 = {"gpu": "t4"}
# Each alert: its series by the minute, their labels, and when it is quiet and when it fires.
CASES = {
    "RunFailed": (
        {"spotswarm_last_failure_timestamp_seconds": "0x1499 90000x1500"},
        {"source": "schedule"},
        {1499: False, 1500: True, 2939: True, 2940: False},
    ),
    "RunOver24Hours": (
        {"spotswarm_run_age_seconds": "0+60x1441 0"},
        {"source": "launch"},
        {1440: False, 1441: True, 1442: False},
    ),
    "MachineUpOver12Hours": (
        {"instance_uptime_seconds": "0+60x721 stale"},
        ON_T4,
        {720: False, 721: True, 722: False},
    ),
    "SpendingOverCap": (
        {"spotswarm_month_spent_usd": "50 50.01 0", "spotswarm_month_cap_usd": "50 50 50"},
        {},
        {0: False, 1: True, 2: False},
    ),
    "GpuIdle": (  # a pause, work, an idle stretch, and then no reading at all
        {"gpu_utilization_percent": "0x9 5x29 4x19 stale"},
        ON_T4,
        {9: False, 39: False, 54: False, 55: True, 60: False, 90: False},
    ),
    "LedgerUnreachable": (
        {"spotswarm_ledger_up": "1x9 0x5 1"},
        {},
        {9: False, 14: False, 15: True, 16: False},
    ),
    "ServeDown": (
        {"up": "1x9 0x5 1"},
        {"job": "spotswarm"},
        {9: False, 14: False, 15: True, 16: False},
    ),
}


def promtool(*arguments):
    command = [prometheus.install() / "promtool", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "SUCCESS" in done.stdout, done.stdout + done.stderr


def test_the_config_is_valid():
    promtool("check", "config", DEPLOY / "prometheus.yml")


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_fires_when_it_should_and_not_otherwise(alert, tmp_path):
    series, labels, fires = CASES[alert]
    selector = ",".join(f'{key}="{value}"' for key, value in labels.items())
    summary = RULES[alert]["annotations"]["summary"].replace("{{ $labels.gpu }}", "t4")
    firing = {
        "exp_labels": labels | RULES[alert]["labels"],
        "exp_annotations": {"summary": summary},
    }
    test = {
        "interval": "1m",
        "input_series": [{"series": f"{k}{{{selector}}}", "values": v} for k, v in series.items()],
        "alert_rule_test": [
            {"eval_time": f"{minute}m", "alertname": alert, "exp_alerts": [firing] * expected}
            for minute, expected in fires.items()
        ],
    }
    file = tmp_path / "test.yml"
    file.write_text(json.dumps({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": [test]}))
    promtool("test", "rules", file)


def until(url, expression, holds=bool):
    deadline = time.monotonic() + 120
    while not holds(found := prometheus.query(url, expression)):
        assert time.monotonic() < deadline, f"{expression} gives {found}"
        time.sleep(0.5)
    return found


def test_prometheus_scrapes_alerts_and_answers_the_dashboard(tmp_path, postgres_url, monkeypatch):
    monkeypatch.setenv(LEDGER_URL, postgres_url)
    now, spec = time.time(), ServeSpec()
    launch = under_way(tmp_path / "store", hours=13, usd=4.0)
    book(launch)
    beat(launch, 2.0)
    slots = [Slot(0, now - 25 * 3600)]

    config = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    del config["scrape_configs"][0]["scrape_timeout"]
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    shutil.copy(DEPLOY / "alerts.yml", tmp_path)

    def raised(*names):
        until(url, "ALERTS", lambda found: {e["metric"]["alertname"] for e in found} == {*names})

    with prometheus.serve(tmp_path / "prometheus.yml") as url:
        with serving(spec.host, spec.port, 3.0, lambda: slots[-1]):
            (cost,) = until(url, 'training_cost_usd{model="mamba2", gpu="rtx4090"}')
            assert cost["value"][1] == "4"
            panels = json.loads((DEPLOY / "grafana.json").read_text())["panels"]
            queries = [target["expr"] for panel in panels for target in panel["targets"]]
            assert len(queries) >= len(panels) > 0
            for expression in queries:
                until(url, expression)
            raised("RunOver24Hours", "MachineUpOver12Hours", "SpendingOverCap", "GpuIdle")

            lint = [prometheus.install() / "promtool", "check", "metrics"]
            page = get(f"http://{spec.host}:{spec.port}/metrics")
            assert subprocess.run(lint, input=page, text=True).returncode == 0

            slots.append(Slot(0, now - 60, now, "failed"))
            monkeypatch.setenv(LEDGER_URL, f"{postgres_url}_gone")
            raised("RunFailed", "LedgerUnreachable")
        raised("ServeDown")

"""task=costs, task=audit and task=bill, as their user sees them."""

import socket
import sys
import time
from dataclasses import replace

import pytest

from runner.cloud.pricing.billing import rental_usd
from runner.cloud.pricing.cost_projection import bought, reserved
from runner.cloud.pricing.savings import savings_of
from runner.credentials import user_name
from runner.cron import runs_a_month
from runner.ledger.ledger import Ledger
from runner.ledger.records import Event, RunShare
from tests.cloud.samples import ON_DEMAND, SPOT, a_launch
from tests.drive import spawned, spotswarm
from tests.ledger.samples import AT_AWS, book, rent, under_way, varied_launches

AT_34_CENTS = ("gpu=rtx4090", "provider=runpod", "plan.prices=reference")


def costs(*overrides):
    return spotswarm("task=costs", "output=json", *overrides).record


def test_ten_hours_at_34_cents_and_on_a_card_of_450_watts():
    typed = ("costs.usd_per_hour=0.34", "costs.watts=450", "costs.usd_per_kwh=0.12")
    others = ("costs.card_usd=1800", "costs.years=5", "costs.reserved_usd_per_hour=0.2")
    assert costs("costs.month_hours=10", *typed, *others)["projection"] == {
        "month_hours": 10,
        "usd_per_hour": 0.34,
        "month_usd": 3.40,
        "year_usd": 40.80,
        "reserve": {
            "month_usd": 146,
            "year_usd": 1752,
            "break_even_hours": pytest.approx(429.41, 1e-4),
        },
        "buy": {
            "month_usd": 30.54,
            "year_usd": 366.48,
            "electricity_month_usd": 0.54,
            "break_even_hours": pytest.approx(104.895, 1e-4),
        },
    }


def test_the_text_fits_80_columns_and_needs_neither_torch_nor_skypilot(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    book(*varied_launches(), rent(a_launch(runs=(RunShare("r", "[bold]", 1, 1.0),)), 0, 1, 0.004))
    script = (
        "import sys; from runner.cli import main; main(sys.argv[1:]); "
        "sys.exit(bool({'torch', 'sky', 'ray'} & sys.modules.keys()))"
    )
    arguments = ("task=costs", "costs.month_hours=10", *AT_34_CENTS)
    answer = spawned(*arguments, command=(sys.executable, "-c", script))

    rows = [" ".join(line.split()) for line in answer.out.splitlines()]
    assert answer.code == 0 and "…" not in answer.out and "\x1b" not in answer.out
    assert {"rent $3.40 $40.80", "of it, electricity $0.54 $6.48", "2027-01 4.90 $6.55"} < {*rows}
    assert "[bold] 1.00 $0.0040 $0.00" in rows


def test_spending_is_by_month_model_and_provider_with_what_is_left(tmp_path):
    old = a_launch("swarm-0000000a", offers=(SPOT, AT_AWS), outcome="done")
    book(rent(rent(old, 0, 1, 0.3), 1, 1, 1.0), under_way(tmp_path, hours=2, usd=0.5))
    found = costs("budget.month_usd=30")

    assert [tuple(each.values()) for each in found["spending"]] == [
        ("1970-01", "mamba2", "aws", 1, 1.0),
        ("1970-01", "mamba2", "runpod", 1, 0.3),
        (found["month"], "mamba2", "runpod", pytest.approx(2), 0.5),
    ]
    assert [found[f"{key}_usd"] for key in ("spent", "reserved", "left")] == [0.5, 9.5, 20]
    assert found["spot"]["share"] == pytest.approx(0.75)
    assert found["spot"]["unknown_hours"] == 1


def test_a_schedule_is_projected_from_plan_hours_or_from_past_launches():
    assert costs()["projection"] is None and "For a projection" in spotswarm("task=costs").out
    monthly = "serve.cron=0 2 1 * *"
    planned = costs("experiment=weekly", "plan.hours=2.5", monthly, *AT_34_CENTS)["projection"]
    assert (planned["month_hours"], planned["month_usd"]) == (10, 3.40)

    book(rent(a_launch(outcome="done"), 0, 2, 1.0))
    assert costs(monthly)["projection"]["year_usd"] == 12
    assert costs("serve.cron=null")["projection"] is None
    assert "would pass budget.month_usd" in spotswarm("task=costs", "serve.cron=0 */4 * * *").err


def test_another_card_is_not_priced_as_an_rtx_4090():
    sweep = ("-m", "gpu=rtx4090,h100", "plan.prices=reference", "costs.month_hours=10")
    small, large = (e["projection"] for e in spotswarm("task=costs", "output=json", *sweep).records)
    assert small["buy"] and (large["buy"], large["month_usd"]) == (None, 19.9)


@pytest.mark.parametrize("bad", ["costs.years=0", "costs.watts=-1", "costs.month_hours=many"])
def test_a_bad_figure_is_refused(bad):
    answer = spotswarm("task=costs", bad)
    assert answer.code == 2 and f"{bad.partition('=')[0]}=" in answer.err


@pytest.mark.parametrize(
    ("cron", "a_year"),
    [
        ("0 2 * * SUN", 365.25 / 7),
        ("0,30 9-10 * * *", 4 * 365.25),
        ("0 0 1 1 *", 1),
        ("0 0 29 2 *", 0.25),
    ],
)
def test_how_often_a_schedule_comes(cron, a_year):
    assert 12 * runs_a_month(cron) == pytest.approx(a_year)


def test_some_ways_never_beat_renting():
    assert reserved(0.35).break_even_hours(0.34) is None
    assert bought(1, 1000, 0.34, 3).break_even_hours(0.34) is None
    assert bought(30_000, 0, 0, 3).break_even_hours(0.34) is None


def on_spot(*hours, offers=(SPOT, ON_DEMAND), **changes):
    """Every machine but the last was interrupted."""
    launch = a_launch(offers=offers, **changes)
    for number, each in enumerate(hours, 1):
        usd = rental_usd(offers[0], each * 3600)
        rent(launch, 0, each, usd, "done" if number == len(hours) else None)
    return launch


def test_spot_saves_the_difference_less_its_restarts_and_may_lose():
    def saved(launch):
        return savings_of([launch]).saved_usd

    assert saved(on_spot(2)) == pytest.approx(0.6)
    assert saved(on_spot(1, 1)) == pytest.approx(0.6 - rental_usd(ON_DEMAND, 300))
    assert saved(on_spot(2, billed_usd=1.0)) == pytest.approx(rental_usd(ON_DEMAND, 7200) - 1.0)
    assert saved(on_spot(2, billed_usd=0.0)) == 0
    hourly = tuple(replace(offer, billing_seconds=3600) for offer in (SPOT, ON_DEMAND))
    assert saved(on_spot(0.25, 0.25, 0.25, offers=hourly)) < -0.3


def test_a_saving_is_unknown_without_the_same_machines_on_demand_price():
    book(on_spot(2, offers=(SPOT, AT_AWS, replace(ON_DEMAND, count=2))))
    assert costs()["spot"] == {"share": 1, "saved_usd": None, "unknown_hours": 2}
    assert "What that saved is unknown" in spotswarm("task=costs").out


def test_the_audit_trail_says_who_and_when():
    assert spotswarm("task=audit", "output=json").records == []
    launch, who = a_launch(), f"{user_name()}@{socket.gethostname()}"
    ledger, run = book(launch), launch.runs[0].run_id
    ledger.save(launch, [Event(60.0, "refusal", "None\nis \x1bfree.")])
    ledger.note(Event(120.0, "promotion", f"Promoted {run}."))
    ledger.note(Event(180.0, "rollback", "Back to another."))

    lines = spotswarm("task=audit").out.splitlines()
    first = f"1970-01-01T00:01:00Z {who} refusal {launch.name} None is free."
    assert len(lines) == 3 and lines[0].split() == first.split()
    *_, last = about = spotswarm("task=audit", f"run={run}", "output=json").records
    assert len(about) == 2 and last == {
        "at": "1970-01-01T00:02:00+00:00",
        "who": who,
        "launch": None,
        "kind": "promotion",
        "text": f"Promoted {run}.",
    }
    assert spotswarm("task=audit", "run=rnothing").code == 2


def test_a_lost_computers_launch_is_left_alone_until_its_bill_closes_it(
    place, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "sky", None)
    launch = a_launch(created=time.time())
    Ledger(place, home=tmp_path / "lost").reserve(launch, 50, 1)
    assert spotswarm("task=status", "output=json").record["state"] == "elsewhere"

    bill = ("task=bill", f"run={launch.name}", "budget.billed_usd=2")
    assert spotswarm(*bill).code == 2 and spotswarm(*bill, "approve=true").code == 0
    assert costs()["left_usd"] == 48

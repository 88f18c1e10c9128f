"""Single decisions. test_histories.py puts them together."""

from dataclasses import replace

import pytest

from runner.cloud import policy
from runner.cloud.backend import Heartbeat, MachineStatus, Snapshot
from runner.cloud.meter import update_costs
from runner.ledger.records import Submission, Volume
from runner.renting.rental import why_unfinished
from tests.cloud.samples import ON_DEMAND, SPOT, a_launch

NIGHT = 30_000


def seen(now, *machines, heartbeats=(), launch=None, **facts):
    launch = launch or a_launch()
    launch.submissions = launch.submissions or [Submission(1, 0, 0.0, 50_000.0)]
    snapshot = Snapshot(machines, heartbeats, **facts)
    update_costs(launch, snapshot, now)
    return launch, snapshot


def ending(now, *machines, awake=0.0, **facts):
    launch, snapshot = seen(now, *machines, **facts)
    return policy.ending_of(launch, launch.active, snapshot, now, awake)


def preempted(count):
    return [MachineStatus(f"m{n}", 1, 400.0 * n, 400.0 * n + 350) for n in range(count)]


def test_the_third_interruption_goes_on_demand():
    assert ending(760, *preempted(2)) is None
    assert ending(1160, *preempted(3)) == "interrupted"
    launch, _ = seen(1160, *preempted(3))
    assert launch.offers[policy.choose(launch, 0).offer] == ON_DEMAND


def test_looking_at_a_detached_run_does_not_end_it():
    launch, snapshot = seen(1160, *preempted(3))
    assert policy.ending_when_watching(launch, launch.active, snapshot, 1160, 0) is None
    assert policy.ending_when_watching(launch, launch.active, snapshot, 60_000, 0) == "stopped"


def test_spot_stays_when_on_demand_could_not_finish():
    assert ending(1160, *preempted(3), launch=a_launch(reserved_usd=0.7)) is None


def test_a_refusal_fails_over_until_nobody_is_left():
    launch = a_launch(submissions=[Submission(1, 0, 0.0, 9.0, ending="refused", ended=5.0)])
    assert policy.choose(launch, 0).offer == 1
    launch.submissions.append(Submission(2, 1, 5.0, 9.0, ending="refused", ended=8.0))
    assert (policy.choose(launch, 0), policy.why_not(launch)) == (None, "unavailable")
    assert policy.choose(launch, since=100).offer == 0  # a later command asks again


@pytest.mark.known_failure("skypilot-org/skypilot 7318")
def test_a_stale_heartbeat_ends_the_leg_only_once_we_have_watched_it_go_stale():
    machine = {"heartbeats": [Heartbeat(1, 100.0, 1000.0)], "alive": True}
    running = MachineStatus("m", 1, 0.0, None)
    assert ending(1100, running, **machine) is None
    assert ending(1200, running, **machine) == "interrupted"
    assert ending(1200, running, awake=1190, **machine) is None
    assert ending(5000, running, heartbeats=None, alive=True) is None


def test_a_bug_is_not_taken_for_a_preemption():
    failed = Heartbeat(1, 100.0, 300.0, 290.0, "failed")
    assert ending(NIGHT, MachineStatus("m", 1, 0.0, NIGHT), heartbeats=[failed]) == "failed"


@pytest.mark.known_failure("skypilot-org/skypilot 10370")
def test_each_deadline_counts_the_earlier_machines():
    fresh = policy.choose(a_launch(reserved_usd=2.0), 0).seconds
    launch, _ = seen(760, *preempted(2), launch=a_launch(reserved_usd=2.0))
    assert fresh - policy.choose(launch, 0).seconds == pytest.approx(700, rel=0.1)
    launch, _ = seen(760, *preempted(2), launch=a_launch(hours=2.0))
    assert policy.choose(launch, 0).seconds == pytest.approx(7200 - 702)


@pytest.mark.parametrize(
    ("heartbeat", "alive", "seconds"),
    [
        (Heartbeat(1, 100.0, 1000.0, 900.0, "done", leaving=True), False, 1045),
        (Heartbeat(1, 100.0, 1000.0), False, 1345),
        (Heartbeat(1, 100.0, 1000.0), True, NIGHT),
    ],
)
def test_a_night_asleep_is_booked_only_if_the_machine_lived_through_it(heartbeat, alive, seconds):
    launch, _ = seen(NIGHT, MachineStatus("m", 1, 0.0, None), heartbeats=[heartbeat], alive=alive)
    assert launch.rentals[0].end == seconds


def test_a_refused_request_is_not_billed_a_whole_step():
    hourly = a_launch(offers=(replace(SPOT, billing_seconds=3600),))
    launch, _ = seen(
        900, MachineStatus("no", 1, 0.0, 4.0), MachineStatus("m", 1, 9.0, 600.0), launch=hourly
    )
    assert [round(rental.cost_usd, 2) for rental in launch.rentals] == [0.0, 0.31]


def test_a_volume_is_unfetched_only_after_work_that_we_did_not_watch():
    launch = a_launch(offers=(replace(SPOT, keeping="volume"),), volumes=[Volume("US-TX-3", 1, 0)])
    seen(5000, MachineStatus("m", 1, 0.0, 5000.0), launch=launch)
    assert policy.unfetched(launch)
    launch.submissions[0].pulled = 4970.0
    assert not policy.unfetched(launch)


def on_disk():
    return a_launch(offers=(replace(SPOT, provider="vast", keeping="disk", managed=False),))


@pytest.mark.parametrize(
    ("pulled", "listed", "kept"),
    [
        (400.0, {"stopped": True}, True),
        (400.0, {"alive": True}, True),  # Vast takes a minute to show a stop
        (400.0, {"alive": False}, False),
        (4970.0, {"stopped": True}, False),  # outbid while we watched, so the launch goes on
    ],
)
def test_a_machine_is_kept_only_if_it_is_there_and_may_hold_unseen_work(pulled, listed, kept):
    launch, snapshot = seen(
        5000, MachineStatus("m", 1, 0.0, None, True), launch=on_disk(), **listed
    )
    launch.submissions[0].pulled = pulled
    assert policy.keeps_disk(launch, launch.active, snapshot) == kept


def test_a_stopped_machine_whose_card_is_in_use_is_asked_for_briefly_and_once_a_command():
    launch, _ = seen(5000, MachineStatus("m", 1, 0.0, 5000.0), launch=on_disk())
    launch.volumes, launch.submissions[0].ended = [Volume("", 1, 0)], 5000.0
    assert policy.choose(launch, 0) is None and policy.choose_to_fetch(launch, 0).fetching

    launch.submissions.append(restart := Submission(2, 0, 5000.0, 5420.0, fetching=True))
    waiting = Snapshot((), (), alive=False, stopped=True)
    endings = [policy.ending_of(launch, restart, waiting, now, 0) for now in (5100, 5200)]
    restart.ending, restart.ended, booked = "refused", 5200.0, launch.rentals[0].cost_usd
    update_costs(launch, Snapshot([MachineStatus("again", 2, 5000.0, 5200.0)], []), 5200)
    assert sum(rental.cost_usd for rental in launch.rentals) == booked
    assert endings == [None, "refused"] and policy.choose_to_fetch(launch, 0) is None
    assert policy.choose_to_fetch(launch, since=6000).fetching
    assert "could not be read" in str(why_unfinished(launch, "held"))
    launch.reserved_usd = launch.cost_usd * 1.05
    assert why_unfinished(launch, "held").exit_code == 3

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runner.config.composer import Composer
from runner.serve.timetable import Timetable
from tests.drive import spotswarm

HOUR, DAY = 3600, 86400


@cache
def jobs_of(*overrides):
    return Composer().jobs(overrides)


def at(text, zone="UTC"):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone)).timestamp()


def runs(moments, *overrides):
    """The slots that are run when a new server looks at each of these moments."""
    dues = []
    for now in moments:
        timetable = Timetable(jobs_of(*overrides))
        if slot := timetable.begin_due(now):
            timetable.end(slot, "done", now)
            dues.append(slot.due)
    return dues


def every(step, start, end):
    return range(int(at(start)), int(at(end)), step)


def test_it_runs_on_sundays_at_two_and_not_for_the_time_before_it_was_started():
    dues = runs(every(HOUR, "2026-01-05", "2026-01-20"))
    assert dues == [at("2026-01-11 02:00"), at("2026-01-18 02:00")]


def test_slots_missed_in_sleep_run_once_on_waking():
    moments = [at("2026-01-05"), at("2026-01-28"), at("2026-01-28 00:01"), at("2026-01-29")]
    assert runs(moments) == [at("2026-01-25 02:00")]


@pytest.mark.parametrize(
    ("zone", "start", "end", "due"),
    [
        ("America/Chicago", "2026-03-07", "2026-03-10", "2026-03-08 08:00"),  # it has no 02:00
        ("Europe/Berlin", "2026-10-24", "2026-10-27", "2026-10-25 00:00"),  # it has two
    ],
)
def test_a_time_that_summer_time_skips_or_repeats_comes_once(zone, start, end, due):
    assert runs(every(600, start, end), f"serve.zone={zone}") == [at(due)]


def test_a_clock_set_back_repeats_nothing():
    moments = ["2026-01-10", "2026-01-11 02:05", "2026-01-11 01:50", "2026-01-11 02:01"]
    assert runs(map(at, moments)) == [at("2026-01-11 02:00")]


def test_a_clock_that_was_years_ahead_does_not_silence_the_schedule():
    moments = ["2026-01-05", "2031-01-01", "2026-01-06", "2026-01-11 02:00"]
    assert runs(map(at, moments))[-1] == at("2026-01-11 02:00")


def test_another_zone_does_not_bring_the_same_sunday_again():
    assert len(runs([at("2026-01-10"), at("2026-01-11 02:00")])) == 1
    assert runs([at("2026-01-12"), at("2026-01-13")], "serve.zone=America/Chicago") == []


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(-9 * DAY, 9 * DAY), max_size=25))
def test_no_slot_runs_twice_or_early_whatever_the_clock_does(tmp_path_factory, monkeypatch, steps):
    monkeypatch.setenv("SPOTSWARM_HOME", str(tmp_path_factory.mktemp("home")))
    now, dues = at("2026-10-20"), []
    for step in steps:
        now += step
        for due in runs([now], "serve.zone=Europe/Berlin"):
            assert due <= now and due not in dues
            dues.append(due)


def test_an_unfinished_slot_waits_for_the_next_server_until_a_newer_one_is_due():
    timetable = Timetable(jobs_of())
    timetable.begin_due(at("2026-01-10"))
    first = timetable.begin_due(at("2026-01-11 02:00"))
    assert timetable.begin_due(at("2026-01-12")) is None and timetable.unfinished() == first

    second = timetable.begin_due(at("2026-01-18 03:00"))
    timetable.end(first, "done", at("2026-01-18 04:00"))
    assert timetable.unfinished() == second


@pytest.mark.parametrize(
    ("override", "said"),
    [
        ("serve.cron=weekly", "such as '0 2 * * SUN'"),
        ("serve.cron=0 25 * * *", "Bad hour"),
        ("serve.cron=0 0 31 2 *", "Bad day-of-month"),
        ("serve.zone=Chicago", "America/Chicago"),
        ("serve.port=0", "1 to 65535"),
    ],
)
def test_a_bad_schedule_is_refused(override, said):
    answer = spotswarm("task=serve", override)
    assert answer.code == 2 and said in answer.err

"""One slot at a time, in this process."""

import io
import itertools
import json
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest

from runner.config.composer import Composer
from runner.console.output import Output
from runner.errors import LedgerError, Stopped, StoreError
from runner.events import Failed, Outcome
from runner.serve import scheduled
from runner.serve.timetable import Timetable
from runner.store.files import Store
from runner.store.promotions import Promotions
from tests.cloud.samples import spend
from tests.drive import BRIEF, ONCE, TOY, bars_file

WEEK = 7 * 86400


class Schedule:
    def __init__(self):
        self._weeks = itertools.count(1)

    def slot(self, *overrides, new=True, last_try=False):
        jobs = Composer(TOY[1]).jobs([TOY[2], *overrides], multirun=True)
        self.timetable = Timetable(jobs)
        if new:
            self.timetable.begin_due(0.0) if self.timetable.last() is None else None
            assert self.timetable.begin_due(float(next(self._weeks) * WEEK))
        with redirect_stdout(io.StringIO()) as printed:
            out = Output("json")
            with out.capturing():
                scheduled.run_slot(jobs, last_try, out)
        records = map(json.loads, printed.getvalue().splitlines())
        return [record for record in records if "verdict" in record]

    @property
    def outcome(self):
        return self.timetable.last().outcome


@pytest.fixture
def schedule(folder):
    return Schedule()


def test_unchanged_bars_train_nothing_and_new_ones_or_new_settings_do(schedule, bars, inbox):
    (first,) = schedule.slot(bars, *ONCE)
    assert schedule.outcome == "done" and len(inbox.texts) == len(inbox.mails) == 1
    assert first["run_id"] in inbox.texts[0] and first["verdict_text"] in inbox.texts[0]

    assert schedule.slot(bars, *ONCE, "train.checkpoint_seconds=5", "search.parallel=1") == []
    assert schedule.outcome == "unchanged" and len(inbox.texts) == 1

    (second,) = schedule.slot(bars_file("bars.parquet", 3500), *ONCE)
    (third,) = schedule.slot(bars, *ONCE, "train.epochs=1")
    assert len({first["run_id"], second["run_id"], third["run_id"]}) == 3


def test_a_week_starts_from_the_best_settings_of_the_week_before(schedule, bars):
    search = (*BRIEF, "search.trials=1")
    (first,) = schedule.slot(bars, *search, "search.points=[{learning_rate:0.0371}]")
    assert first["trials"][0]["params"]["learning_rate"] == 0.0371

    (second,) = schedule.slot(bars_file("bars.parquet", 3500), *search)
    assert second["trials"][0]["params"]["learning_rate"] == 0.0371


def test_a_restarted_slot_keeps_its_bars_and_so_its_run(schedule, bars, monkeypatch):
    def stopped(studies, caller):
        raise Stopped

    with monkeypatch.context() as patched, pytest.raises(Stopped):  # noqa: PT012
        patched.setattr(scheduled, "run_studies", stopped)
        schedule.slot(bars, *ONCE)
    (begun,) = schedule.timetable.runs_under_way()

    (result,) = schedule.slot(bars_file("bars.parquet", 3500), *ONCE, new=False)
    assert result["run_id"] == begun
    assert schedule.slot(bars, *ONCE, new=False) == []  # the slot is over
    assert not (schedule.timetable.folder / "bars").exists()


def test_a_fault_that_may_pass_is_told_only_after_the_last_try(schedule, bars, inbox, monkeypatch):
    def away(studies, caller):
        caller.on_event(Failed(LedgerError("It is away."), None))
        return Outcome()

    monkeypatch.setattr(scheduled, "run_studies", away)
    schedule.slot(bars, *ONCE)
    assert schedule.outcome is None and not inbox.texts

    schedule.slot(bars, *ONCE, new=False, last_try=True)
    assert schedule.outcome == "failed" and "It is away." in inbox.texts[0]


@pytest.mark.parametrize("outcome", ["cancelled", "failed"])
def test_a_slot_that_is_taken_up_again_rents_no_second_machine(
    schedule, bars, outcome, monkeypatch, folder
):
    def launched(studies, caller):
        spend(0.1, outcome, folder / "runs", studies[0].runs[0].id)
        raise Stopped

    monkeypatch.setattr(scheduled, "would_rent", lambda job: True)
    sweep = (bars, *ONCE, "model=toy,trees")
    with patch.object(scheduled, "run_studies", launched), pytest.raises(Stopped):
        schedule.slot(*sweep)
    assert [result["model"] for result in schedule.slot(*sweep, new=False)] == ["trees"]
    assert schedule.outcome == "failed"


def test_a_promotion_that_the_store_refused_is_tried_again(schedule, bars, inbox, monkeypatch):
    def away(*_):
        raise StoreError("It is away.")

    arguments = (bars, *ONCE, "name=live", "promote=true")
    with monkeypatch.context() as patched:
        patched.setattr(Promotions, "promote", away)
        schedule.slot(*arguments)
    (result,) = schedule.slot(*arguments, new=False)
    assert Promotions(Store.at("runs"), "live").current().run_id == result["run_id"]
    assert schedule.outcome == "done" and len(inbox.texts) == 1


def test_a_job_without_bars_fails_alone_and_is_tried_again_next_time(schedule, bars, inbox):
    sweep = (*ONCE, "dataset.path=bars.parquet,late.parquet")
    assert len(schedule.slot(*sweep)) == 1 and schedule.outcome == "failed"
    assert "failed, with 1 finished" in inbox.texts[0] and "late.parquet" in inbox.texts[0]

    bars_file("late.parquet", seed=1)
    assert len(schedule.slot(*sweep)) == 1 and schedule.outcome == "done"


def test_it_promotes_only_if_asked_to(schedule, bars, inbox):
    promotions = Promotions(Store.at("runs"), "live")
    schedule.slot(bars, *ONCE, "name=live")
    assert promotions.current() is None

    newer, dear = bars_file("bars.parquet", 3500), "dataset.fee_usd=1000"  # so that it stays flat
    (result,) = schedule.slot(newer, dear, *ONCE, "name=live", "promote=true")
    assert promotions.current().run_id == result["run_id"] and Path(result["bundle"]).is_dir()
    assert f"live is now run {result['run_id']}" in inbox.texts[-1]


def test_each_week_is_refitted_and_promoted_and_its_message_opens_with_the_live_model(
    schedule, inbox
):
    job = ("search=none", *BRIEF, "train.steps_per_epoch=150", "refit=true", "promote=true")
    (first,) = schedule.slot(bars_file("bars.parquet", 6000, edge=0.6), *job)
    (second,) = schedule.slot(bars_file("bars.parquet", 8000, edge=0.6), *job)
    assert first["promoted"] and second["live"]["run_id"] == first["run_id"]
    told = [second["live"]["text"], second["verdict_text"], second["promotion_text"]]
    places = [inbox.texts[1].index(text) for text in told]
    assert places == sorted(places)

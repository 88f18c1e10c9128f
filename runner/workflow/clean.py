"""Decides which runs, and which jobs' events, a clean-up may remove."""

import time
from collections.abc import Sequence
from contextlib import suppress

from runner.cloud.agent.heartbeat import events_folder
from runner.errors import InputError
from runner.job import Job
from runner.ledger.lookup import existing_ledger
from runner.runs import run_folder
from runner.search.spec import RUN_ID
from runner.store.files import Store
from runner.store.promotions import Promotions, names
from runner.store.removal import Stored
from runner.store.results import BUNDLE
from runner.workflow.choose import describing_keys, differing_key
from runner.workflow.records import ID, JOBS, JobRecord, folder_in, stored_events

CLAIMED = "a process is working on it"


def chosen_runs(job: Job) -> list[str]:
    """The ids of those that agree with all that was typed. Only a bundle can show that they do."""
    store, keys = Store.at(job.store), describing_keys(job)
    ids = [name for name in store.list() if RUN_ID.fullmatch(name) and job.run in (None, name)]
    if job.run and not ids:
        raise InputError(f"There is no run {job.run} in {store.root}. See task=models for the ids.")
    if not keys:
        return ids
    differing = {run_id: differing_key(job, store / run_id / BUNDLE, keys) for run_id in ids}
    if job.run and (key := differing[job.run]):
        raise InputError(f"Run {job.run} is unfinished or has another {key}, so it stays.")
    return [run_id for run_id, key in differing.items() if not key]


def survey(job: Job, ids: Sequence[str]) -> tuple[list[Stored], dict[str, str]]:
    """The runs to remove, and why each of the others that is old enough must stay."""
    old, kept, needed = [], {}, _needed(Store.at(job.store))
    for run_id in ids:
        folder = run_folder(job.store, run_id)
        try:
            run = Stored.find(folder)
        except InputError as error:  # it needs a key, or a newer release
            kept[run_id] = str(error).rstrip(".")
            continue
        if run is None:
            if folder.sizes():
                kept[run_id] = "nothing shows that it is a run"
        elif job.run or not job.keep_days or time.time() - run.used >= job.keep_days * 86_400:
            if reason := needed.get(run_id) or (run.is_claimed() and CLAIMED):
                kept[run_id] = reason
            else:
                old.append(run)
    return old, kept


def old_records(job: Job) -> dict[str, list[Store]]:
    """By id, the folders of each job of this store that has had no event for `keep_days`."""
    if job.run or describing_keys(job):
        return {}
    store, since, old = Store.at(job.store), time.time() - job.keep_days * 86_400, {}
    launches = ledger.open_launches() if (ledger := existing_ledger()) else []
    records = {record.id: record for record in JobRecord.all() if record.store == store.root}
    for id in sorted({*records, *filter(ID.fullmatch, (store / JOBS).list())}):
        folders, events, record = [folder_in(job.store, id)], [], records.get(id)
        if record and record.state() not in ("queued", "running"):
            folders, events = [*folders, Store.at(record.folder)], record.events()
        elif not record:
            with suppress(InputError):  # it is another computer's, whose key we may lack
                events = stored_events(job.store, id)
        rented = {event["launch"] for event in events if event["event"] == "cost"} - {None}
        may_run = not record and not job.keep_days and all(e["event"] != "ended" for e in events)
        is_old = events and events[-1]["at"] <= since and not may_run
        if is_old and rented.isdisjoint(launch.name for launch in launches):
            old[id] = [*(events_folder(job.store, name) for name in sorted(rented)), *folders]
    return old


def _needed(store: Store) -> dict[str, str]:
    reasons = {}
    for name in names(store):
        if current := Promotions(store, name).current():
            reasons[current.run_id] = f"it is promoted as {name}"
    if ledger := existing_ledger():
        for launch in ledger.open_launches(everywhere=True):
            reasons |= {share.run_id: f"{launch.name} has not ended" for share in launch.runs}
    return reasons

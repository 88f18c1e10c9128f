"""Heartbeats: written by a rented machine, with the end of its log, and read at home."""

import os
import time
import traceback
import uuid
from contextlib import suppress
from dataclasses import asdict

from runner.cloud.agent.guard import JOB_PID, NodeState
from runner.cloud.backend import Heartbeat
from runner.errors import DamagedError, SpotswarmError, StoreError
from runner.hardware import Utilization
from runner.store.files import Store

FORMAT = 1
BEAT_SECONDS = 10
EVENTS = "events"
_LOG_CHARACTERS = 60_000


def heartbeat_folder(store: str, launch: str) -> Store:
    return Store.at(store) / "launches" / launch


def events_folder(store: str, launch: str) -> Store:
    """Where a launch's machines write their jobs' events. Unlike a heartbeat, those are private."""
    return heartbeat_folder(store, launch) / EVENTS


def read_heartbeats(folder: Store) -> list[Heartbeat]:
    """The last heartbeat of each machine, oldest machine first."""
    heartbeats = []
    for name in (name for name in folder.list() if name != EVENTS):
        with suppress(DamagedError, KeyError, TypeError):  # a host can write anything here
            if (body := folder.read_record(name, FORMAT)) is not None:
                heartbeats.append(Heartbeat(body.pop("leg"), **body))
    return sorted(heartbeats, key=lambda heartbeat: heartbeat.began)


def heartbeats_of(store: str, launch: str) -> list[Heartbeat] | None:
    """A launch's heartbeats, or None if the store does not answer."""
    try:
        return read_heartbeats(heartbeat_folder(store, launch))
    except StoreError:
        return None


def write_heartbeat(folder: Store, name: str, heartbeat: Heartbeat) -> None:
    """In the stored format, a submission is called a leg."""
    body = asdict(heartbeat)
    folder.write_record(name, FORMAT, {"leg": body.pop("submission"), **body})


def _take_heartbeat(state: NodeState, submission: int, gpu_percent: float | None) -> Heartbeat:
    now, ended = time.time(), state.read("ended") or {}
    log = state.log.read_text("utf-8", "replace") if state.log.exists() else ""
    return Heartbeat(
        submission,
        began=state.deadlines().began,
        beat=now,
        ended=ended.get("at"),
        outcome=ended.get("outcome"),
        leaving=bool(state.read("leaving")),
        log=log[-_LOG_CHARACTERS:],
        log_length=len(log),
        gpu_percent=gpu_percent,
    )


def main() -> None:
    state, submission = NodeState(), int(os.environ["SPOTSWARM_LEG"])
    folder = heartbeat_folder(os.environ["SPOTSWARM_STORE"], os.environ["SPOTSWARM_LAUNCH"])
    name = f"{submission}-{uuid.uuid4().hex[:8]}.json"
    utilization = Utilization()
    job = os.environ.get(JOB_PID)
    while job is None or os.getppid() == int(job):
        news = (state.read("ended"), state.read("leaving"))
        heartbeat = _take_heartbeat(state, submission, utilization.take())
        try:
            write_heartbeat(folder, name, heartbeat)
            state.write("beat", heartbeat.beat)
        except SpotswarmError:
            traceback.print_exc()
        while time.time() < heartbeat.beat + BEAT_SECONDS:
            time.sleep(0.5)
            utilization.read()
            if news != (state.read("ended"), state.read("leaving")):
                break


if __name__ == "__main__":
    main()

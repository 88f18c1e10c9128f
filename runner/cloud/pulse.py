"""Heartbeats: written by a rented machine, with the end of its log, and read at home."""

import os
import time
import traceback
import uuid
from dataclasses import asdict

from runner.cloud.guard import Desk
from runner.cloud.sight import Heartbeat
from runner.errors import SpotswarmError
from runner.search.utilization import Utilization
from runner.store.files import DamagedError, Store

FORMAT = 1
BEAT_SECONDS = 10
_LOG_CHARACTERS = 60_000


def folder_of(store: str, launch: str) -> Store:
    return Store.at(store) / "launches" / launch


def read_heartbeats(folder: Store) -> list[Heartbeat]:
    """Oldest machine first."""
    heartbeats = []
    for name in folder.list():
        try:
            body = folder.read_record(name, FORMAT)
        except DamagedError:
            continue
        if body is not None:
            heartbeats.append(Heartbeat(**body))
    return sorted(heartbeats, key=lambda heartbeat: heartbeat.began)


def take_pulse(desk: Desk, leg: int, gpu_percent: float | None = None) -> Heartbeat:
    now, ended = time.time(), desk.read("ended") or {}
    log = desk.log.read_text("utf-8", "replace") if desk.log.exists() else ""
    return Heartbeat(
        leg,
        began=desk.terms().began,
        beat=now,
        ended=ended.get("at"),
        outcome=ended.get("outcome"),
        leaving=bool(desk.read("leaving")),
        log=log[-_LOG_CHARACTERS:],
        log_length=len(log),
        gpu_percent=gpu_percent,
    )


def main() -> None:
    desk, leg = Desk(), int(os.environ["SPOTSWARM_LEG"])
    folder = folder_of(os.environ["SPOTSWARM_STORE"], os.environ["SPOTSWARM_LAUNCH"])
    name = f"{leg}-{uuid.uuid4().hex[:8]}.json"
    utilization = Utilization()
    while True:
        news = (desk.read("ended"), desk.read("leaving"))
        heartbeat = take_pulse(desk, leg, utilization.take())
        try:
            folder.write_record(name, FORMAT, asdict(heartbeat))
            desk.write("beat", heartbeat.beat)
        except SpotswarmError:
            traceback.print_exc()
        while time.time() < heartbeat.beat + BEAT_SECONDS:
            time.sleep(0.5)
            utilization.read()
            if news != (desk.read("ended"), desk.read("leaving")):
                break


if __name__ == "__main__":
    main()

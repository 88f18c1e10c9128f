"""Brings home what rented machines have to tell: their events, and the lines of their logs.

A host can write anything, so only the kinds and fields below get through. Each event names its
`origin`, a machine and a count, by which a stream knows those that it has had already.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter, ValidationError

from runner.cloud.agent.heartbeat import events_folder
from runner.cloud.backend import Heartbeat
from runner.credentials import redact
from runner.errors import InputError, StoreError
from runner.events import Json
from runner.ledger.records import Launch
from runner.result import ScoreKind
from runner.search.journal import Status
from runner.store.event_batches import new_events

_Count = Annotated[int, Field(ge=0, le=2**53)]
_Total = Annotated[int, Field(ge=1, le=2**53)]
_Number = Annotated[float, Field(allow_inf_nan=False)]
_Text = Annotated[str, AfterValidator(lambda text: redact(text[:20_000])[:4000])]


class _Sent(BaseModel, strict=True):
    seq: _Total
    at: _Number


class _Line(_Sent):
    event: Literal["log", "warning"]
    text: _Text
    source: Literal["spotswarm", "program"] = "spotswarm"
    run_id: str | None = None
    trial: _Count = 0
    trials: _Total = 1
    member: bool = False


class _Trial(_Sent):
    run_id: str
    member: bool
    trial: _Count
    params: Annotated[dict[_Text, bool | int | float | _Text], Field(max_length=100)]
    trials: _Total
    trials_ended: _Count
    epochs: _Total
    score: ScoreKind
    best_trial: _Count | None
    best: _Number | None
    seconds_left: _Number | None
    earlier: bool


class _Started(_Trial):
    event: Literal["trial_started"]


class _Epoch(_Trial):
    event: Literal["epoch"]
    epoch: _Count
    objective: _Number | None


class _Ended(_Trial):
    event: Literal["trial_ended"]
    epoch: _Count
    objective: _Number | None
    status: Status
    resumed_step: _Count
    error: _Text | None


_CHECKER = TypeAdapter[_Line | _Started | _Epoch | _Ended](_Line | _Started | _Epoch | _Ended)


class Relay:
    """Passes on each event and each whole line once."""

    def __init__(self, launch: Launch) -> None:
        self._launch, self._read, self._shown = launch, set[str](), dict[float, int]()

    def news(self, heartbeats: Sequence[Heartbeat]) -> list[Json]:
        return [*self.events(), *self.lines(heartbeats)]

    def events(self) -> Iterator[Json]:
        launch = self._launch
        own = {None, *(share.run_id for share in launch.runs)}
        with suppress(StoreError, InputError):  # the supervisor itself tells of an outage
            for name, sent in new_events(events_folder(launch.store, launch.name), self._read):
                try:
                    event = _CHECKER.validate_python(sent).model_dump(exclude_unset=True)
                except ValidationError:
                    continue
                if event["event"] == "log" and event.get("source") != "program":
                    event["source"] = "machine"
                if event.get("run_id") in own:
                    origin = [f"{launch.name}/{name.rpartition('-')[0]}", event.pop("seq")]
                    sent_at = min(max(event.pop("at"), launch.created), time.time())
                    yield event | {"origin": origin, "sent_at": sent_at}

    def lines(self, heartbeats: Sequence[Heartbeat]) -> Iterator[Json]:
        """What is no event: the output of set-up and of libraries, and a job's last error."""
        for heartbeat in heartbeats:
            unseen = heartbeat.log_length - self._shown.get(heartbeat.began, 0)
            fresh = heartbeat.log[-unseen:] if unseen > 0 else ""
            offset, machine = heartbeat.log_length - len(fresh), heartbeat.began
            for line in fresh.split("\n")[:-1]:
                self._shown[machine] = offset = offset + len(line) + 1
                origin = [f"{self._launch.name}/log {machine}", offset]
                text = line.rstrip("\r").rpartition("\r")[2]
                yield {"event": "log", "text": text, "source": "machine", "origin": origin}

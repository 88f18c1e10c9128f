"""Sees a launch through, one step at a time.

All its state is the launch, which is saved before each act. So it can be killed at any moment,
and another supervisor carries on.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from runner.cloud import policy
from runner.cloud.backend import Backend, DiskBackend, Snapshot
from runner.cloud.meter import heartbeat_of, update_costs
from runner.cloud.policy import Choice
from runner.cloud.providers import PROVIDERS
from runner.errors import OutageError
from runner.ledger.records import Ending, Event, EventKind, Launch, Outcome, Submission, Volume

# finish: rent what it takes. fetch: rent only to read kept results. watch: rent nothing.
# cancel: end it now. discard: that, and remove a volume or a stopped machine even with results.
Intent = Literal["finish", "fetch", "watch", "cancel", "discard"]
# kept: a finished machine stays for debugging. held: only a disk with results is left.
State = Literal["starting", "working", "ending", "kept", "held", "closed"]

_SLEEP_SECONDS = 150  # a longer gap between two looks means that this computer slept
_PULL_SECONDS = 30
_CANCELLING = ("cancel", "discard")


class Supervisor:
    def __init__(
        self,
        launch: Launch,
        backend: Backend,
        save: Callable[[Launch, Sequence[Event]], None],
        clock: Callable[[], float],
        intent: Intent,
    ) -> None:
        self.launch, self.intent = launch, intent
        self.snapshot = Snapshot((), ())
        self._backend, self._write, self._clock = backend, save, clock
        self._began = self._awake = self._polled = clock()
        self._happened: list[Event] = []

    def step(self) -> State:
        """Poll, book the costs, and do the next thing. An OutageError changes nothing."""
        launch, submission = self.launch, self.launch.active
        if launch.outcome:
            return "closed"
        if submission is not None:
            self._pull(submission)
        now = self._poll()
        if now is None:
            return "starting"
        return self._choose_next(now) if submission is None else self._check(submission, now)

    def abandon(self) -> None:
        """Close a launch on a machine of the user's that no longer answers."""
        now = self._clock()
        for rental in self.launch.rentals:
            rental.running = False
        if submission := self.launch.active:
            submission.ending, submission.ended = submission.ending or "cancelled", now
        self.launch.outcome = "cancelled"
        text = "The machine does not answer. Any job there ends at its deadline."
        self._note(now, "shutdown", text)
        self._save()

    def _pull(self, submission: Submission) -> None:
        launch, now = self.launch, self._clock()
        due = self.intent in _CANCELLING or now >= (submission.pulled or 0.0) + _PULL_SECONDS
        needed = submission.ending is None and launch.offer_of(submission).keeping != "bucket"
        if due and needed and self._backend.pull(launch, submission):
            submission.pulled = now

    def _poll(self) -> float | None:
        """Take a snapshot and book the costs. Returns its time, or None if we slept meanwhile."""
        before, lost = self._clock(), policy.interruptions(self.launch)
        snapshot = self._backend.poll(self.launch)
        now = self._clock()
        if now > self._polled + _SLEEP_SECONDS or snapshot.heartbeats is None:
            self._awake = now
        self._polled = now
        if now > before + _SLEEP_SECONDS:
            return None
        self.snapshot = snapshot
        update_costs(self.launch, snapshot, now)
        submission, count = self.launch.active, policy.interruptions(self.launch)
        if count > lost and submission and not submission.ending and snapshot.phase == "active":
            away = now > (submission.pulled or submission.started) + _SLEEP_SECONDS
            unheard = away and self.launch.offer_of(submission).keeping != "bucket"
            news = "ended while we were away" if unheard else f"was interrupted ({count} so far)"
            self._note(now, "recovery", f"The spot machine {news}.")
        self._save()
        return now

    def _check(self, submission: Submission, now: float) -> State:
        launch, snapshot, name = self.launch, self.snapshot, self.launch.name_of(submission)
        machine = next((rental for rental in launch.rentals_of(submission) if rental.running), None)
        if submission.ending is None:
            submission.ending = self._ending(submission, now)
            if submission.ending is None:
                heard = machine and heartbeat_of(machine.machine, snapshot)
                return "working" if heard else "starting"
            submission.error = snapshot.error
            if submission.ending == "interrupted" and machine and not submission.fetching:
                self._note(now, "shutdown", f"Giving up on {name}.")
            self._save()
        worth_keeping = self.intent not in _CANCELLING and submission.ending in ("done", "failed")
        if launch.keep_alive and worth_keeping and machine:
            return "kept"
        if self.intent != "discard" and policy.keeps_disk(launch, submission, snapshot):
            assert isinstance(self._backend, DiskBackend)
            self._backend.stop(launch, submission)  # or Vast would start it once its card is free
            if snapshot.alive:
                return "ending"
            if launch.volume is None:
                launch.volumes.append(Volume("", submission.number, now))
        elif snapshot.remains:
            self._backend.end(launch, submission)
            return "ending"
        elif launch.stopped and launch.volume:  # it has been read, or it is gone
            launch.volume.removed = now
        submission.ended = now
        update_costs(launch, snapshot, now)
        self._note_end(submission, now)
        self._save()
        return self._choose_next(now)

    def _note_end(self, submission: Submission, now: float) -> None:
        launch, label = self.launch, self.launch.offer_of(submission).label
        if stopped := launch.stopped:
            text = f"{launch.name_of(stopped)} is stopped, and keeps what has not come home."
            if submission.fetching:
                reason = submission.error or "Its card may be in use."
                text = f"{launch.name_of(stopped)} could not be read. {reason}"
            self._note(now, "shutdown", text)
        elif submission.ending == "refused":
            reason = submission.error or "None is free."
            self._note(now, "refusal", f"Could not get {label}. {reason}")
        elif submission.ending == "bad host":
            self._note(now, "refusal", f"A host of {label} has failed. {submission.error}")
        else:
            text = f"Nothing of {launch.name_of(submission)} is running any more."
            self._note(now, "shutdown", text)

    def _ending(self, submission: Submission, now: float) -> Ending | None:
        if self.intent in _CANCELLING:
            return policy.result_of(self.launch) or "cancelled"
        decide = policy.ending_when_watching if self.intent == "watch" else policy.ending_of
        return decide(self.launch, submission, self.snapshot, now, self._awake)

    def _choose_next(self, now: float) -> State:
        launch = self.launch
        outcome = self._settled()
        choice = None
        if outcome is None and self.intent == "finish":
            choice = policy.choose(launch, self._began)
        if choice is None and policy.unfetched(launch) and self.intent != "discard":
            if self.intent in ("finish", "fetch"):
                choice = policy.choose_to_fetch(launch, self._began)
            if choice is None:
                return "held"
        volume, zone = launch.volume, choice and launch.offers[choice.offer].zone
        if volume and not (choice and (choice.fetching or zone == volume.zone)):
            assert isinstance(self._backend, DiskBackend)
            self._backend.remove(launch, volume)
            volume.removed = self._clock()
            update_costs(launch, self.snapshot, volume.removed)
        if choice is not None:
            self._rent(choice, now)
            return "starting"
        if outcome is None:
            outcome = policy.why_not(launch)
            if outcome == "unavailable" and self.intent != "finish":
                outcome = "interrupted"
        launch.outcome = outcome
        self._save()
        return "closed"

    def _settled(self) -> Outcome | None:
        result = policy.result_of(self.launch)
        if result is not None:
            return "done" if result == "done" else "failed"
        cancelled = any(submission.ending == "cancelled" for submission in self.launch.submissions)
        return "cancelled" if cancelled or self.intent in _CANCELLING else None

    def _rent(self, choice: Choice, now: float) -> None:
        launch, offer = self.launch, self.launch.offers[choice.offer]
        number = len(launch.submissions) + 1
        submission = Submission(number, choice.offer, now, now + choice.seconds, choice.fetching)
        if stopped := launch.stopped:
            name = launch.name_of(stopped)
            self._note(now, "launch", f"Starting {name} again briefly, to fetch the results.")
        elif choice.fetching:
            self._note(now, "launch", f"Renting {offer.label} briefly, to fetch the results.")
        else:
            moved = bool(launch.submissions) and launch.submissions[-1].offer != choice.offer
            name, hours = launch.name_of(submission), choice.seconds / 3600
            text = f"Renting {offer.label} for ${offer.usd_per_hour:.2f} an hour, as {name}. "
            if PROVIDERS[offer.provider].owned:
                text = f"Sending the job to {offer.places[0].region}, as {name}. "
            text += f"It stops by itself in {hours:.2f} hours."
            self._note(now, "fallback" if moved else "launch", text)
        if offer.zone is not None and launch.volume is None:
            launch.volumes.append(Volume(offer.zone, submission.number, now))
        launch.submissions.append(submission)
        self._save()
        try:
            self._backend.submit(launch, submission)
        except OutageError as error:
            # It may have gone through all the same, so it is ended like any other submission.
            submission.ending, submission.error = "refused", str(error)
            self._save()

    def _note(self, now: float, kind: EventKind, text: str) -> None:
        self._happened.append(Event(now, kind, text))

    def _save(self) -> None:
        self._write(self.launch, self._happened)
        self._happened = []

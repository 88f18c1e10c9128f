"""Sees a launch through, one step at a time.

All its state is the launch, which is saved before each act. So it can be killed at any moment,
and another supervisor carries on.
"""

from collections.abc import Callable, Sequence
from typing import Literal

from runner.cloud import policy
from runner.cloud.meter import book, heartbeat_of
from runner.cloud.policy import Choice
from runner.cloud.sight import OutageError, Sight, Site
from runner.ledger.records import Ending, Event, Launch, Leg, Outcome, Volume

# finish: rent what it takes. fetch: rent only to read a volume. watch: rent nothing.
# cancel: end it now. discard: that, and remove a volume even with results on it.
Intent = Literal["finish", "fetch", "watch", "cancel", "discard"]
# kept: a finished machine stays for debugging. held: only a volume with results is left.
State = Literal["starting", "working", "ending", "kept", "held", "closed"]

_DOZE_SECONDS = 150  # a longer gap between two looks means that this computer slept
_PULL_SECONDS = 30


class Supervisor:
    def __init__(
        self,
        launch: Launch,
        site: Site,
        save: Callable[[Launch, Sequence[Event]], None],
        clock: Callable[[], float],
        intent: Intent,
    ) -> None:
        self.launch, self.intent = launch, intent
        self.sight = Sight((), ())
        self._site, self._write, self._clock = site, save, clock
        self._began = self._awake = self._looked = clock()
        self._happened: list[Event] = []

    def step(self) -> State:
        """Look, book what was seen, and do the next thing. An OutageError changes nothing."""
        launch, leg = self.launch, self.launch.leg
        if launch.outcome:
            return "closed"
        if leg is not None:
            self._pull(leg)
        now = self._look()
        if now is None:
            return "starting"
        return self._between_legs(now) if leg is None else self._tend(leg, now)

    def _pull(self, leg: Leg) -> None:
        launch, now = self.launch, self._clock()
        last_chance = self.intent in ("cancel", "discard")
        due = leg.ending is None and (last_chance or now >= (leg.pulled or 0.0) + _PULL_SECONDS)
        if due and launch.offer_of(leg).keeping != "bucket" and self._site.pull(launch, leg):
            leg.pulled = now

    def _look(self) -> float | None:
        """The time of the sight, or None if we dozed off while looking, so that it is old."""
        before, lost = self._clock(), policy.interruptions(self.launch)
        sight = self._site.look(self.launch)
        now = self._clock()
        if now > self._looked + _DOZE_SECONDS or sight.heartbeats is None:
            self._awake = now
        self._looked = now
        if now > before + _DOZE_SECONDS:
            return None
        self.sight = sight
        book(self.launch, sight, now)
        leg, count = self.launch.leg, policy.interruptions(self.launch)
        if count > lost and leg and not leg.ending and sight.phase == "active":
            unheard = self._awake == now and self.launch.offer_of(leg).keeping != "bucket"
            news = "ended while we were away" if unheard else f"was interrupted ({count} so far)"
            self._note(now, "recovery", f"The spot machine {news}.")
        self._save()
        return now

    def _tend(self, leg: Leg, now: float) -> State:
        launch, sight = self.launch, self.sight
        machine = next((r for r in launch.rentals if r.leg == leg.number and r.running), None)
        if leg.ending is None:
            leg.ending = self._ending(leg, now)
            if leg.ending is None:
                heard = machine and heartbeat_of(machine.machine, sight)
                return "working" if heard else "starting"
            leg.error = sight.error
            if leg.ending == "interrupted" and machine and not leg.fetching:
                self._note(now, "shutdown", f"Giving up on {launch.name_of(leg)}.")
            self._save()
        wanted = self.intent not in ("cancel", "discard") and leg.ending in ("done", "failed")
        if launch.keep_alive and wanted and machine:
            return "kept"
        if sight.left:
            self._site.end(launch, leg)
            return "ending"
        leg.ended = now
        book(launch, sight, now)
        if leg.ending == "refused":
            reason = leg.error or "None is free."
            self._note(now, "refusal", f"Could not get {launch.offer_of(leg).label}. {reason}")
        else:
            self._note(now, "shutdown", f"Nothing of {launch.name_of(leg)} is running any more.")
        self._save()
        return self._between_legs(now)

    def _ending(self, leg: Leg, now: float) -> Ending | None:
        if self.intent in ("cancel", "discard"):
            return policy.result_of(self.launch) or "cancelled"
        decide = policy.ending_for_onlooker if self.intent == "watch" else policy.ending_of
        return decide(self.launch, leg, self.sight, now, self._awake)

    def _between_legs(self, now: float) -> State:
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
        volume = launch.volume
        if volume and (choice is None or launch.offers[choice.offer].zone != volume.zone):
            self._site.remove(launch, volume)
            volume.removed = self._clock()
            book(launch, self.sight, volume.removed)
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
        cancelled = any(leg.ending == "cancelled" for leg in self.launch.legs)
        return "cancelled" if cancelled or self.intent in ("cancel", "discard") else None

    def _rent(self, choice: Choice, now: float) -> None:
        launch, offer = self.launch, self.launch.offers[choice.offer]
        leg = Leg(len(launch.legs) + 1, choice.offer, now, now + choice.seconds, choice.fetching)
        if choice.fetching:
            self._note(now, "launch", f"Renting {offer.label} briefly, to fetch the results.")
        else:
            moved = bool(launch.legs) and launch.legs[-1].offer != choice.offer
            self._note(
                now,
                "fallback" if moved else "launch",
                f"Renting {offer.label} for ${offer.usd_per_hour:.2f} an hour, as "
                f"{launch.name_of(leg)}. It stops by itself in {choice.seconds / 3600:.2f} hours.",
            )
        if offer.zone is not None and launch.volume is None:
            launch.volumes.append(Volume(offer.zone, leg.number, now))
        launch.legs.append(leg)
        self._save()
        try:
            self._site.submit(launch, leg)
        except OutageError as error:
            # It may have gone through all the same, so it is ended like any other leg.
            leg.ending, leg.error = "refused", str(error)
            self._save()

    def _note(
        self,
        now: float,
        kind: Literal["launch", "recovery", "fallback", "shutdown", "refusal"],
        text: str,
    ) -> None:
        self._happened.append(Event(now, kind, text))

    def _save(self) -> None:
        self._write(self.launch, self._happened)
        self._happened = []

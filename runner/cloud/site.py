"""A supervisor's eyes and hands in the real world: SkyPilot, the provider and the store."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from runner.cloud import skypilot, transfer
from runner.cloud.keys import bucket_secrets, run_keys
from runner.cloud.providers import PROVIDERS
from runner.cloud.pulse import BEAT_SECONDS, folder_of, read_heartbeats
from runner.cloud.sight import Attempt, Heartbeat, OutageError, Phase, Sight
from runner.cloud.stage import scopes_of, stage_progress
from runner.cloud.task import MACHINE_STORE, VOLUME_STORE, leg_task, volume_name
from runner.ledger.home import home
from runner.ledger.records import Launch, Leg, Volume
from runner.store.files import StoreError

_MANAGED_PHASES: dict[str, Phase] = {
    "SUCCEEDED": "succeeded",
    "FAILED": "failed",
    "FAILED_SETUP": "failed",
    "FAILED_PRECHECKS": "refused",
    "FAILED_NO_RESOURCE": "refused",
    "FAILED_CONTROLLER": "lost",
    "CANCELLING": "cancelled",
    "CANCELLED": "cancelled",
}
_CONTROLLER_SECONDS = 90  # to end a cancelled job's machine, before we do
_ASK_SECONDS = 20  # between two questions to a plain cluster
_LOG_LINES = 12


def workspace_of(launch: str) -> Path:
    return home() / "launches" / launch


class SkySite:
    def __init__(self) -> None:
        self._jobs: dict[str, skypilot.ManagedJob] = {}  # by name, at the last look
        self._ending_since: dict[str, float] = {}
        self._asked = 0.0

    def look(self, launch: Launch) -> Sight:
        skypilot.wake()
        names = (launch.name_of(leg) for leg in launch.legs if launch.offer_of(leg).managed)
        self._jobs = {name: job for name in names if (job := skypilot.managed_job(name))}
        leg = launch.leg
        # A launch is asked about first: once it is over, the history that follows is complete.
        launching, failure = False, None
        if leg is not None and not launch.offer_of(leg).managed:
            launching, failure = skypilot.launch_request(launch.name_of(leg))
        attempts, heartbeats = self._attempts(launch), _heartbeats(launch)
        if leg is None:
            return Sight(attempts, heartbeats)

        pods = self._pods(launch, leg)
        alive = None if pods is None else any(pods.values())
        standing = any(attempt.leg == leg.number and attempt.end is None for attempt in attempts)
        phase: Phase = "active"
        error = None
        if job := self._jobs.get(launch.name_of(leg)):
            launching = not job.over
            phase, error = _MANAGED_PHASES.get(job.status, "active"), job.failure
        elif failure is not None:
            refused = type(failure).__name__ == "ResourcesUnavailableError" or not standing
            phase, error = "refused" if refused else "lost", str(failure)
        elif standing and not launching and alive is not False and self._may_ask(leg):
            phase = _plain_phase(launch, leg, heartbeats or ())
        if phase == "failed" and not leg.ending:
            with suppress(OutageError):
                error = "\n".join(self.log(launch, leg).splitlines()[-_LOG_LINES:])
        elif error:
            error = skypilot.plain(error).partition("\n")[0]
        left = launching or standing or pods or skypilot.has_cluster(self._cluster(launch, leg))
        return Sight(attempts, heartbeats, phase, alive, bool(left), error)

    def submit(self, launch: Launch, leg: Leg) -> None:
        offer, workdir = launch.offer_of(leg), workspace_of(launch.name) / "workdir"
        if refusal := PROVIDERS[offer.provider].refusal:
            raise OutageError(refusal)  # an earlier release may have put the offer in the ledger
        cloud = PROVIDERS[offer.provider].cloud
        if offer.keeping != "bucket":
            stage_progress(workdir, launch.store, [share.run_id for share in launch.runs])
        if offer.keeping == "volume" and launch.volume:
            infra = f"{cloud}/{offer.places[0].region}/{offer.zone}"
            skypilot.create_volume(volume_name(launch, launch.volume), infra, launch.volume_gb)
        task = leg_task(launch, leg, workdir)
        secrets = bucket_secrets(launch.store) | run_keys(scopes_of(workdir))
        skypilot.submit(task, secrets, cloud, offer.managed)

    def pull(self, launch: Launch, leg: Leg) -> bool:
        pods = self._pods(launch, leg)
        ssh = skypilot.ssh_command(launch.name_of(leg))
        if ssh is None or (pods is not None and not any(pods.values())):
            return False
        folder = VOLUME_STORE if launch.offer_of(leg).keeping == "volume" else MACHINE_STORE
        scratch = workspace_of(launch.name) / "incoming"
        return transfer.pull(ssh[:-1], f"{ssh[-1]}:{folder}", launch, leg, scratch)

    def end(self, launch: Launch, leg: Leg) -> None:
        name = launch.name_of(leg)
        job = self._jobs.get(name)
        waited = time.time() - self._ending_since.setdefault(name, time.time())
        if job and not job.over and job.status != "CANCELLING":
            skypilot.cancel_job(job.number)
            return  # a machine that went first would be taken for preempted, and replaced
        try:
            if not job or waited > _CONTROLLER_SECONDS:
                skypilot.down(self._cluster(launch, leg))
        finally:
            for pod in self._pods(launch, leg) or ():
                skypilot.remove_pod(pod)

    def remove(self, launch: Launch, volume: Volume) -> None:
        skypilot.delete_volume(volume_name(launch, volume))

    def log(self, launch: Launch, leg: Leg) -> str:
        """SkyPilot's log of a leg, which alone has its set-up."""
        name = launch.name_of(leg)
        if not launch.offer_of(leg).managed:
            return skypilot.cluster_log(name)
        job = skypilot.managed_job(name)
        return skypilot.job_log(job.number) if job else ""

    def _may_ask(self, leg: Leg) -> bool:
        if leg.ending or time.time() < self._asked + _ASK_SECONDS:
            return False
        self._asked = time.time()
        return True

    def _cluster(self, launch: Launch, leg: Leg) -> str:
        name = launch.name_of(leg)
        return f"{name}-{self._jobs[name].number}" if name in self._jobs else name

    def _attempts(self, launch: Launch) -> list[Attempt]:
        legs = {self._cluster(launch, leg): leg.number for leg in launch.legs}
        stays = skypilot.history(list(legs)) if legs else []
        return [Attempt(s.id, legs[s.cluster], s.start, s.end, s.up) for s in stays]

    def _pods(self, launch: Launch, leg: Leg) -> dict[str, bool] | None:
        """Whether each of the leg's pods runs; None for a provider whose list we cannot read."""
        if launch.offer_of(leg).provider != "runpod":
            return None
        pods, prefix = skypilot.runpod_pods(), f"{launch.name_of(leg)}-"
        return {key: runs for key, (name, runs) in pods.items() if name.startswith(prefix)}


def _heartbeats(launch: Launch) -> list[Heartbeat] | None:
    try:
        return read_heartbeats(folder_of(launch.store, launch.name))
    except StoreError:
        return None


def _plain_phase(launch: Launch, leg: Leg, heartbeats: Sequence[Heartbeat]) -> Phase:
    """Asking takes an ssh connection, so a machine that beats is left to speak for itself."""
    beats = [heartbeat.beat for heartbeat in heartbeats if heartbeat.leg == leg.number]
    if leg.fetching or (beats and time.time() < max(beats) + 9 * BEAT_SECONDS):
        return "active"
    status = skypilot.cluster_job(launch.name_of(leg))
    if status is None:
        skypilot.refresh(launch.name_of(leg))
    return "failed" if status in ("FAILED", "FAILED_SETUP") and not beats else "active"

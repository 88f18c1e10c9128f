"""The `Backend` that rents through SkyPilot, and checks it against the provider's own list."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from runner.cloud.agent.heartbeat import BEAT_SECONDS, heartbeats_of
from runner.cloud.agent.install import UNFIT
from runner.cloud.agent.watchdog import FETCHED
from runner.cloud.backend import LOG_LINES, Backend, Heartbeat, MachineStatus, Phase, Snapshot
from runner.cloud.backends import transfer
from runner.cloud.backends.skypilot import client, task
from runner.cloud.backends.skypilot.controller import create_settings
from runner.cloud.backends.skypilot.login import Login
from runner.cloud.backends.skypilot.orphans import adopt_all
from runner.cloud.providers import PROVIDERS
from runner.cloud.providers.market import DOUBTFUL_DAYS, KEPT_STORE, Machine, MarketApi, VolumeApi
from runner.cloud.receipts import Receipt, read_receipts, receipts_file, write_receipt
from runner.cloud.workdir import stage_progress, submission_secrets, workspace_of
from runner.errors import OutageError
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch, Offer, Submission, Volume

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
log = logging.getLogger(__name__)


class SkyPilotBackend(Backend):
    def __init__(self) -> None:
        self._jobs: dict[str, client.ManagedJob] = {}  # by name, at the last look
        self._ending_since: dict[str, float] = {}
        self._asked = 0.0

    def prepare(self, ledger: Ledger, offers: Sequence[Offer]) -> tuple[Offer, ...]:
        managed = any(offer.managed for offer in offers)
        if managed:
            create_settings()
        client.require_accepted([offer.provider for offer in offers])
        if managed and not client.has_local_controller():
            log.warning(
                "SkyPilot's server was started without its local controller, so only this command "
                "replaces a preempted machine. `sky api stop` puts that right for the next one."
            )
            offers = [replace(offer, managed=False) for offer in offers]
        adopt_all(ledger)
        return tuple(offers)

    def poll(self, launch: Launch) -> Snapshot:
        client.ensure_server()
        names = (launch.name_of(s) for s in launch.submissions if launch.offer_of(s).managed)
        self._jobs = {name: job for name in names if (job := client.managed_job(name))}
        submission = launch.active
        # The launch request is read first: once it is over, the history that follows is complete.
        launching, failure = False, None
        if submission and not (launch.offer_of(submission).managed or launch.restarts(submission)):
            launching, failure = client.launch_request(launch.name_of(submission))
        receipts = read_receipts(receipts_file(launch.name))
        machines = self._machines(launch, receipts)
        heartbeats = heartbeats_of(launch.store, launch.name)
        if submission is None:
            return Snapshot(machines, heartbeats)

        listed = _listed(launch, submission)
        alive = None if listed is None else any(m.state != "stopped" for m in listed)
        standing = any(m.submission == submission.number and m.end is None for m in machines)
        phase: Phase = "active"
        error = None
        if job := self._jobs.get(launch.name_of(submission)):
            launching = not job.over
            phase, error = _MANAGED_PHASES.get(job.status, "active"), job.failure
        elif failure is not None:
            refused = type(failure).__name__ == "ResourcesUnavailableError" or not standing
            phase, error = "refused" if refused else "lost", str(failure)
        elif standing and not launching and alive is not False:
            phase = self._plain_phase(launch, submission, heartbeats or ())
        receipt = _last_receipt(receipts, submission)
        phase, error = self._diagnose(launch, submission, phase, error, receipt, alive)
        # SkyPilot knows nothing of a restart, so only the provider's list tells of that.
        standing = standing and not launch.restarts(submission)
        cluster = self._cluster(launch, submission)
        remains = bool(launching or standing or listed or client.has_cluster(cluster))
        stopped = bool(listed) and not alive
        return Snapshot(machines, heartbeats, phase, alive, remains, error, stopped)

    def submit(self, launch: Launch, submission: Submission) -> None:
        offer, workdir = launch.offer_of(submission), workspace_of(launch.name) / "workdir"
        provider = PROVIDERS[offer.provider]
        if launch.restarts(submission) and provider.api:
            for machine in _listed(launch, submission) or ():
                provider.api.start(machine.id)
            return
        for receipt in read_receipts(receipts_file(launch.name)):
            asked = launch.offer_of(launch.submissions[receipt.submission - 1])
            if receipt.no_credit and asked.provider == offer.provider:
                raise OutageError(receipt.error)
        if offer.keeping != "bucket":
            stage_progress(workdir, launch.store, [share.run_id for share in launch.runs])
        volume_id = None
        if offer.keeping == "volume" and launch.volume and isinstance(provider.api, VolumeApi):
            name = task.volume_name(launch, launch.volume)
            volume_id = provider.api.volume(name, launch.volume.zone, launch.volume_gb)
        config = task.submission_task(launch, submission, workdir, volume_id)
        client.submit(config, submission_secrets(launch, submission), provider, offer.managed)

    def pull(self, launch: Launch, submission: Submission) -> bool:
        listed, keeping = _listed(launch, submission), launch.offer_of(submission).keeping
        if keeping == "disk":
            return _pull_disk(launch, submission, listed or ())
        ssh = client.ssh_command(launch.name_of(submission))
        if ssh is None or (listed is not None and all(m.state == "stopped" for m in listed)):
            return False
        folder = KEPT_STORE if keeping == "volume" else task.MACHINE_STORE
        return _copy_home(launch, submission, ssh, folder)

    def stop(self, launch: Launch, submission: Submission) -> None:
        if api := _api(launch, submission):
            for machine in _listed(launch, submission) or ():
                api.stop(machine.id)

    def end(self, launch: Launch, submission: Submission) -> None:
        name = launch.name_of(submission)
        job = self._jobs.get(name)
        waited = time.time() - self._ending_since.setdefault(name, time.time())
        if job and not job.over and job.status != "CANCELLING":
            client.cancel_job(job.number)
            return  # a machine that went first would be taken for preempted, and replaced
        api = _api(launch, submission)
        try:
            if not job or waited > _CONTROLLER_SECONDS:
                # Where we can read the provider's list, that tells whether anything is left.
                client.down(self._cluster(launch, submission), purge=api is not None)
        finally:
            if api:
                for machine in _listed(launch, submission) or ():
                    api.remove(machine.id)

    def remove(self, launch: Launch, volume: Volume) -> None:
        first = launch.submissions[volume.submission - 1]
        if launch.offer_of(first).keeping == "disk":
            self.end(launch, first)
        elif isinstance(api := _api(launch, first), VolumeApi):
            api.remove_volume(task.volume_name(launch, volume))

    def log(self, launch: Launch, submission: Submission) -> str:
        return client.log(launch.name_of(submission), launch.offer_of(submission).managed)

    def _plain_phase(
        self, launch: Launch, submission: Submission, heartbeats: Sequence[Heartbeat]
    ) -> Phase:
        """Whether a plain cluster's job has failed. Asking takes ssh, so we seldom do it."""
        if submission.ending or time.time() < self._asked + _ASK_SECONDS:
            return "active"
        self._asked = time.time()
        beats = [each.beat for each in heartbeats if each.submission == submission.number]
        if submission.fetching or (beats and time.time() < max(beats) + 9 * BEAT_SECONDS):
            return "active"
        status = client.cluster_job(launch.name_of(submission))
        return "failed" if status in ("FAILED", "FAILED_SETUP") and not beats else "active"

    def _diagnose(
        self,
        launch: Launch,
        submission: Submission,
        phase: Phase,
        error: str | None,
        receipt: Receipt | None,
        alive: bool | None,
    ) -> tuple[Phase, str | None]:
        """Refine SkyPilot's phase and error by the receipt and the log, and record a bad host."""
        if receipt and receipt.error:  # the driver knows more than SkyPilot passes on
            error = receipt.error
            if receipt.rejected or receipt.no_credit:
                phase = "bad host" if receipt.bad_host else "refused"
        if phase == "failed" and not submission.ending:
            with suppress(OutageError):
                error = "\n".join(self.log(launch, submission).splitlines()[-LOG_LINES:])
        elif error:
            error = client.plain(error).partition("\n")[0]
        # The host is to blame if our set-up says so, or if SkyPilot's fails on a machine that runs.
        if phase == "failed" and error and UNFIT in error:
            error = UNFIT + error.partition(UNFIT)[2].partition("\n")[0]
        elif phase != "lost" or not alive or launch.offer_of(submission).managed:
            return phase, error
        if receipt:
            blamed = replace(receipt, error=error, rejected=True, bad_host=True)
            write_receipt(receipts_file(launch.name), replace(blamed, avoid_days=DOUBTFUL_DAYS))
        return "bad host", error

    def _cluster(self, launch: Launch, submission: Submission) -> str:
        name = launch.name_of(_renter(launch, submission))
        return f"{name}-{self._jobs[name].number}" if name in self._jobs else name

    def _machines(self, launch: Launch, receipts: Sequence[Receipt]) -> list[MachineStatus]:
        renting = (each for each in launch.submissions if not launch.restarts(each))
        submissions = {self._cluster(launch, each): each for each in renting}
        restarts = list(filter(launch.restarts, launch.submissions))
        machines = []
        for row, machine in client.history(list(submissions)) if submissions else []:
            submission = submissions[row["name"]]
            # SkyPilot may notice a restart too, and would have it booked twice.
            own = (each for each in restarts if _renter(launch, each) is submission)
            if not any(machine.start > each.started - 1 for each in own):
                status = replace(machine, submission=submission.number)
                machines.append(_with_receipt(status, receipts))
        return machines + [
            MachineStatus(launch.name_of(each), each.number, each.started, each.ended)
            for each in restarts
        ]


def _api(launch: Launch, submission: Submission) -> MarketApi | None:
    return PROVIDERS[launch.offer_of(submission).provider].api


def _listed(launch: Launch, submission: Submission) -> list[Machine] | None:
    """The submission's machines by the provider's own list. None if we cannot read that list."""
    if (api := _api(launch, submission)) is None:
        return None
    prefix = f"{launch.name_of(_renter(launch, submission))}-"
    return [machine for machine in api.machines() if machine.name.startswith(prefix)]


def _renter(launch: Launch, submission: Submission) -> Submission:
    """The submission that rented this one's machine: itself, unless it only restarts one."""
    earlier = reversed(launch.submissions[: submission.number])
    return next(each for each in earlier if not launch.restarts(each))


def _last_receipt(receipts: Sequence[Receipt], submission: Submission) -> Receipt | None:
    return next((each for each in reversed(receipts) if each.submission == submission.number), None)


def _copy_home(launch: Launch, submission: Submission, ssh: Sequence[str], folder: str) -> bool:
    copy = partial(transfer.rsync, ssh[:-1], f"{ssh[-1]}:{folder}")
    return transfer.pull(copy, launch, submission, workspace_of(launch.name) / "incoming")


def _pull_disk(launch: Launch, submission: Submission, listed: Sequence[Machine]) -> bool:
    """Copy home what a machine keeps on its own disk. True if nothing there is left to fetch.

    A restart changes the machine's address, so that comes from the provider and not from SkyPilot.
    """
    renter = _renter(launch, submission)
    receipt = _last_receipt(read_receipts(receipts_file(launch.name)), renter)
    if receipt is None or receipt.key_file is None:
        return not submission.fetching
    address = next((m.address for m in listed if m.state == "running"), None)
    if address is None:
        return False
    login = Login(address, receipt.key_file)
    if login.run(f"test ! -e {KEPT_STORE}/launches").returncode == 0:
        return True
    if not _copy_home(launch, submission, login.command, KEPT_STORE):
        return False
    beats = heartbeats_of(launch.store, launch.name) or ()
    if any(beat.ended for beat in beats if beat.submission == renter.number):
        for _ in range(3):  # with this mark the machine ends itself, and without it only stops
            if login.run(f"touch {KEPT_STORE}/{FETCHED}").returncode == 0:
                break
    return True


def _with_receipt(status: MachineStatus, receipts: Sequence[Receipt]) -> MachineStatus:
    """Add the price from the machine's receipt. SkyPilot lacks its id, so they match by time."""
    for receipt in receipts:
        within = status.start <= receipt.at <= (status.end or receipt.at) + 1
        was_listed = receipt.usd_per_hour is not None or receipt.error
        if receipt.machine and was_listed and receipt.submission == status.submission and within:
            return replace(
                status, up=True, usd_per_hour=receipt.usd_per_hour, rejected=receipt.rejected
            )
    return status

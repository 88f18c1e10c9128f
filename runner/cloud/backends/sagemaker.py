"""The `Backend` for SageMaker's training jobs. AWS itself recovers them, and ends them."""

import math
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.cloud.agent.guard import LINGER_SECONDS
from runner.cloud.agent.heartbeat import heartbeats_of
from runner.cloud.backend import LOG_LINES, Backend, MachineStatus, Phase, Snapshot
from runner.cloud.keys import SEE_DOCS
from runner.cloud.pricing.billing import rental_usd
from runner.cloud.providers.market import DISK_GB
from runner.cloud.providers.sagemaker import aws, default_region, image_in
from runner.cloud.spec import ProviderSpec
from runner.cloud.workdir import submission_environment, workspace_of
from runner.errors import InputError, OutageError, StoreError
from runner.ledger.records import Launch, Offer, Submission
from runner.store import cipher
from runner.store.files import Store
from runner.store.minting import arn_of
from runner.store.promotions import PROMOTED

_ARCHIVE = "work.zip"
_ENTRY = (
    f"python3 -m zipfile -e /opt/ml/input/data/code/{_ARCHIVE} /tmp/work && cd /tmp/work && "
    "exec python3 -m runner.cloud.machine host"
)
_CAPACITY_SECONDS = 900  # for a first machine, before the next offer is tried
_LOG_GROUP = "/aws/sagemaker/TrainingJobs"
_UNDER_WAY = ("InProgress", "Stopping")
_OUT_OF_TIME = ("MaxRuntimeExceeded", "MaxWaitTimeExceeded")
Job = Mapping[str, Any]  # as DescribeTrainingJob gives it


class SageMakerBackend(Backend):
    def poll(self, launch: Launch) -> Snapshot:
        heartbeats, submission = heartbeats_of(launch.store, launch.name), launch.active
        if submission is None or (job := _describe(launch, submission)) is None:
            return Snapshot((), heartbeats)
        machines = _machines(job, submission, launch.offer_of(submission))
        phase, error = _phase(job), job.get("FailureReason")
        if phase == "failed" and not submission.ending:
            with suppress(OutageError):
                error = "\n".join(self.log(launch, submission).splitlines()[-LOG_LINES:]) or error
        under_way = job["TrainingJobStatus"] in _UNDER_WAY
        remains = under_way or _has_code(launch, submission)
        return Snapshot(machines, heartbeats, phase, None, remains, error)

    def submit(self, launch: Launch, submission: Submission) -> None:
        offer, workspace = launch.offer_of(submission), workspace_of(launch.name)
        place, code = offer.places[0], _code(launch, submission)
        archive = shutil.make_archive(str(workspace / "work"), "zip", workspace / "workdir")
        try:
            code.write(_ARCHIVE, Path(archive).read_bytes())
        except StoreError as error:
            raise OutageError(str(error)) from None
        seconds = math.ceil(submission.deadline - time.time()) + LINGER_SECONDS
        source = {"S3DataType": "S3Prefix", "S3Uri": f"{code.root}/"}
        with aws("sagemaker", place.region) as sagemaker:
            sagemaker.create_training_job(
                TrainingJobName=launch.name_of(submission),
                RoleArn=offer.role,
                AlgorithmSpecification={
                    "TrainingImage": launch.image or image_in(place.region),
                    "TrainingInputMode": "File",
                    "ContainerEntrypoint": ["sh", "-c", _ENTRY],
                },
                Environment=submission_environment(launch, submission, launch.store),
                InputDataConfig=[{"ChannelName": "code", "DataSource": {"S3DataSource": source}}],
                OutputDataConfig={"S3OutputPath": f"{code.root}/"},
                ResourceConfig={
                    "InstanceType": place.instance,
                    "InstanceCount": 1,
                    "VolumeSizeInGB": DISK_GB,
                },
                EnableManagedSpotTraining=offer.spot,
                StoppingCondition={"MaxRuntimeInSeconds": seconds}
                | ({"MaxWaitTimeInSeconds": seconds} if offer.spot else {}),
            )

    def end(self, launch: Launch, submission: Submission) -> None:
        job = _describe(launch, submission)
        if job and job["TrainingJobStatus"] == "InProgress":
            with aws("sagemaker", _region(launch)) as sagemaker:
                sagemaker.stop_training_job(TrainingJobName=launch.name_of(submission))
        elif not job or job["TrainingJobStatus"] not in _UNDER_WAY:
            _code(launch, submission).parent.delete(launch.name_of(submission))

    def log(self, launch: Launch, submission: Submission) -> str:
        prefix = f"{launch.name_of(submission)}/"
        with aws("logs", _region(launch)) as logs:
            found = logs.describe_log_streams(logGroupName=_LOG_GROUP, logStreamNamePrefix=prefix)
            pages = (
                logs.get_log_events(logGroupName=_LOG_GROUP, logStreamName=stream["logStreamName"])
                for stream in found["logStreams"]
            )
            return "\n".join(event["message"] for page in pages for event in page["events"])


def check_account(spec: ProviderSpec, store: str, image: str | None) -> str:
    """Make read-only calls. Says what works, or raises with the fix."""
    if not store.startswith("s3://"):
        raise InputError("SageMaker keeps its work in S3. Add store=s3://BUCKET.")
    if not (spec.role or "").startswith("arn:"):
        raise InputError(
            "SageMaker needs a role that can read and write the bucket. Add "
            "provider.role=arn:aws:iam::ACCOUNT:role/NAME."
        )
    if cipher.is_on():
        raise InputError(
            "SageMaker would show a run's keys to all who can list its jobs, so it cannot be used "
            "while encryption is on. Choose another provider, or let the bucket encrypt."
        )
    region = spec.region or default_region()
    image = image or image_in(region)
    with aws("sagemaker", region) as sagemaker:
        sagemaker.list_training_jobs(MaxResults=1)
    _require_confined(str(spec.role), store, region)
    return f"It answers in {region}. Only a job can try the role, the quota and {image}."


def _require_confined(role: str, store: str, region: str) -> None:
    """Refuse a role that may change promoted models. We cannot assume it, so we ask IAM."""
    promoted = arn_of((Store.at(store) / PROMOTED).root)
    try:
        with aws("iam", region) as iam:
            results = iam.simulate_principal_policy(
                PolicySourceArn=role,
                ActionNames=["s3:PutObject", "s3:DeleteObject"],
                ResourceArns=[f"{promoted}/name/history/000001.json"],
            )["EvaluationResults"]
    except OutageError as error:
        raise OutageError(
            f"Could not check what {role} may write. {error}\n"
            "Check its name, and allow yourself iam:SimulatePrincipalPolicy on it."
        ) from None
    if any(result["EvalDecision"] == "allowed" for result in results):
        raise InputError(
            f"{role} would let a machine replace a promoted model. Deny it s3:PutObject and "
            f"s3:DeleteObject on {promoted}/*. {SEE_DOCS}"
        )


def _region(launch: Launch) -> str:
    return launch.offers[0].places[0].region


def _code(launch: Launch, submission: Submission) -> Store:
    return Store.at(launch.store) / "code" / launch.name_of(submission)


def _has_code(launch: Launch, submission: Submission) -> bool:
    with suppress(StoreError):
        return bool(_code(launch, submission).list())
    return False


def _describe(launch: Launch, submission: Submission) -> Job | None:
    """The submission's training job, or None if AWS has no such job."""
    with aws("sagemaker", _region(launch)) as sagemaker:
        try:
            return dict(sagemaker.describe_training_job(TrainingJobName=launch.name_of(submission)))
        except sagemaker.exceptions.ClientError as error:
            if "not found" in str(error).lower() or "ResourceNotFound" in str(error):
                return None
            raise


def _phase(job: Job) -> Phase:
    match job["TrainingJobStatus"]:
        case "Completed":
            return "succeeded"
        case "Failed":
            return "failed" if "TrainingStartTime" in job else "refused"
        case "Stopped":
            return "failed" if job["SecondaryStatus"] in _OUT_OF_TIME else "cancelled"
    waited = time.time() - job["CreationTime"].timestamp()
    return "refused" if "TrainingStartTime" not in job and waited > _CAPACITY_SECONDS else "active"


def _machines(job: Job, submission: Submission, offer: Offer) -> list[MachineStatus]:
    """A job's machines: one from its start, and one more after each interruption."""
    steps = job.get("SecondaryStatusTransitions") or ()
    start: float | None = job["CreationTime"].timestamp()
    machines: list[MachineStatus] = []
    trained = False

    def add(start: float, end: float | None) -> None:
        name = f"{job['TrainingJobName']}-{len(machines)}"
        machines.append(MachineStatus(name, submission.number, start, end, trained))

    for step in steps:
        if step["Status"] == "Interrupted" and start is not None:
            add(start, step["StartTime"].timestamp())
            start, trained = None, False
        elif step["Status"] in ("Starting", "Downloading", "Training"):
            start = start or step["StartTime"].timestamp()
            trained |= step["Status"] != "Starting"
    is_over = job["TrainingJobStatus"] not in _UNDER_WAY
    if start is not None:
        end = job.get("TrainingEndTime", job["LastModifiedTime"]).timestamp() if is_over else None
        add(start, end)
    if not is_over or ("TrainingStartTime" in job and "BillableTimeInSeconds" not in job):
        return machines
    # The billed seconds already have the spot discount in them.
    usd = rental_usd(offer, job.get("BillableTimeInSeconds", 0))
    spans = [max((each.end or 0) - each.start, 1) for each in machines]
    shares = zip(machines, spans, strict=True)
    return [replace(machine, billed_usd=usd * span / sum(spans)) for machine, span in shares]

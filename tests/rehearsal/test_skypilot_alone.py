"""Proves the rehearsal with SkyPilot's SDK alone: if this fails, the product is not to blame."""

import importlib.metadata
import io
import json
from pathlib import Path

import sky

from tests.rehearsal.cloud import Cloud, wait_for
from tests.rehearsal.image import JOB_PACKAGES

NAME = "sdk-alone"
POLL_SECONDS = 10  # for each look at the queue, the server starts a Python and imports SkyPilot

SETUP = """
uv venv --python 3.11 ~/job-venv
uv pip install --python ~/job-venv/bin/python -r requirements.txt
"""

# The first attempt leaves a checkpoint and waits to be preempted; the second finishes from it.
JOB = """
import json, socket, sys, time
from pyarrow import fs

store, folder = fs.FileSystem.from_uri(sys.argv[1])
if store.get_file_info(f"{folder}/checkpoint").type == fs.FileType.NotFound:
    with store.open_output_stream(f"{folder}/checkpoint") as file:
        file.write(socket.gethostname().encode())
    time.sleep(900)

import ray, torch
ray.init(address="local", num_cpus=1, include_dashboard=False)
result = {
    "pods": [store.open_input_stream(f"{folder}/checkpoint").read().decode(), socket.gethostname()],
    "sum": ray.get(ray.remote(lambda: int(torch.arange(5).sum())).remote()),
}
with store.open_output_stream(f"{folder}/result") as file:
    file.write(json.dumps(result).encode())
print("finished from the checkpoint")
"""


def spot_task(cloud: Cloud, workdir: Path) -> sky.Task:
    pins = []
    for package in JOB_PACKAGES:
        version = importlib.metadata.version(package.partition("[")[0])
        pins.append(f"{package}=={version.partition('+')[0]}\n")
    (workdir / "requirements.txt").write_text("".join(pins))
    (workdir / "job.py").write_text(JOB)
    return sky.Task(
        name=NAME,
        workdir=str(workdir),
        setup=SETUP,
        run=f"~/job-venv/bin/python job.py {cloud.store}/{NAME}",
        secrets=cloud.bucket.env,
        resources=sky.Resources(infra="runpod", accelerators="RTX4090:1", use_spot=True),
    )


def test_a_preempted_managed_job_recovers_and_leaves_no_pod(cloud: Cloud, tmp_path: Path) -> None:
    s3 = cloud.bucket.client()
    (job_id,), _ = sky.get(sky.jobs.launch(spot_task(cloud, tmp_path), name=NAME))

    def job():
        fields = ["job_id", "status", "recovery_count", "failure_reason"]
        (record,), *_ = sky.get(sky.jobs.queue_v2(refresh=False, job_ids=[job_id], fields=fields))
        return record

    def running_with_a_checkpoint() -> bool:
        # Until the controller has seen RUNNING, it takes a preemption for a failed launch.
        now = job()
        assert not now.status.is_terminal(), now.failure_reason
        saved = s3.list_objects_v2(Bucket=cloud.bucket.name, Prefix=f"{NAME}/checkpoint")
        return now.status.value == "RUNNING" and "Contents" in saved

    wait_for("the checkpoint", running_with_a_checkpoint, every=POLL_SECONDS)
    (pod,) = cloud.pods(NAME)
    cloud.preempt(pod)
    wait_for("the job's end", lambda: job().status.is_terminal(), every=POLL_SECONDS)
    wait_for("the last pod's removal", lambda: not cloud.pods(NAME), seconds=120)

    end = job()
    assert (end.status.value, end.recovery_count) == ("SUCCEEDED", 1), end.failure_reason
    first, second = cloud.rentals(NAME)
    assert [(rental.gpu, rental.spot, rental.ending) for rental in (first, second)] == [
        ("RTX4090", True, "preempted"),
        ("RTX4090", True, "terminated"),
    ]
    result = s3.get_object(Bucket=cloud.bucket.name, Key=f"{NAME}/result")["Body"]
    assert json.load(result) == {"pods": [first.pod_id, second.pod_id], "sum": 10}
    log = io.StringIO()
    sky.jobs.tail_logs(job_id=job_id, follow=False, output_stream=log)
    assert "finished from the checkpoint" in log.getvalue()

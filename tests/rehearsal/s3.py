"""A real S3 server (SeaweedFS) that enforces access keys. It needs no root."""

import json
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import boto3
import botocore.config
import botocore.exceptions

from tests.rehearsal.cache import cached
from tests.rehearsal.programs import RehearsalError, install_from_conda_forge

SEAWEEDFS = "seaweedfs=4.18"
REGION = "us-east-1"
START_SECONDS = 120


@dataclass(frozen=True)
class Bucket:
    name: str
    endpoint: str
    access_key: str
    secret_key: str

    @property
    def uri(self) -> str:
        return f"s3://{self.name}"

    @property
    def env(self) -> dict[str, str]:
        """What boto3 and pyarrow need to find this bucket, and to look nowhere else."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def client(self) -> Any:
        """A boto3 client that does not retry, so that a test sees the server's first answer."""
        return boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            region_name=REGION,
            config=botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}),
        )


def install() -> Path:
    """The SeaweedFS program, fetched the first time."""
    prefix = cached("seaweedfs", SEAWEEDFS, lambda into: install_from_conda_forge(into, SEAWEEDFS))
    return prefix / "bin/weed"


@contextmanager
def serve(folder: Path, host: str = "127.0.0.1") -> Iterator[Bucket]:
    """Serve one empty bucket on a free port of `host`, with its data and log in `folder`."""
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    services = ("s3", "master", "volume", "filer")
    options = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
    ports = dict(zip(options, _free_ports(len(options)), strict=True))
    bucket = Bucket(
        name="rehearsal",
        endpoint=f"http://{host}:{ports['s3.port']}",
        access_key=secrets.token_hex(10).upper(),
        secret_key=secrets.token_hex(20),
    )
    keys = {"accessKey": bucket.access_key, "secretKey": bucket.secret_key}
    owner = {"name": "owner", "credentials": [keys], "actions": ["Admin"]}
    (folder / "keys.json").write_text(json.dumps({"identities": [owner]}))

    command = [
        str(install()),
        "-logtostderr",
        "server",
        "-dir=.",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=256",
        "-volume.max=100",
        "-volume.minFreeSpace=0",
        # Only S3 checks keys, so the services behind it stay on loopback.
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-s3",
        f"-s3.ip.bind={host}",
        "-s3.config=keys.json",
        "-s3.port.iceberg=0",
        *(f"-{option}={port}" for option, port in ports.items()),
    ]
    log = folder / "seaweedfs.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            command, cwd=folder, env={"HOME": str(folder)}, stdout=output, stderr=output
        )
    try:
        _create_when_ready(bucket, server, log)
        yield bucket
    finally:
        server.kill()
        server.wait()
        for port in ports.values():
            for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):  # it ignores TMPDIR
                leftover.unlink(missing_ok=True)


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def _create_when_ready(bucket: Bucket, server: subprocess.Popen[bytes], log: Path) -> None:
    client = bucket.client()
    deadline = time.monotonic() + START_SECONDS
    problem: Exception | None = None
    while server.poll() is None and time.monotonic() < deadline:
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=bucket.name)
            # The port answers before there is a volume to write to.
            client.put_object(Bucket=bucket.name, Key="ready", Body=bytes(4096))
            client.delete_object(Bucket=bucket.name, Key="ready")
            return
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
            problem = error
            time.sleep(0.2)
    raise RehearsalError(f"SeaweedFS did not start ({problem}). Its log is {log}")

import os
import shutil
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from runner import credentials
from runner.search.on_ray.cluster import LOOPBACK, QUIET, local_ray
from runner.store.files import Store
from tests.cloud.stand_ins import serving
from tests.drive import bars_file
from tests.rehearsal import network, s3
from tests.rehearsal.cloud import CONTROLS_VARIABLE

os.environ.update(QUIET | LOOPBACK | {"AWS_EC2_METADATA_DISABLED": "true"})
# Without a stand-in, requests to a provider go to a closed port.
for name in ("RUNPOD_API_BASE_URL", "VAST_URL", "AWS_ENDPOINT_URL_IAM", *network.AWS_ENDPOINTS):
    os.environ.setdefault(name, "http://127.0.0.1:9")
# The tests must never reach the ledger, the Vault or the inbox of whoever runs them.
for name in (credentials.VAULT, credentials.KEYS, credentials.LEDGER_URL, credentials.NOTIFY):
    os.environ.pop(name, None)
os.environ.pop(credentials.TOKEN, None)
for name in (credentials.MACHINE_KEY, credentials.MACHINE_ROLE, "AWS_ENDPOINT_URL_STS"):
    if CONTROLS_VARIABLE not in os.environ:  # the rehearsal sets a key aside for itself
        os.environ.pop(name, None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_ledger(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("SPOTSWARM_HOME", str(tmp_path_factory.mktemp("spotswarm-home")))


@pytest.fixture(scope="session")
def shared_data():
    """Real market data, which is not ours to redistribute."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real bars in ../shared/data are not here")
    return folder


@pytest.fixture(scope="module")
def ray_cluster():
    with local_ray(cpus=2):
        yield


def _need_micromamba():
    if not shutil.which("micromamba") and not os.environ.get("CI"):
        pytest.skip("the S3 servers are installed with micromamba, which is not here")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    """An S3 server that mints keys. Its `env` is for each test to set."""
    _need_micromamba()
    with s3.serve_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    _need_micromamba()
    with s3.serve(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def bucket(s3_server):
    """The URI of an empty place on a real S3 server, for which the environment has the keys."""
    return f"{s3_server.uri}/{uuid.uuid4().hex}"


@pytest.fixture
def account(monkeypatch):
    """The stand-ins for RunPod and Vast, with no machine behind what they rent out."""
    with serving(monkeypatch) as account:
        yield account


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def bars(folder):
    """The override that names a small file of generated bars."""
    return bars_file(folder / "bars.parquet")


@pytest.fixture(params=["folder", "bucket"])
def store(request, tmp_path):
    """Each kind of store in turn."""
    on_disk = request.param == "folder"
    return Store.at(tmp_path / "store" if on_disk else request.getfixturevalue("bucket"))

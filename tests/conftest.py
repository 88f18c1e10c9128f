import os
import shutil
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from runner.search.cluster import LOOPBACK, QUIET, local_ray
from tests.rehearsal import s3

os.environ.update(QUIET | LOOPBACK | {"AWS_EC2_METADATA_DISABLED": "true"})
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


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("micromamba") and not os.environ.get("CI"):
        pytest.skip("the S3 server is installed with micromamba, which is not here")
    with s3.serve(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def bucket(s3_server):
    """The URI of an empty place on a real S3 server, for which the environment has the keys."""
    return f"{s3_server.uri}/{uuid.uuid4().hex}"

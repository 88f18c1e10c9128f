"""What tests/workflow/test_tracking.py asks of its stand-in, the real MLflow does too."""

import os

import pytest

from tests.services import WITH_MLFLOW, mlflow
from tests.workflow.tracked import SCENARIOS

pytestmark = [
    pytest.mark.skipif(WITH_MLFLOW not in os.environ, reason="./just test-services --mlflow"),
    pytest.mark.usefixtures("folder"),
]


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    with mlflow.serve(tmp_path_factory.mktemp("mlflow")) as uri:
        yield uri


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_real_server(scenario, uri):
    scenario(uri)

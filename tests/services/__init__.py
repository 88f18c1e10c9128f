"""Tests against real servers: PostgreSQL, Prometheus, Vault, mail and MLflow."""

import os

SEALED = "SPOTSWARM_TEST_SERVICES"  # set where the network has only loopback
WITH_MLFLOW = "SPOTSWARM_TEST_MLFLOW"


def is_sealed() -> bool:
    return SEALED in os.environ

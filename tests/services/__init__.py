"""Tests against real servers: PostgreSQL, Prometheus, Vault and mail."""

import os

SEALED = "SPOTSWARM_TEST_SERVICES"  # set where the network has only loopback


def is_sealed() -> bool:
    return SEALED in os.environ

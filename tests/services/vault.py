"""HashiCorp Vault's development server, with a key-value engine at secret/."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import hvac

from tests.rehearsal.cache import cached
from tests.rehearsal.programs import install_from_conda_forge
from tests.services.programs import free_port, running

VAULT = "vault=1.21.4"


def install() -> Path:
    """The program, fetched the first time."""
    return cached("vault", VAULT, lambda into: install_from_conda_forge(into, VAULT)) / "bin/vault"


@contextmanager
def serve(folder: Path) -> Iterator[dict[str, str]]:
    """Yield the environment that a client needs."""
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    address, token = f"127.0.0.1:{free_port()}", secrets.token_hex(16)
    client = hvac.Client(f"http://{address}", token)
    client.session.trust_env = False
    with running(
        [install(), "server", "-dev", "-dev-no-store-token", f"-dev-listen-address={address}"],
        folder,
        client.secrets.kv.v2.read_configuration,  # the port answers before the engine does
        env={"VAULT_DEV_ROOT_TOKEN_ID": token},
    ):
        yield {"VAULT_ADDR": client.url, "VAULT_TOKEN": token}

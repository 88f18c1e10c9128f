"""grpcurl, and the jq that the manual uses with it."""

from pathlib import Path

from tests.rehearsal.cache import cached
from tests.rehearsal.programs import install_from_conda_forge

PACKAGES = ("grpcurl=1.9.3", "jq")


def install() -> Path:
    """The folder of the programs, fetched the first time."""
    return (
        cached("grpcurl", PACKAGES, lambda into: install_from_conda_forge(into, *PACKAGES)) / "bin"
    )

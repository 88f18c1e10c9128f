"""What a provider declares about itself. Other code asks for a capability, and never for a name."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from runner.cloud.providers.market import DISK_GB, MarketApi

Row = Mapping[str, str]  # of SkyPilot's catalog


@dataclass(frozen=True)
class Provider:
    """A provider's cards are in `conf/provider/`, and its reference prices in `prices.csv`."""

    title: str  # in lower case, this is its name in the config and the ledger
    cloud: str  # SkyPilot's name, which is also that of its extra
    billing_seconds: int  # an hour where we could not confirm a finer step
    keys: tuple[str, ...]  # files, of which one must exist; empty if it needs none
    sign_in: str  # how the user gets such a file
    key_variable: str | None = None  # an environment variable that does as well
    sdk: str | None = None  # the module that its SkyPilot extra installs
    backend: Literal["skypilot", "ssh", "sagemaker"] = "skypilot"
    api: MarketApi | None = None  # with one, its prices are live and our driver rents there
    plain_refusal: str | None = None  # why no task for plain SkyPilot may name it
    owned: bool = False  # the machine is the user's: it keeps its files, and we never end it
    recovers: bool = False  # the provider replaces a preempted machine itself
    spot: bool = True
    several_nodes: bool = True
    images: bool = True  # it can run a Docker image
    disk_gb: int = DISK_GB  # what it bills for the disk that we ask for
    overhead_usd_per_hour: float | None = None  # of a node's disk and address, if not the usual
    kept_usd_per_gb_month: float | None = None  # of a second disk, where a stop wipes the first
    quotas: str | None = None  # how to raise a limit that keeps a new account from renting
    # The rest is about SkyPilot's catalog.
    zoned_catalog: bool = False  # the rows that our plugin adds to it must name a zone
    price_filter: bool = True  # SkyPilot's limit on the price works; otherwise we name the instance
    host_of: Callable[[str, int], str] | None = None  # card and count to a host, priced apart
    usable: Callable[[Path], Callable[[Row], bool]] | None = None  # a catalog to a test of its rows

    def lacks(self) -> str | None:
        """The next step in setting it up, if any. This looks at files only, so it is quick."""
        in_environment = self.key_variable is not None and self.key_variable in os.environ
        on_disk = any(Path(key).expanduser().is_file() for key in self.keys)
        if self.keys and not (in_environment or on_disk):
            return self.sign_in
        has_sdk = self.sdk is None or find_spec(self.sdk) is not None
        return None if has_sdk else f'run: pip install "skypilot[{self.cloud}]"'

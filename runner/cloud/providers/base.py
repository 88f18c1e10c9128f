"""What a provider declares about itself. Other code asks for a capability, and never for a name."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol


class MachineApi(Protocol):
    """A provider's own list of machines, which is more current than SkyPilot's."""

    noun: str  # its word for a machine

    def machines(self) -> dict[str, tuple[str, bool]]:
        """By id: each machine's name, and whether it runs. Called at each poll."""

    def remove(self, machine: str) -> None:
        """Called for each machine that is still listed when its submission is to end."""

    def is_empty(self) -> bool:
        """Whether the account certainly has no machine. For task=status, so it must be quick."""


@dataclass(frozen=True)
class Provider:
    """Its cards are in `conf/provider/`, and its reference prices in `pricing/prices.csv`."""

    title: str  # in lower case, this is its name in the config and the ledger
    cloud: str  # SkyPilot's name, which is also that of its extra
    billing_seconds: int  # an hour where we could not confirm a finer step
    keys: tuple[str, ...]  # files, of which one must exist
    sign_in: str  # how the user gets such a file
    key_variable: str | None = None  # an environment variable that does as well
    sdk: str | None = None  # the module that its SkyPilot extra installs
    refusal: str | None = None  # why we rent nothing here, even with a key
    spot: bool = True
    several_nodes: bool = True
    volume_type: str | None = None  # SkyPilot's name for its network volumes, if we use them
    choose_zone: bool = False  # we name the zone; otherwise SkyPilot picks it
    price_filter: bool = True  # SkyPilot's limit on the price works; otherwise we name the instance
    host_of: Callable[[str, int], str] | None = None  # card and count to a host, priced apart
    on_restart: Callable[[str], dict[str, Any]] | None = None  # the config that runs a command then
    api: MachineApi | None = None

    def has_key(self) -> bool:
        in_environment = self.key_variable is not None and self.key_variable in os.environ
        return in_environment or any(Path(key).expanduser().is_file() for key in self.keys)

    def lacks(self) -> str | None:
        """The next step in setting it up, if any. This looks at files only, so it is quick."""
        if not self.has_key():
            return self.sign_in
        has_sdk = self.sdk is None or find_spec(self.sdk) is not None
        return None if has_sdk else f'run: pip install "skypilot[{self.cloud}]"'

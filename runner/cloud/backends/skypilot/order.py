"""What our driver is to rent. It travels from a task's variables into the cluster's config."""

import json
from dataclasses import asdict, dataclass

from runner.ledger.records import Offer

VARIABLE = "SPOTSWARM_ORDER"
DRIVERS = ("spotswarm-drivers", "2")  # our plugin's name, and a version that the server must have


@dataclass(frozen=True)
class Order:
    offer: Offer
    watchdog: bool = False  # the machine ends itself with its own key, and gets none of the user's
    deadline: float | None = None  # after which nothing is rented
    linger: float = 0.0
    submission: int = 0
    receipts: str | None = None  # a file
    volume: tuple[str, str] | None = None  # its id, and where to mount it

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Order":
        values = json.loads(text)
        volume = values["volume"] and tuple(values["volume"])
        return cls(**values | {"offer": Offer.from_dict(values["offer"]), "volume": volume})


def instance_type(cards: int) -> str:
    """An instance type that only our plugin lists, so a SkyPilot without it refuses the task."""
    return f"spotswarm-{cards}x"

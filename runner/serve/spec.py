"""The `serve` config keys. Imports nothing heavy."""

from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from runner.errors import InputError, require


@dataclass(frozen=True)
class ServeSpec:
    cron: str | None = "0 2 * * SUN"  # None: only supervise launches and offer metrics
    zone: str = "UTC"
    promote: bool = False
    host: str = "127.0.0.1"
    port: int | None = 9477  # of /metrics; None for no metrics

    def __post_init__(self) -> None:
        require(self.port is None or 0 < self.port < 2**16, "serve.port", self.port, "1 to 65535")
        try:
            ZoneInfo(self.zone)
        except (KeyError, ValueError, OSError):
            require(False, "serve.zone", self.zone, "a zone's name, such as America/Chicago")
        if self.cron is None:
            return
        rule = "minute, hour, day, month and weekday, such as '0 2 * * SUN'"
        require(len(self.cron.split()) == 5, "serve.cron", self.cron, rule)
        try:
            next(CronSim(self.cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            cause = str(error) or "It never comes"
            raise InputError(f"serve.cron={self.cron}: {cause}. It must be {rule}.") from None

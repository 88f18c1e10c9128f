"""The `serve` config keys, and the times that their cron line gives, in Unix seconds."""

from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from runner.errors import InputError, require

_LONGEST_SLEEP_SECONDS = 370 * 86400  # how far back to look, even if the clock was at 1970
_CYCLE_YEARS = 28  # after which dates and weekdays repeat


@dataclass(frozen=True)
class ServeSpec:
    cron: str | None = "0 2 * * SUN"  # None for no schedule
    zone: str = "UTC"
    host: str = "127.0.0.1"
    port: int | None = 9477  # of /metrics; None for no metrics
    grpc_host: str = "127.0.0.1"
    grpc_port: int | None = 9478  # None for no service
    tls_cert: str | None = None  # a PEM file. With `server`, the certificate to trust
    tls_key: str | None = None

    def __post_init__(self) -> None:
        for key, port in (("port", self.port), ("grpc_port", self.grpc_port)):
            require(port is None or 0 < port < 2**16, f"serve.{key}", port, "1 to 65535")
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


def next_due(spec: ServeSpec, after: float) -> float:
    """The next scheduled time. As in Debian's cron, one that DST skips or repeats runs once."""
    assert spec.cron is not None
    # In the hour that DST repeats, CronSim may first give times that have already passed.
    times = CronSim(spec.cron, datetime.fromtimestamp(after, ZoneInfo(spec.zone)))
    return next(stamp for time in times if (stamp := time.timestamp()) > after)


def latest_due(spec: ServeSpec, after: float, now: float) -> float | None:
    """The latest scheduled time between `after` and `now`, so that missed times count as one."""
    latest, after = None, max(after, now - _LONGEST_SLEEP_SECONDS)
    while (after := next_due(spec, after)) <= now:
        latest = after
    return latest


def runs_a_month(cron: str) -> float:
    """The long-run average, so that a projection does not depend on the day it is made."""
    start = datetime(2000, 12, 31, 23, 59, tzinfo=UTC)
    days = CronSim(" ".join(["0", "0", *cron.split()[2:]]), start)
    count = sum(1 for _ in takewhile(lambda day: day.year <= start.year + _CYCLE_YEARS, days))
    times = CronSim(cron, start)
    return count * len(times.hours) * len(times.minutes) / (_CYCLE_YEARS * 12)

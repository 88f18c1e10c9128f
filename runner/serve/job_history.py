"""What a scheduled job keeps from one slot to the next: its best settings, and what it has seen."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from runner.errors import DamagedError
from runner.job import Job
from runner.ledger.home import home
from runner.market.bars import Bars
from runner.runs import Run
from runner.space import Point
from runner.store.files import Store, sha256, to_json

FORMAT = 1
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobHistory:
    job: Job
    key: str

    @classmethod
    def of_each(cls, jobs: Sequence[Job]) -> list["JobHistory"]:
        """A job is known by its store and name, and by its place among those that share both."""
        seen: Counter[tuple[str, str]] = Counter()
        histories = []
        for job in jobs:
            name = (Store.at(job.store).root, job.subject)
            seen[name] += 1
            histories.append(cls(job, sha256(to_json([name, seen[name]]))[:12]))
        return histories

    def trained_on(self, bars: Bars) -> str | None:
        """The run that has trained these very settings on these very bars, if the last one did."""
        last = self._read()
        return last["run_id"] if last.get("work") == self._work(bars) else None

    def warmed(self) -> Job:
        """The job, starting from the last run's best settings, as far as its space has them."""
        job, space = self.job, self.job.model.space
        inside = (
            {name: value for name, value in point.items() if name in space and value in space[name]}
            for point in self._read().get("points", ())
        )
        points = (*filter(None, inside), *job.search.points)
        return replace(job, search=replace(job.search, points=points))

    def keep(self, run_id: str, bars: Bars, points: Sequence[Point]) -> None:
        body = {"run_id": run_id, "work": self._work(bars), "points": list(points)}
        _folder().write_record(f"{self.key}.json", FORMAT, body)

    def _work(self, bars: Bars) -> list[object]:
        """What the job asks for, leaving out the settings that it starts from because of us."""
        return [Run.of(self.job, bars).id, self.job.search.count, asdict(self.job.judge)]

    def _read(self) -> dict[str, Any]:
        try:
            return _folder().read_record(f"{self.key}.json", FORMAT) or {}
        except DamagedError as error:
            log.warning("%s %s starts from its defaults.", error, self.job.label)
            return {}


def _folder() -> Store:
    return Store.at(home() / "schedules" / "jobs")

"""What a scheduled job remembers between slots: its best settings, and its last run's inputs."""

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
        """Key each job by its store, its name, and its position among jobs that share both."""
        seen: Counter[tuple[str, str]] = Counter()
        histories = []
        for job in jobs:
            name = (Store.at(job.store).root, job.subject)
            seen[name] += 1
            histories.append(cls(job, sha256(to_json([name, seen[name]]))[:12]))
        return histories

    def trained_on(self, bars: Bars) -> str | None:
        """The id of the job's last run, if that run had the same settings and the same bars."""
        last = self._read()
        return last["run_id"] if last.get("work") == self._work(bars) else None

    def warmed(self) -> Job:
        """The job, warm-started from those of the last run's best settings that fit its space."""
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
        """What identifies the job's work on these bars, without the points of the warm start."""
        return [Run.of(self.job, bars).id, self.job.search.count, asdict(self.job.judge)]

    def _read(self) -> dict[str, Any]:
        try:
            return _folder().read_record(f"{self.key}.json", FORMAT) or {}
        except DamagedError as error:
            log.warning("%s %s starts from its defaults.", error, self.job.label)
            return {}


def _folder() -> Store:
    return Store.at(home() / "schedules" / "jobs")

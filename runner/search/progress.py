"""How a search stands, for whoever shows it."""

from dataclasses import dataclass

from runner.search.journal import Trial
from runner.search.sizing import Packing


@dataclass(frozen=True)
class Progress:
    trials: tuple[Trial, ...]
    running: dict[int, tuple[int, float | None]]  # each one's epochs so far, and its best score
    wanted: int
    packing: Packing
    device: str

    @property
    def ended(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.ended]

    def seconds_left(self, epochs: int) -> float | None:
        """From the mean time of the trials that have ended; None before the first one has."""
        timed = [trial for trial in self.ended if trial.epochs]
        if not timed:
            return None
        per_trial = sum(trial.seconds for trial in timed) / len(timed)
        usual_epochs = min(epochs, sum(len(trial.epochs) for trial in timed) / len(timed))
        begun = sum(min(epoch / usual_epochs, 0.9) for epoch, _ in self.running.values())
        left = max(0, self.wanted - len(self.ended))
        return per_trial * max(0.0, left - begun) / max(1, min(self.packing.parallel, left))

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
    elapsed: float = 0.0  # since the first trial of this attempt began
    ended_before: int = 0  # trials that had ended by then

    @property
    def ended(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.ended]

    def seconds_left(self, epochs: int) -> float | None:
        """From the trials that have ended; None before the first one has."""
        timed = [trial for trial in self.ended if trial.epochs]
        if not timed:
            return None
        usual_epochs = min(epochs, sum(len(trial.epochs) for trial in timed) / len(timed))
        begun = sum(min(epoch / usual_epochs, 0.9) for epoch, _ in self.running.values())
        per_trial = sum(trial.seconds for trial in timed) / len(timed)
        if (lately := len(self.ended) - self.ended_before) > 0:
            # By the clock, which also counts choosing trials, starting them and waiting.
            per_trial = self.elapsed * self.packing.parallel / (lately + begun)
        left = max(0, self.wanted - len(self.ended))
        return per_trial * max(0.0, left - begun) / max(1, min(self.packing.parallel, left))

"""What may go live. Every promotion, from whichever front end, is decided by `refusal`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

_OTHER_PRICES = 2.0  # times as high or as low, which shows another market, whatever its name


@dataclass(frozen=True)
class Meaning:
    """What a trading system relies on when it loads a name."""

    tick_size: float
    point_value: float
    exchange_zone: str
    bar_length: str
    target: str
    horizon: int
    own_columns: str  # in their order


@dataclass(frozen=True)
class Candidate:
    """A model, as the rules see it. A refit has the run id and the test of its parent."""

    run_id: str
    meaning: Meaning
    instrument: str | None
    usual_price: float
    synthetic: bool
    last_bar: str  # of the bars that it was made from, in ISO 8601
    is_refit: bool = False
    too_good: bool = False
    suspects: tuple[str, ...] = ()  # a warning for each column that may hold later prices


@dataclass(frozen=True)
class Facts:
    """All that a promotion is decided by."""

    new: Candidate
    current: Candidate | None = None
    rolled_back: Mapping[str, str] = field(default_factory=dict)  # names, by run id
    repeated: bool = False  # the same command has promoted this very model before
    lost_contest: str | None = None  # how, as the end of a sentence
    loses_export: bool = False  # the current model has one, and the new one cannot


def refusal(facts: Facts) -> str | None:
    """Why the new model may not take the name, as the end of a sentence; None if it may."""
    new, current = facts.new, facts.current
    if name := facts.rolled_back.get(new.run_id):
        return f"run {new.run_id} has been rolled back from {name}"
    if new.suspects:
        return f"one of its columns is a suspect. {new.suspects[0].rstrip('.')}"
    if new.too_good:
        return "its result is too good for any real market, so suspect a leak"
    if current and not (current.synthetic and not new.synthetic):
        if change := _change_of_meaning(new, current):
            return f"{change}. Give it a name of its own with name=, or else it takes force=true"
        if new.last_bar < current.last_bar:
            ends = f"{_time(new.last_bar)}, and the current model's on {_time(current.last_bar)}"
            return f"it has learnt from older bars: they end on {ends}"
        if (new.run_id, new.last_bar) == (current.run_id, current.last_bar) and (
            current.is_refit > new.is_refit
        ):
            return "it has learnt from older bars than its own refit, which is the current model"
    if facts.repeated:
        return "it has been promoted before, and was replaced. task=promote would try it again"
    if facts.loses_export and not facts.lost_contest:
        return "it cannot be exported, and whatever loads current/model.onnx would be left without"
    return facts.lost_contest


def is_rival(new: Candidate, current: Candidate) -> bool:
    """Whether `new` must beat the current model. Otherwise it must only beat staying flat."""
    return same_market(new, current) and not (current.too_good or current.suspects)


def same_market(new: Candidate, current: Candidate) -> bool:
    """Whether figures of the current model on the bars of `new` would mean anything."""
    forecasts = {key: getattr(current.meaning, key) for key in ("target", "horizon", "own_columns")}
    alike = replace(new, meaning=replace(new.meaning, **forecasts))
    return new.synthetic == current.synthetic and not _change_of_meaning(alike, current)


def _change_of_meaning(new: Candidate, current: Candidate) -> str | None:
    if new.synthetic and not current.synthetic:
        return "its bars were generated, and the current model's are real"
    if new.instrument and current.instrument and new.instrument != current.instrument:
        return f"it trades {new.instrument}, and the current model {current.instrument}"
    for key in fields(Meaning):
        own, old = (getattr(each.meaning, key.name) for each in (new, current))
        if own != old:
            what = key.name.replace("_", " ")
            return f"it has {own} as its {what}, and the current model has {old}"
    ratio = new.usual_price / current.usual_price
    if not 1 / _OTHER_PRICES < ratio < _OTHER_PRICES:
        return f"its prices are {ratio:.2g} times the current model's, as if of another market"
    return None


def _time(stamp: str) -> str:
    return f"{stamp[:10]} at {stamp[11:16]} UTC"

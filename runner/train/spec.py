"""The `model` and `train` config groups. Imports nothing heavy."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from runner.errors import InputError, require, require_positive
from runner.space import Dimension, Point, Value

Engine = Literal["auto", "eager", "graphs"]

MEMBER = "ensemble member"  # among a trial's settings: which further seed it trains with
_FEWEST_STEPS = 32  # in an epoch, so that few bars still get some training
# A step's fixed cost, as so much memory to pass over. On a GPU, launching kernels is most of it.
_STEP_BYTES, _GPU_STEP_BYTES = 6e6, 2e8


@dataclass(frozen=True)
class TrainSpec:
    epochs: int = 50
    steps_per_epoch: int | None = None  # None leaves it to the model and the length of the bars
    patience: int = 8  # epochs without a better validation score before a trial ends
    checkpoint_seconds: float = 60.0
    engine: Engine = "auto"

    def __post_init__(self) -> None:
        for key in ("epochs", "steps_per_epoch", "patience"):
            value = getattr(self, key)
            require(value is None or value >= 1, f"train.{key}", value, "1 or more")
        require_positive(self, "train", "checkpoint_seconds")

    def engine_on(self, device_type: str) -> Literal["eager", "graphs"]:
        if self.engine == "auto":
            return "graphs" if device_type == "cuda" else "eager"
        return self.engine

    def epoch_steps(self, bars: int, bars_per_step: int) -> int:
        return self.steps_per_epoch or max(-(-bars // bars_per_step), _FEWEST_STEPS)

    def last_epoch(self, curve: Sequence[float]) -> int:
        """The epoch at which a trial with these validation scores ends, unless it improves."""
        best = curve.index(min(curve)) + 1 if curve else 0
        return min(self.epochs, best + self.patience)

    def is_done(self, curve: Sequence[float]) -> bool:
        return len(curve) >= self.last_epoch(curve)


@dataclass(frozen=True)
class MemoryTerm:
    """`bytes` times the product of the settings that `per` names; `bars` is their number."""

    bytes: float
    per: tuple[str, ...] = ()


@dataclass(frozen=True)
class ModelSpec:
    """A model's config: its settings, the space to search, and its memory formula."""

    name: str  # the registered key
    params: dict[str, Value] = field(default_factory=dict)  # every setting, at its default
    space: dict[str, Dimension] = field(default_factory=dict)  # what a search varies
    limits: dict[str, Dimension] = field(default_factory=dict)  # what is possible at all
    memory: tuple[MemoryTerm, ...] = ()  # their sum is a trial's peak of tensor memory
    code: str | None = None  # the source of a user's own model, so that it travels with the job
    modules: dict[str, str] = field(default_factory=dict)  # the files that it imports, by path
    command: tuple[str | int | float, ...] = ()  # makes the model a program
    predict: tuple[str | int | float, ...] = ()  # has the program write positions for us to judge
    source: str | None = None  # the root of a program's project, from its YAML's folder
    include: tuple[str, ...] = ()  # files of it to take although they are ignored or private
    build: tuple[str | int | float, ...] = ()  # once for each machine and state of the source
    score: str | None = None  # a regular expression, whose first group is an epoch's score
    maximize: bool = False
    outputs: tuple[str, ...] = ()  # files, folders or globs that it writes outside {dir}
    hang_seconds: float = 1800.0  # without a score, after which a program counts as hung
    files_folder: str | None = None  # that of a program's YAML
    files_sha256: str | None = None  # of its source, once the run has its id
    is_staged: bool = False  # on a rented machine, where `files_folder` holds all of the source
    packages: tuple[str, ...] = ()  # for pip, on a rented machine
    setup: str | None = None  # a shell command, on a rented machine
    defaults: dict[str, Value] = field(default_factory=dict, compare=False)  # its file's numbers

    def __post_init__(self) -> None:
        plain = re.fullmatch(r"[A-Za-z]\w*", self.name, re.ASCII) is not None
        require(plain, "model.name", self.name, "letters, digits and underscores")
        require_positive(self, "model", "hang_seconds")
        for package in self.packages:
            rule = "a requirement such as xgboost or xgboost==3.0.0"
            require(bool(re.fullmatch(r"\w.*", package)), "model.packages", package, rule)
        for key in ("predict", "source", "include", "build", "score", "maximize", "outputs"):
            if getattr(self, key) and not self.command:
                raise InputError(f"{self.name}.yaml has {key} but no command. Add the command.")
        used = {name for term in self.memory for name in term.per} - {"bars"}
        for name in sorted((self.space.keys() | self.limits.keys() | used) - self.params.keys()):
            raise InputError(
                f"The model {self.name} has no setting {name}. "
                f"Its settings are: {', '.join(self.params)}."
            )
        for name, limit in self.limits.items():
            value = self.params[name]
            quoted = isinstance(value, str) and re.fullmatch(r"[\d.e+-]+|true|false", value)
            rule = f"{limit}, without quotes" if quoted else str(limit)
            require(value in limit, f"model.params.{name}", value, rule)
            if name in self.space:
                _require_within(name, self.space[name], limit)

    @property
    def is_judged(self) -> bool:
        """Whether it gives positions, which a verdict needs."""
        return not self.command or bool(self.predict)

    @property
    def is_trees(self) -> bool:
        """A network or a program of the user's own may have that name too."""
        return self.name == "trees" and self.code is None and not self.command

    @property
    def uses_gpu(self) -> bool:
        return not self.is_trees

    def fixed_at(self, params: Point) -> "ModelSpec":
        """The model with these settings, and nothing left to search."""
        return replace(self, params=dict(params), space={})

    def peak_bytes(self, params: Mapping[str, Value], bars: int) -> float:
        sizes = {**self.params, **params, "bars": bars}
        return sum(t.bytes * math.prod(float(sizes[name]) for name in t.per) for t in self.memory)

    def step_cost(self, params: Mapping[str, Value], on_gpu: bool = False) -> float:
        """Roughly in proportion to a step's time, for comparing the settings of one model."""
        return (_GPU_STEP_BYTES if on_gpu else _STEP_BYTES) + self.peak_bytes(params, bars=0)

    def largest_params(self) -> Point:
        """The corner of the search space that needs the most memory."""
        sized = {name for term in self.memory for name in term.per} & self.space.keys()
        if self.command and not self.memory:  # sizes are whole numbers
            sized = {n for n, d in self.space.items() if all(type(v) is int for v in _ends(d))}
        return self.params | {name: max(_ends(self.space[name]), key=float) for name in sized}


def _ends(dimension: Dimension) -> tuple[Value, ...]:
    if dimension.choices is not None:
        return dimension.choices
    assert dimension.low is not None and dimension.high is not None
    ends = (dimension.low, dimension.high)
    return tuple(map(round, ends)) if dimension.integer else ends


def _require_within(name: str, searched: Dimension, limit: Dimension) -> None:
    key = f"model.space.{name}"
    for value in _ends(searched):
        require(value in limit, key, value, str(limit))
    if searched.choices is None:
        whole = searched.integer or not limit.integer
        stepped = not limit.step or (searched.step or 1) % limit.step == 0
        require(whole and stepped and limit.choices is None, key, f"'{searched}'", str(limit))

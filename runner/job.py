"""One job, frozen and typed. Nothing below the command line sees any other form of the config."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from functools import cache
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from runner.cloud.spec import BudgetSpec, CostsSpec, GpuSpec, PlanSpec, ProviderSpec
from runner.cron import ServeSpec
from runner.errors import InputError, require
from runner.judge.spec import JudgeSpec
from runner.market.spec import DatasetSpec, TradingSpec
from runner.search.spec import SearchSpec
from runner.train.spec import ModelSpec, TrainSpec


@dataclass(frozen=True)
class TaskSpec:
    name: str = "run"  # a module in runner.tasks
    about: str = ""  # its line in --help


@dataclass(frozen=True)
class TrackingSpec:
    mlflow: str | None = None  # the address of a tracking server

    def __post_init__(self) -> None:
        if self.mlflow is not None and not re.fullmatch(r"https?://(?!/)[^\s@?#]+", self.mlflow):
            raise InputError(  # without the address, since a wrong one may hold a password
                "tracking.mlflow must be the address of an `mlflow server`, such as "
                "http://localhost:5000. A login goes into MLFLOW_TRACKING_TOKEN, or into "
                "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
            )


@dataclass(frozen=True)
class Origin:
    """What the user chose for a job, as against its defaults. A front end fills this in."""

    given: tuple[str, ...] = ()  # config keys and groups, such as `dataset.path` and `model`
    typed: tuple[str, ...] = ()  # those of them that are not from an experiment's list of jobs
    varied: dict[str, str] = field(default_factory=dict)  # those that differ within its sweep
    options: dict[str, str] = field(default_factory=dict)  # the option of each such group
    has_twin: bool = False  # another job of its sweep has the same model, dataset and name
    config_dir: str | None = None  # the user's folder, which has the code of their stored models

    @property
    def has_experiment(self) -> bool:
        return "experiment" in self.given


@dataclass(frozen=True)
class Job:
    """All the config of one job. Each part keeps its own keys and checks in its `spec.py`."""

    model: ModelSpec
    task: TaskSpec = field(default_factory=TaskSpec)
    dataset: DatasetSpec = field(default_factory=DatasetSpec)
    search: SearchSpec = field(default_factory=SearchSpec)
    train: TrainSpec = field(default_factory=TrainSpec)
    trading: TradingSpec = field(default_factory=TradingSpec)
    judge: JudgeSpec = field(default_factory=JudgeSpec)
    gpu: GpuSpec = field(default_factory=GpuSpec)
    provider: ProviderSpec = field(default_factory=ProviderSpec)
    budget: BudgetSpec = field(default_factory=BudgetSpec)
    plan: PlanSpec = field(default_factory=PlanSpec)
    costs: CostsSpec = field(default_factory=CostsSpec)
    serve: ServeSpec = field(default_factory=ServeSpec)
    tracking: TrackingSpec = field(default_factory=TrackingSpec)
    seed: int = 0
    store: str = "runs"
    run: str | None = None
    bundle: str | None = None
    predictions: str | None = None  # the file that task=predict writes
    export: str = "export"  # the folder that task=export writes
    backtest: str = "backtest"  # the folder that task=backtest writes
    refit: bool = False  # go on to train the winning settings on all bars
    promote: bool = False  # go on to promote the model, or its refit
    name: str | None = None  # of a promoted model
    force: bool = False  # promote a model that the rules refuse
    encrypt: bool = False  # refuse to start without a key; with one, we encrypt regardless
    keep_days: float = 30.0  # task=clean leaves the runs used since then
    approve: bool = False
    detach: bool = False
    keep_alive: bool = False
    image: str | None = None
    output: Literal["text", "json", "events"] = "text"
    after: int | None = None  # show a job's recorded events from the one after this `seq`
    server: str | None = None  # the host:port of a task=serve that is to do the command
    origin: Origin = field(default_factory=Origin, compare=False)

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**31, "seed", self.seed, "0 to 2147483647")
        require(self.keep_days >= 0, "keep_days", self.keep_days, "0 or more")
        require((self.after or 0) >= 0, "after", self.after, "0 or more")
        for key in ("export", "backtest"):
            require(bool(getattr(self, key)), key, "''", "a folder")
        scheme, is_uri, _ = self.store.partition("://")
        known = bool(self.store) and (not is_uri or scheme in ("s3", "gs", "gcs", "file"))
        require(known, "store", self.store, "a folder, or an s3:// or gs:// bucket")
        self.provider.require_offered(self.gpu)
        for name, value in (item for point in self.search.points for item in point.items()):
            if name not in self.model.params:
                known_settings = choose_from(name, list(self.model.params))
                raise InputError(f"search.points names no setting {name}. {known_settings}")
            limit = self.model.limits.get(name)
            require(not limit or value in limit, f"search.points: {name}", value, str(limit))

    @property
    def subject(self) -> str:
        """A schedule knows its jobs by this text, so it must not change."""
        return f"{self.model.name} on {self.dataset.name}"

    @property
    def particulars(self) -> dict[str, str]:
        """What, besides its subject, tells it from the other jobs of its sweep."""
        return {k: v for k, v in self.origin.varied.items() if k not in ("model", "dataset")}

    @property
    def label(self) -> str:
        return self.subject + f" ({' '.join(as_words(self.particulars))})" * bool(self.particulars)

    def require_only(self, *keys: str) -> None:
        """For a task that deletes or changes something: refuse a choice that it would ignore."""
        known = (*keys, "task", "store", "output", "encrypt")
        for key in self.origin.typed:
            if key not in known and key.partition(".")[0] not in known:
                raise InputError(
                    f"task={self.task.name} cannot obey {key}, so it has changed nothing. Leave "
                    f"that out. It takes: {', '.join(keys)}."
                )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_dict(values: Any) -> "Job":
        """Check every key, type and value."""
        try:
            return _checker().validate_json(json.dumps([values], default=repr))[0]
        except ValidationError as error:
            raise InputError(_explain(error.errors()[0])) from None


def as_words(settings: Mapping[str, str]) -> list[str]:
    """For people to read."""
    return [f"{key}={value}".removesuffix("=") for key, value in settings.items()]


def choose_from(wrong: str, choices: Sequence[str]) -> str:
    """The end of a message about a name that does not exist."""
    close = get_close_matches(wrong.lower(), choices, n=1, cutoff=0.7)
    guess = f"Did you mean {close[0]}? " if close else ""
    return f"{guess}Choose from: {', '.join(choices)}."


@cache
def _checker() -> TypeAdapter[list[Job]]:
    # Pydantic takes a config for plain dataclasses only from a container around them.
    return TypeAdapter(list[Job], config=ConfigDict(extra="forbid", strict=True))


def _explain(error: ErrorDetails) -> str:
    # After the job's place in the list comes the key, and for a union the type that was tried.
    path = [str(part) for part in error["loc"][1:] if part not in ("bool", "int", "float", "str")]
    key = ".".join(path)
    if error["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
        return f"There is no config key {key}. See --cfg job for all keys."
    if error["type"] == "missing":
        return f"The config key {key} is missing. Add it to its YAML file."
    if error["type"] == "value_error":
        return f"{key} is not possible: {error['ctx']['error']}."
    rule = error["msg"].replace("Input should be", "it must be").replace("a valid ", "a ")
    rule = rule.replace("a integer", "a whole number").replace("a boolean", "true or false")
    rule = rule.replace("a array", "a list").replace("an object", "keys with their values")
    value = error["input"]
    if value is None:
        return f"{key} has no value: {rule}."
    quoted = isinstance(value, str) and re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?|true|false", value)
    bare = ", without quotes" if quoted and error["type"].endswith("_type") else ""
    return f"{key}={value} is not possible: {rule}{bare}."

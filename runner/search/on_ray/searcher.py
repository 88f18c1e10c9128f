"""The swarm as a Ray Tune Searcher, for anyone's Tuner and for our own runs."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self, TypeAlias

from ray.tune.result import DEFAULT_METRIC
from ray.tune.search import Searcher, sample

from runner.errors import InputError
from runner.search.algorithms.encoding import UnitCube
from runner.search.algorithms.samplers import Observation, suggest
from runner.space import Dimension, Point

_FORMAT = 1
_DEVIATIONS = 3  # how far from its mean a `randn` setting is searched
_FUNCTION_MARK = "__fn_ph"  # Tune swaps sample_from in a param_space for (this, a hash)

Keys: TypeAlias = tuple[Any, ...]  # the path to a value in nested dicts, lists and tuples


class SwarmSearch(Searcher):
    """An asynchronous particle swarm, guided by a Gaussian process.

    Args:
        space: A Tune search space. Leave it out to search the Tuner's `param_space`.
        metric: The reported value to optimise; by default the one in `TuneConfig`.
        mode: "min" or "max"; by default the one in `TuneConfig`.
        seed: The same seed and the same results in the same order give the same trials.
        points_to_evaluate: Configs to try first. The swarm fills in what they leave out.
    """

    CKPT_FILE_TMPL = "searcher-state-{}.json"

    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        seed: int = 0,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        if mode not in (None, "min", "max"):
            raise ValueError(f'mode={mode!r} is not possible: give "min" or "max".')
        super().__init__(metric=metric, mode=mode)
        self._seed = int(seed)
        self._first = list(points_to_evaluate or ())
        self._asked = 0
        self._trials: dict[str, Observation] = {}  # each loss is the metric as it was reported
        self._latest: dict[str, float] = {}
        self._outline: dict[str, str] = {}  # tells whether saved trials belong to this space
        self._space: _TuneSpace | None = None
        self._space_given = bool(space)
        self._next_config: Callable[[str], Any] = self._from_own_trials
        if space:
            self._adopt(space)

    @classmethod
    def following(cls, next_config: Callable[[str], Any]) -> Self:
        """The searcher of one of our runs, whose `Schedule` keeps the trials in its place.

        The schedule asks the same sampler, but from the journal and in a repeatable order.
        """
        searcher = cls(metric="objective", mode="min")
        searcher._next_config = next_config
        return searcher

    def set_search_properties(
        self, metric: str | None, mode: str | None, config: dict[str, Any], **spec: Any
    ) -> bool:
        self._metric, self._mode = self._metric or metric, self._mode or mode
        if self._space_given:
            return not _TuneSpace(config).dimensions  # Tune explains that there are two spaces
        if config:
            self._adopt(config)
        return True

    def suggest(self, trial_id: str) -> Any:
        return self._next_config(trial_id)

    def _from_own_trials(self, trial_id: str) -> Any:
        if self._space is None:
            raise ValueError("SwarmSearch has no space. Give it one, or the Tuner a param_space.")
        if self._mode not in ("min", "max"):
            raise ValueError(
                "SwarmSearch does not know what to optimise. Give it metric and mode: "
                "Tune passes on those of TuneConfig only along with a param_space."
            )
        sign = 1 if self._mode == "min" else -1
        history = [
            Observation(trial.params, None if trial.loss is None else sign * trial.loss)
            for trial in self._trials.values()
        ]
        point = suggest("pso", self._space.dimensions, self._seed, history)
        if point is None:
            return Searcher.FINISHED
        if self._asked < len(self._first):
            point |= self._space.point(self._first[self._asked])
        self._asked += 1
        self._trials[trial_id] = Observation(point, None)
        return self._space.config(point)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        value = result.get(self._metric or DEFAULT_METRIC)
        if value is not None:
            self._latest[trial_id] = float(value)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self.on_trial_result(trial_id, result or {})
        value = self._latest.pop(trial_id, math.nan)  # a paused trial ends without a result
        if trial_id in self._trials:
            params = self._trials[trial_id].params
            self._trials[trial_id] = Observation(params, math.nan if error else value)

    def get_state(self) -> dict[str, Any]:
        # Results are text because JSON has no NaN.
        trials = [
            {"id": key, "params": t.params, "result": None if t.loss is None else repr(t.loss)}
            for key, t in self._trials.items()
        ]
        return {
            "format": _FORMAT,
            "seed": self._seed,
            "metric": self._metric,
            "mode": self._mode,
            "space": self._outline,
            "asked": self._asked,
            "trials": trials,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        if state["format"] != _FORMAT:
            raise ValueError(f"its format is {state['format']}, and this version reads {_FORMAT}")
        trials = {
            t["id"]: Observation(t["params"], None if t["result"] is None else float(t["result"]))
            for t in state["trials"]
        }
        if self._space is not None and trials:
            self._space.require(state["space"])
        self._metric, self._mode = self._metric or state["metric"], self._mode or state["mode"]
        self._seed, self._asked, self._trials = state["seed"], state["asked"], trials
        self._outline = self._outline or state["space"]
        self._latest = {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).write_text(json.dumps(self.get_state()), encoding="utf-8")

    def restore(self, checkpoint_path: str) -> None:
        try:
            self.set_state(json.loads(Path(checkpoint_path).read_bytes()))
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"Cannot restore SwarmSearch from {checkpoint_path}: {error}. "
                "Give a file that SwarmSearch.save wrote for this space, or start a new search."
            ) from None

    def _adopt(self, config: Mapping[str, Any]) -> None:
        space = _TuneSpace(config)
        if self._trials:
            space.require(self._outline)
        for first in self._first:
            space.point(first)  # so that a mistake shows before any trial has run
        self._space, self._outline = space, space.outline


class _TuneSpace:
    """Translates between Tune's configs and flat points, which hold a choice as its position."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._template = config
        self._domains: dict[str, tuple[Keys, sample.Domain]] = {}
        for keys, node in _walk(config):
            _refuse_unsearchable(_name_of(keys), node)
            if isinstance(node, sample.Domain):
                if _name_of(keys) in self._domains:
                    raise ValueError(f"Two settings are both called {_name_of(keys)}. Rename one.")
                self._domains[_name_of(keys)] = keys, node
        self.dimensions = {name: _dimension(name, d) for name, (_, d) in self._domains.items()}
        self.outline = {name: repr(d) for name, d in self.dimensions.items()}
        try:
            UnitCube(self.dimensions)
        except InputError as error:
            raise ValueError(str(error)) from None

    def require(self, outline: Mapping[str, str]) -> None:
        if changed := sorted({name for name, _ in outline.items() ^ self.outline.items()}):
            raise ValueError(f"the earlier trials searched another range of {', '.join(changed)}")

    def config(self, point: Point) -> dict[str, Any]:
        config = dict(self._template)
        for name, (keys, domain) in self._domains.items():
            value = point[name]
            if isinstance(domain, sample.Categorical):
                value = domain.categories[int(value)]
            config = _replaced(config, keys, value)
        return config

    def point(self, config: Mapping[str, Any]) -> Point:
        known = {_name_of(keys) for keys, _ in _walk(self._template)}
        point: Point = {}
        for keys, value in _walk(config):
            name = _name_of(keys)
            if name in self._domains:
                point[name] = _flat_value(name, self._domains[name][1], value)
            elif name not in known and not any(name.startswith(f"{p}/") for p in point):
                raise ValueError(
                    f"points_to_evaluate sets {name}, which is not in the space. "
                    f"Use only {', '.join(self._domains)}."
                )
        return point


def _refuse_unsearchable(name: str, node: Any) -> None:
    if isinstance(node, Mapping) and "grid_search" in node:
        raise ValueError(f"SwarmSearch cannot run grid_search for {name}. Use tune.choice.")
    swapped = isinstance(node, tuple) and len(node) == 2 and _same(node[0], _FUNCTION_MARK)
    if swapped or isinstance(node, sample.Function):
        raise ValueError(
            f"SwarmSearch cannot see into sample_from for {name}. "
            "Search its inputs, and compute it in the trainable."
        )
    if isinstance(node, sample.Categorical):
        for _, inner in _walk(node.categories):
            _refuse_unsearchable(name, inner)
            if isinstance(inner, sample.Domain):
                raise ValueError(
                    f"SwarmSearch cannot search a range inside the choice {name}. "
                    "Make the range a setting of its own."
                )


def _dimension(name: str, domain: sample.Domain) -> Dimension:
    sampler: Any = domain.get_sampler()
    step = None
    if isinstance(sampler, sample.Quantized):
        sampler, step = sampler.sampler, float(sampler.q)
    log = isinstance(sampler, sample.LogUniform)
    plain = log or isinstance(sampler, sample.Uniform)
    try:
        if isinstance(domain, sample.Categorical) and plain:
            positions = {_position(domain, choice) for choice in domain.categories}
            return Dimension(choices=tuple(sorted(p for p in positions if p is not None)))
        if isinstance(domain, sample.Integer) and plain:
            high = domain.upper - (step in (None, 1))  # Tune includes it only on a coarser grid
            return Dimension(int(domain.lower), int(high), log, integer=True, step=step)
        if isinstance(domain, sample.Float) and plain:
            return Dimension(float(domain.lower), float(domain.upper), log, step=step)
        if isinstance(sampler, sample.Normal):
            reach = _DEVIATIONS * sampler.sd + (step or 0) / 2
            return Dimension(float(sampler.mean - reach), float(sampler.mean + reach), step=step)
    except ValueError as error:
        raise ValueError(f"SwarmSearch finds no value for {name}: {error}.") from None
    raise ValueError(f"SwarmSearch does not know how {name} is sampled. Use one of Tune's ranges.")


def _flat_value(name: str, domain: sample.Domain, value: Any) -> int | float:
    if not isinstance(domain, sample.Categorical):
        return int(value) if isinstance(domain, sample.Integer) else float(value)
    position = _position(domain, value)
    if position is None:
        raise ValueError(
            f"points_to_evaluate sets {name} to {value!r}, which is not among its choices. "
            "Tune hides the objects in a param_space: to name one, give SwarmSearch the space."
        )
    return position


def _position(domain: sample.Categorical, value: Any) -> int | None:
    return next((i for i, choice in enumerate(domain.categories) if _same(choice, value)), None)


def _same(a: Any, b: Any) -> bool:
    if a is not b and isinstance(a, bool) == isinstance(b, bool):
        with suppress(ValueError, RuntimeError):  # arrays and tensors have no single answer
            return bool(a == b)
    return a is b


def _name_of(keys: Keys) -> str:
    """As Tune names a nested setting in its result tables."""
    return "/".join(map(str, keys))


def _walk(config: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The config and everything in it, each container before its contents."""
    yield keys, config
    if isinstance(config, Mapping | list | tuple):
        for key, child in config.items() if isinstance(config, Mapping) else enumerate(config):
            yield from _walk(child, (*keys, key))


def _replaced(config: Any, keys: Keys, value: Any) -> Any:
    """A copy with one value changed. It shares the rest, since a constant may be a dataset."""
    if not keys:
        return value
    copy: Any = dict(config) if isinstance(config, Mapping) else list(config)
    copy[keys[0]] = _replaced(config[keys[0]], keys[1:], value)
    return tuple(copy) if isinstance(config, tuple) else copy

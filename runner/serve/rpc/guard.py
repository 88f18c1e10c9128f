"""Composes a caller's jobs. What is not listed here stays the server's, as does any new key."""

import json
import math
import re
import threading
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

from grpc import StatusCode

from runner import credentials
from runner.config import schema, spelling
from runner.config.composer import Composer
from runner.config.overrides import expand, key_of, quoted
from runner.errors import InputError
from runner.job import Job
from runner.serve.rpc.protocol import Refused
from runner.space import Value
from runner.store.files import Store

MOST_OVERRIDES, MOST_CHARACTERS, MOST_JOBS = 64, 1000, 64  # in a request, an override, a sweep
_SECTIONS = {
    "": """model dataset gpu provider search experiment seed refit promote name approve keep_alive
        output""",
    "dataset.": """symbol horizon features target validation_days test_days encoding timezone stamps
        date_order clock_change decimal price_scale columns bad_rows conflicts spikes rolls start
        end last_days resample tick_size point_value fee_usd slippage_ticks exchange_zone hours
        feature_set""",
    "search.": "trials parallel threads metric prune ensemble warm_start points",
    "train.": "epochs steps_per_epoch patience checkpoint_seconds engine",
    "trading.": "hours flat_at_close require_evidence",
    "judge.": "folds seeds",
    "gpu.": "count nodes",
    "provider.": "allowed market region tier max_usd_per_hour",
    "budget.": "month_usd run_usd hours",
    "plan.": "hours prices",
    "costs.": "month_hours usd_per_hour reserved_usd_per_hour card_usd watts usd_per_kwh years",
}
KEYS = {section + name for section, names in _SECTIONS.items() for name in names.split()}
_SETTING = re.compile(r"model\.params\.\w+|model\.space\.\w+(\.\w+)?|search\.points", re.ASCII)
_MOST_BRACKETS = 3  # within each other: Hydra's parser is slow on more
_CAPS = ("budget.month_usd", "budget.run_usd", "budget.hours", "provider.max_usd_per_hour")
# What the server's command says about its machine and its services holds for every job.
_OF_THE_SERVER = ("approve", "encrypt", "image", "search.address", "serve.cron", "tracking.")


class Guard:
    def __init__(self, own: Sequence[Job]) -> None:
        """`own` are the jobs of the server's command."""
        self._own = own[0]
        self._caps = {key: min(_limit(job, key) for job in own) for key in _CAPS}
        self._composing = threading.Lock()  # Hydra's state belongs to the whole process

    def compose(self, task: str, words: list[str], multirun: bool) -> tuple[list[Job], list[str]]:
        """A caller's jobs, and the overrides with which our command line has the same ones."""
        if len(words) > MOST_OVERRIDES or any(len(word) > MOST_CHARACTERS for word in words):
            raise InputError(
                f"A request may have {MOST_OVERRIDES} overrides of {MOST_CHARACTERS:,} characters. "
                "Put more into an experiment in the server's --config-dir."
            )
        for word in words:
            _require_allowed(word)
        with self._composing:
            composer = Composer(self._own.origin.config_dir)  # which may have gained files
            groups = composer.files.groups
            # To task=models, the server's own bars would say which runs to list.
            defaults = () if task == "models" else self._defaults(words, groups)
            words = [*defaults, *words, *self.place(task)]
            if len(expand(words, groups, multirun)) > MOST_JOBS:
                raise InputError(f"A request may sweep over {MOST_JOBS} jobs. Split this one.")
            jobs = composer.jobs(words, multirun)
            if (plain := [w for w in words if not _SETTING.fullmatch(key_of(w))]) != words:
                _require_offered_texts(jobs, composer.jobs(plain, multirun))
            if bounds := list(self._bounds(jobs)):
                jobs = composer.jobs(words := [*words, *bounds], multirun)
        for job in jobs:
            credentials.refuse_secrets(job.to_dict())
        return jobs, words

    def place(self, task: str) -> list[str]:
        """The overrides that have a task work on the server's store."""
        return [f"task={task}", f"store={quoted(Store.at(self._own.store).root)}"]

    def _defaults(self, words: Sequence[str], groups: spelling.Groups) -> Iterator[str]:
        """What the server's command says of its bars and provider, unless a caller names others."""
        own, chosen = self._own, dict(word.split("=", 1) for word in words)
        options = own.origin.options
        typed = [key for key in own.origin.typed if key not in own.origin.varied]

        def may_be(group: str, option: str | None) -> bool:
            return group not in chosen or option == spelling.match(
                group, chosen[group], groups[group]
            )

        prefixes = list(_OF_THE_SERVER)
        if "provider" not in typed or may_be("provider", options["provider"]):
            prefixes.append("provider")
        has_bars = bool({"dataset", "dataset.path"} & {*typed})
        if has_bars and "experiment" not in chosen and may_be("dataset", options.get("dataset")):
            prefixes.append("dataset")
        elif "experiment" in chosen or not may_be("dataset", "sample"):
            prefixes.append("dataset.dir" if has_bars else "dataset.")
        for key in (key for key in typed if key.startswith(tuple(prefixes))):
            if key in options:
                yield f"{key}={options[key]}"
            elif key in schema.types() and not isinstance(value := _at(own, key), dict):
                yield _override(key, value)

    def _bounds(self, jobs: Sequence[Job]) -> Iterator[str]:
        """The server's caps, as overrides for jobs that set no lower ones."""
        for key, cap in self._caps.items():
            wanted = {_limit(job, key) for job in jobs}
            if key in jobs[0].origin.typed:
                if max(wanted) > cap:
                    raise _forbidden(f"{key} is {cap:g} here. A caller may only lower it.")
                continue
            from_yaml = wanted - {_limit(Job(jobs[0].model), key)}
            if wanted != {bound := min([cap, *from_yaml])}:
                yield _override(key, bound)
        own = self._own.provider
        for provider in (job.provider for job in jobs if own.allowed):
            named = {*provider.allowed, *{provider.name} - {"auto", "local", own.name}}
            if named - {*own.allowed}:
                raise _forbidden(f"This server rents only at {', '.join(own.allowed)}.")
        if own.allowed and not all(job.provider.allowed for job in jobs):
            yield _override("provider.allowed", own.allowed)


def _forbidden(text: str) -> Refused:
    return Refused(StatusCode.PERMISSION_DENIED, text)


def _override(key: str, value: object) -> str:
    text = quoted(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return f"{key}={text}"


def _require_allowed(word: str) -> None:
    key, equals, value = word.partition("=")
    if not equals:
        raise InputError(f"{word} is not of the form key=value.")
    if key not in KEYS and not _SETTING.fullmatch(key):
        section = key.rpartition(".")[0]
        beside = sorted(each for each in KEYS if each.rpartition(".")[0] == section)
        raise _forbidden(
            f"A caller cannot set {key}: paths, commands and stores are the server's to name, in "
            f"its command or its --config-dir. Choose from: "
            f"{', '.join(beside or ['model.params.NAME', 'model.space.NAME'])}."
        )
    # Any $ is refused, since Hydra turns $\{ into ${.
    if "$" in value or not value.isprintable():
        raise _forbidden(f"{key} holds a $ or a control character. Give a plain value.")
    depth = 0
    for letter in value:
        depth = max(0, depth + (letter in "([{") - (letter in ")]}"))
        if depth > _MOST_BRACKETS:
            raise InputError(f"{key} has brackets more than {_MOST_BRACKETS} deep. Simplify it.")


def _require_offered_texts(jobs: Sequence[Job], plain: Sequence[Job]) -> None:
    """A text may be a path or a part of a command, so it must be one that the model's YAML has."""
    offered = {(job.model.name, *each) for job in plain for each in _settings(job)}
    for job in plain:
        for name, limit in job.model.limits.items():
            offered |= {(job.model.name, name, value) for value in limit.choices or ()}
    textual = {(model, name) for model, name, value in offered if isinstance(value, str)}
    for job in jobs:
        for name, value in _settings(job):
            is_text = isinstance(value, str) or (job.model.name, name) in textual
            if is_text and (job.model.name, name, value) not in offered:
                raise _forbidden(
                    f"A caller cannot give {job.model.name}'s {name} the value {value}. Text must "
                    f"be among the choices under limits or space in the server's "
                    f"{job.model.name}.yaml."
                )


def _settings(job: Job) -> Iterator[tuple[str, Value]]:
    """Each value that a setting has, or may get in the search."""
    for point in (job.model.params, *job.search.points):
        yield from point.items()
    for name, dimension in job.model.space.items():
        values = dimension.choices or (dimension.low, dimension.high)
        yield from ((name, value) for value in values if value is not None)


def _at(job: Job, key: str) -> Any:
    return reduce(getattr, key.split("."), job)


def _limit(job: Job, key: str) -> float:
    return math.inf if (value := _at(job, key)) is None else float(value)

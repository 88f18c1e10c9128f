"""Hydra composes each job of a command. We own everything after that, the execution included."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from runner.config.files import ConfigFiles, Values
from runner.config.overrides import as_typed, expand, key_of, require_few_jobs
from runner.config.pooling import pooling_each_other
from runner.config.settings import settle
from runner.errors import InputError
from runner.job import Job, Origin
from runner.kinds import kind_of

_READ_BARS = ("run", "plan", "inspect", "serve")  # the tasks that would fall back on the sample


class Composer:
    def __init__(self, config_dir: str | None = None) -> None:
        self.files = ConfigFiles(config_dir)

    def jobs(self, arguments: Sequence[str], multirun: bool = False) -> list[Job]:
        """Every job of a command, each checked, before any of them starts."""
        listed: list[list[str]] = []
        combinations = expand(arguments, self.files.groups, multirun)
        for typed in combinations:
            own = list(self._with_experiment(typed))
            # Composing is slow, so all that have this experiment are counted at once.
            chosen = {each for each in typed if key_of(each) == "experiment"}
            require_few_jobs(len(own) * sum(chosen <= {*other} for other in combinations))
            listed += own
            require_few_jobs(len(listed))
        jobs: list[Job] = []
        chosen_for: list[dict[str, str]] = []
        models = {each for overrides in listed for each in overrides if key_of(each) == "model"}
        for overrides in listed:
            if (job := self._job(overrides, among_others=len(models) > 1)) not in jobs:
                jobs.append(job)
                chosen_for.append(dict(as_typed(each).partition("=")[::2] for each in overrides))
        shared = set.intersection(*({*each.items()} for each in chosen_for))
        typed_keys = {key_of(each) for each in combinations[0]}
        twins = Counter((job.subject, job.name) for job in jobs)

        def origin(job: Job, chosen: dict[str, str]) -> Origin:
            typed = tuple(key for key in chosen if key_of(key) in typed_keys)
            varied = {key: value for key, value in chosen.items() if (key, value) not in shared}
            folder = str(self.files.folder) if self.files.folder else None
            options = {key: value for key, value in chosen.items() if key in self.files.groups}
            has_twin = twins[job.subject, job.name] > 1
            if not has_twin:  # its model and its market are enough to name it
                varied.pop("dataset.pool", None)
            return Origin(tuple(chosen), typed, varied, options, has_twin, folder)

        pairs = zip(jobs, chosen_for, strict=True)
        return pooling_each_other(
            [replace(job, origin=origin(job, chosen)) for job, chosen in pairs]
        )

    def _with_experiment(self, typed: list[str]) -> Iterator[list[str]]:
        """The overrides of each job that the experiment lists. What was typed wins."""
        keys = set(map(key_of, typed))
        listed: object = []
        if "experiment" in keys:
            # Which settings a model has is known only once each job has named its model.
            values, _ = self.files.compose([o for o in typed if not key_of(o).startswith("model.")])
            listed = values.get("jobs") or []
        if not listed:
            yield typed
        for own in listed if isinstance(listed, list) else [listed]:
            if not isinstance(own, list) or not all(isinstance(text, str) for text in own):
                raise InputError(
                    f"The experiment's job {own} is not a list of overrides. "
                    "Write each one like this: - [model=tft, dataset=es]"
                )
            untyped = [override for override in own if key_of(override) not in keys]
            for paired in expand(untyped, self.files.groups, True):
                yield paired + typed

    def _job(self, overrides: list[str], among_others: bool) -> Job:
        keys = set(map(key_of, overrides))
        if "dataset.path" in keys and not keys & {"dataset", "experiment"}:
            overrides = ["dataset=file", *overrides]
        values, taken = self.files.compose(overrides)
        values.pop("jobs", None)
        self._refuse_options_as_values(values)
        if isinstance(model := values.get("model"), dict):
            own = self.files.option("model", taken.get("model"))
            experiment = self.files.option("experiment", taken.get("experiment"))
            settle(model, own, experiment.get("model"), overrides)
            model |= {"code": None, **self.files.own_files(model)}
            model["defaults"] = _numbers(own.get("params"))
        if isinstance(dataset := values.get("dataset"), dict) and type(dataset.get("rolls")) is str:
            dataset["rolls"] = [dataset["rolls"]]  # as in a YAML file's `rolls: none`
        job = Job.from_dict(values)
        job = kind_of(job.model).checked(job, among_others)
        if job.dataset.name == "sample" and "dataset" not in keys and job.task.name in _READ_BARS:
            _refuse_files_for_the_sample(keys)
        gpu = taken.get("gpu") or "local"
        if job.gpu.name == "local" != gpu and "name" not in self.files.option("gpu", gpu):
            raise InputError(f"gpu/{gpu}.yaml names no card. Add the line name: {gpu}")
        return job

    def _refuse_options_as_values(self, values: Values) -> None:
        for group in self.files.groups:
            if isinstance(name := values.get(group), str):
                raise InputError(
                    f"A YAML file cannot choose an option with {group}: {name}. "
                    f"In an experiment, write jobs: [[{group}={name}]]"
                )


def _numbers(params: object) -> dict[str, float]:
    items = params.items() if isinstance(params, dict) else ()
    return {name: value for name, value in items if type(value) in (int, float)}


def _refuse_files_for_the_sample(keys: set[str]) -> None:
    for key in sorted({"dataset.dir", "dataset.symbol"} & keys):
        raise InputError(
            f"{key} is about files, and the default dataset is generated. "
            "Add dataset=es (or nq, 6e, zn), or dataset.path=<file>."
        )

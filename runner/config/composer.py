"""Hydra composes each job of a command. We own everything after that, the execution included."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.hydra import Hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config import schema
from runner.config.overrides import Groups, expand, key_of
from runner.errors import InputError
from runner.job import Job, choose_from

PRIMARY = "config"
_GROUPS = ("task", "model", "dataset", "gpu", "provider", "search", "experiment")


class Composer:
    def __init__(self, config_dir: str | None = None) -> None:
        self.config_dir = Path(config_dir).expanduser().absolute() if config_dir else None
        if self.config_dir and not self.config_dir.is_dir():
            raise InputError(f"--config-dir {config_dir} is not a folder. Check its name.")
        # Hydra's own order would let a packaged file beat the user's file of the same name.
        search_path = ConfigSearchPathImpl()
        search_path.append("hydra", "pkg://hydra.conf")
        if self.config_dir:
            search_path.append("command-line", f"file://{self.config_dir}")
        search_path.append("main", "pkg://runner.conf")
        search_path.append("schema", "structured://")
        ConfigStore.instance().store("job", schema.defaults())
        Plugins.instance()  # registers the file, pkg and structured sources
        GlobalHydra.instance().clear()
        self.hydra = Hydra.create_main_hydra2("spotswarm", search_path)

    @cached_property
    def groups(self) -> Groups:
        return {name: self.hydra.config_loader.get_group_options(name) for name in _GROUPS}

    def option(self, group: str, name: str) -> Any:
        """One option's own file, not composed with anything."""
        loader: Any = self.hydra.config_loader
        return loader.repository.load_config(f"{group}/{name}.yaml").config

    def jobs(self, arguments: Sequence[str], multirun: bool = False) -> list[Job]:
        """Every job of a command, each checked, before any of them starts."""
        jobs: list[Job] = []
        for overrides in expand(arguments, self.groups, multirun):
            for values in self._experiment(overrides):
                job = Job.from_dict(values)
                if job not in jobs:
                    jobs.append(job)
        return jobs

    def _experiment(self, overrides: list[str]) -> Iterator[dict[str, Any]]:
        listed = []
        if "experiment" in map(key_of, overrides):
            # Which settings a model has is known only once each job has named its model.
            listed = self._values([o for o in overrides if not key_of(o).startswith("model.")])[
                "jobs"
            ]
        if not listed:
            yield {k: v for k, v in self._values(overrides).items() if k != "jobs"}
        for own in listed:
            if not isinstance(own, list) or not all(isinstance(text, str) for text in own):
                raise InputError(
                    f"The experiment's job {own} is not a list of overrides. "
                    "Write each one like this: - [model=tft, dataset=es]"
                )
            typed = {key_of(override) for override in overrides}
            for paired in expand([o for o in own if key_of(o) not in typed], self.groups, True):
                yield {k: v for k, v in self._values(paired + overrides).items() if k != "jobs"}

    def _values(self, overrides: list[str]) -> dict[str, Any]:
        keys = [key_of(override) for override in overrides]
        if "dataset.path" in keys and "dataset" not in keys and "experiment" not in keys:
            overrides = ["dataset=file", *overrides]
        with self._explained(overrides):
            config = self._compose(overrides)
            values = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
        if "dataset" not in keys and values.get("task", {}).get("name") in (
            "run",
            "plan",
            "inspect",
        ):
            _refuse_files_for_the_sample(values, keys)
        model = values["model"]
        if isinstance(model, dict) and isinstance(model.get("params"), dict):
            _pin(model, overrides)
            model["code"] = self._own_code(config.model.get("name"))
        return values

    def _compose(self, overrides: list[str]) -> DictConfig:
        # An experiment sets top-level keys without Hydra's header comment, which is easily lost.
        placed = [re.sub(r"^experiment=", "experiment@_global_=", each) for each in overrides]
        config = self.hydra.compose_config(PRIMARY, placed, RunMode.RUN, from_shell=False)
        return OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])

    def _own_code(self, name: object) -> str | None:
        file = self.config_dir / "model" / f"{name}.py" if self.config_dir else None
        if file is None or not file.is_file():
            return None
        try:
            return file.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None

    @contextmanager
    def _explained(self, overrides: list[str]) -> Iterator[None]:
        """Turn what Hydra raises into a cause and a fix."""
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except UnicodeDecodeError:
            raise InputError(
                f"A YAML file in {self.config_dir} is not UTF-8 text. Save it as UTF-8."
            ) from None
        except (
            HydraException,
            OmegaConfBaseException,
            yaml.YAMLError,
            OSError,
            ValueError,
        ) as error:
            if unknown := re.match(r"Could not override '([^']+)'", str(error)):
                raise InputError(self._no_such_key(unknown[1], overrides)) from None
            cause = "\n".join(str(error).strip().splitlines()[:4])
            raise InputError(f"The config could not be composed: {cause}") from None

    def _no_such_key(self, key: str, overrides: list[str]) -> str:
        node: Any = self._compose([o for o in overrides if key_of(o) in self.groups])
        known: list[str] = []
        for part in key.split("."):
            if not isinstance(node, DictConfig) or part not in node.keys():  # noqa: SIM118
                break
            known, node = [*known, part], node[part]
        if not isinstance(node, DictConfig):
            return f"There is no config key {key}. Did you mean {'.'.join(known)}?"
        if known == ["model"] and key.removeprefix("model.") in node.params:
            return f"There is no config key {key}. Did you mean model.params.{key[6:]}?"
        names = [".".join([*known, str(name)]) for name in node]
        names += [] if known else ["experiment"]
        wrong = ".".join(key.split(".")[: len(known) + 1])
        return f"There is no config key {key}. {choose_from(wrong, names)}"


def _refuse_files_for_the_sample(values: dict[str, Any], keys: list[str]) -> None:
    for key in sorted({"dataset.dir", "dataset.symbol"} & {*keys}):
        if values["dataset"]["name"] == "sample" and not values["jobs"]:
            raise InputError(
                f"{key} is about files, and the default dataset is generated. "
                "Add dataset=es (or nq, 6e, zn), or dataset.path=<file>."
            )


def _pin(model: dict[str, Any], overrides: list[str]) -> None:
    """A setting that the user typed is not searched, and 32.0 for a whole number means 32."""
    keys = [key_of(override) for override in overrides]
    for braces in (override for override in overrides if key_of(override) == "model.params"):
        keys += [f"model.params.{name}" for name in re.findall(r"(\w+)\s*:", braces)]
    for name, value in model["params"].items():
        searched = any(f"{key}.".startswith(f"model.space.{name}.") for key in keys)
        if f"model.params.{name}" in keys and not searched:
            model["space"].pop(name, None)
        limit = model["limits"].get(name) or {}
        whole = limit.get("integer") or any(type(c) is int for c in limit.get("choices") or ())
        if whole and isinstance(value, float) and value.is_integer():
            model["params"][name] = int(value)

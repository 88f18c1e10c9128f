"""The config folders: the YAML files that Hydra merges, and the source of a user's model."""

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime, setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from runner.config import schema, spelling
from runner.config.overrides import key_of
from runner.errors import InputError
from runner.train.own_code import read_own_model

_GROUPS = ("task", "model", "dataset", "gpu", "provider", "search", "experiment")
# Only an option's own file sets these.
_NOT_TYPED = re.compile(
    r"jobs|task\.|model\.(code|limits|memory|command|predict)|(model|gpu|provider|search)\.name"
)

Values = dict[str, Any]


class ConfigFiles:
    def __init__(self, config_dir: str | None = None) -> None:
        self.folder = _folder(config_dir) if config_dir else None
        # Hydra's own order would let a packaged file beat the user's file of the same name.
        search_path = ConfigSearchPathImpl()
        search_path.append("hydra", "pkg://hydra.conf")
        if self.folder:
            search_path.append("command-line", f"file://{self.folder}")
        search_path.append("main", "pkg://runner.conf")
        search_path.append("schema", "structured://")
        ConfigStore.instance().store("job", schema.defaults())
        Plugins.instance()  # registers the file, pkg and structured sources
        setup_globals()  # such as ${now:%Y}
        JobRuntime().set("name", "spotswarm")
        self._loader = ConfigLoaderImpl(search_path)

    @cached_property
    def groups(self) -> spelling.Groups:
        return {name: self._loader.get_group_options(name) for name in _GROUPS}

    def option(self, group: str, name: str | None) -> Values:
        """One option's own file, not composed with anything."""
        with self._explained([]):
            loaded = self._loader.repository.load_config(f"{group}/{name}.yaml")
        values = loaded and OmegaConf.to_container(loaded.config)
        return cast(Values, values) if isinstance(values, dict) else {}

    def compose(self, overrides: Sequence[str]) -> tuple[Values, dict[str, str | None]]:
        """The resolved config, and the option that was taken from each group."""
        # An experiment sets top-level keys without Hydra's header comment, which is easily lost.
        placed = [re.sub(r"^experiment=", "experiment@_global_=", each) for each in overrides]
        with self._explained(overrides):
            config = self._loader.load_configuration("config", placed, RunMode.RUN, False)
            taken = {key.partition("@")[0]: v for key, v in config.hydra.runtime.choices.items()}
            ours = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            values = cast(Values, OmegaConf.to_container(ours, resolve=True))
        if "seed" not in values or not taken.keys() & set(_GROUPS):
            raise InputError(
                f"{self.folder}/config.yaml takes the place of the packaged one, and lacks its "
                "defaults. Move your settings to experiment/NAME.yaml, and add experiment=NAME."
            )
        for file in (self.folder / g / f"{taken.get(g)}.yaml" for g in _GROUPS if self.folder):
            if file.is_file() and not file.read_bytes().strip():
                raise InputError(f"{file} is empty. Save it again.")
        return values, taken

    def keys(self, overrides: Sequence[str] = ()) -> list[str]:
        """What a user may set, given the options that these overrides choose."""
        values, _ = self.compose([each for each in overrides if key_of(each) in self.groups])
        return [*self.groups, *(key for key in _dotted(values) if not _NOT_TYPED.match(key))]

    def own_files(self, model: Values) -> Values:
        """What a model of the user's own needs besides its YAML: its folder, or its source."""
        if self.folder is None:
            return {}
        if model.get("command"):
            return {"files_folder": str(self.folder / "model")}
        return read_own_model(self.folder, str(model.get("name")))

    @contextmanager
    def _explained(self, overrides: Sequence[str]) -> Iterator[None]:
        """Turn what Hydra raises into a cause and a fix."""
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except UnicodeDecodeError:
            raise InputError(
                f"A YAML file in {self.folder} is not UTF-8 text. Save it as UTF-8."
            ) from None
        except yaml.YAMLError as error:
            raise InputError(
                f"The config could not be composed: {error}\nCorrect the YAML there. If it looks "
                "right, replace its tabs and no-break spaces with plain spaces."
            ) from None
        except (HydraException, OmegaConfBaseException, OSError, ValueError) as error:
            unknown = re.match(r"Could not override '([^']+)'", str(error))
            if unknown and (key := unknown[1]) in map(key_of, overrides) and key not in self.groups:
                if inner := getattr(error.__cause__, "full_key", None):
                    key = max(key, inner, key=len)  # train={epoch:3}
                raise spelling.no_such_key(key, self.keys(overrides)) from None
            # Hydra gives OmegaConf's errors a wrapper that says nothing.
            lines = (str(error).strip() or str(error.__cause__)).splitlines()[:4]
            raise InputError("The config could not be composed: " + "\n".join(lines)) from None


def _folder(typed: str) -> Path:
    folder = Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111 (Path raises on ~nobody)
    if not folder.is_dir():
        raise InputError(f"--config-dir {typed} is not a folder. Check its name.")
    for file in (file for group in _GROUPS for file in folder.glob(f"{group}/*")):
        if file.suffix.lower() in (".yml", ".yaml") and file.suffix != ".yaml":
            raise InputError(f"Hydra cannot read {file}. Rename it to {file.stem}.yaml.")
    return folder


def _dotted(values: Values, prefix: str = "") -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from _dotted(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}"

"""Reads a user's model with the files beside it that it imports, and runs it from that text."""

import ast
import builtins
import linecache
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from runner.errors import InputError

MODULE_PREFIX = "spotswarm_"  # begins the name of each of a user's modules in `sys.modules`


class OwnModules:
    """Imports a user's files under names of their own, so that none shadows another module."""

    def __init__(self, prefix: str, sources: Mapping[str, str]) -> None:
        """`sources` are by path. `prefix` begins each module's name in `sys.modules`."""
        self._prefix, self._sources = prefix, sources
        self._loaded: dict[str, ModuleType] = {}

    def run(self, name: str) -> None:
        """Import one of them, and explain its failure."""
        try:
            self._load(name)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename in self._sources]
            file, where = f"{name}.py", ""
            if own:
                file, where = own[-1].filename, f" at line {own[-1].lineno}"
            raise InputError(
                f"{file} failed{where}: {type(error).__name__}: {error}\n"
                "Correct the file, then repeat the command."
            ) from error

    def _has(self, name: str) -> bool:
        path = name.replace(".", "/")
        return any(file == f"{path}.py" or file.startswith(f"{path}/") for file in self._sources)

    def _load(self, name: str) -> ModuleType:
        if not self._has(name):
            raise ModuleNotFoundError(f"No module named {name!r}")
        parent, _, last = name.rpartition(".")
        package = self._load(parent) if parent else None
        if name in self._loaded:
            return self._loaded[name]
        module = self._loaded[name] = ModuleType(f"{self._prefix}_{name}")
        sys.modules[module.__name__] = module  # dataclasses look their module up
        path = name.replace(".", "/")
        file = f"{path}.py" if f"{path}.py" in self._sources else f"{path}/__init__.py"
        code = self._sources.get(file, "")
        linecache.cache[file] = (len(code), None, code.splitlines(keepends=True), file)
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        vars(module)["_own_package"] = file.rpartition("/")[0].replace("/", ".")
        exec(compile(code, file, "exec", dont_inherit=True), vars(module))
        if package:
            setattr(package, last, module)
        return module

    def _import(
        self,
        name: str,
        scope: Mapping[str, object] | None = None,
        local: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        if level and scope:
            package = f"own.{scope['_own_package']}".rstrip(".")
            name = resolve_name("." * level + name, package).partition(".")[2]
        elif not self._has(name.partition(".")[0]):
            return builtins.__import__(name, scope, local, fromlist or (), level)
        module = self._load(name) if name else ModuleType("own")
        for part in fromlist or ():
            if not hasattr(module, part) and self._has(inner := f"{name}.{part}".lstrip(".")):
                setattr(module, part, self._load(inner))
        return module if fromlist else self._load(name.partition(".")[0])


def read_own_model(config_dir: Path, name: str) -> dict[str, Any]:
    """The `code` and `modules` of a `ModelSpec`. Empty if the folder has no model of that name."""
    file = config_dir / "model" / f"{name}.py"
    return {"code": _read_source(file), "modules": _imported_beside(file)} if file.is_file() else {}


def _read_source(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def _imported_beside(model: Path) -> dict[str, str]:
    """The text of each file that the model's file reaches by its imports, by relative path."""
    folder, waiting, found = model.parent, [model], dict[Path, str]()
    while waiting:
        if (file := waiting.pop()) not in found and file.is_file() and folder in file.parents:
            found[file] = _read_source(file)
            waiting += _imported_paths(found[file], file, folder)
    del found[model]
    return {file.relative_to(folder).as_posix(): text for file, text in sorted(found.items())}


def _imported_paths(source: str, file: Path, folder: Path) -> Iterator[Path]:
    with suppress(SyntaxError, ValueError, IndexError):  # running it will say what is wrong
        for node in ast.walk(ast.parse(source)):
            base, names = folder, []
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = file.parents[node.level - 1] if node.level else folder
                names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            for parts in (name.split(".") for name in names if not name.startswith("runner.")):
                for path in (base.joinpath(*parts[:n]) for n in range(1, len(parts) + 1)):
                    yield from (path.with_suffix(".py"), path / "__init__.py")

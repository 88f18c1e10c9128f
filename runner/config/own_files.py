"""The source of a user's own model, and of the files beside it that it imports."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.errors import InputError


def read_source(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def imported_beside(model: Path) -> dict[str, str]:
    """The text of each file that the model's file reaches by its imports, by relative path."""
    folder, waiting, found = model.parent, [model], dict[Path, str]()
    while waiting:
        if (file := waiting.pop()) not in found and file.is_file() and folder in file.parents:
            found[file] = read_source(file)
            waiting += _candidates(found[file], file, folder)
    del found[model]
    return {file.relative_to(folder).as_posix(): text for file, text in sorted(found.items())}


def _candidates(source: str, file: Path, folder: Path) -> Iterator[Path]:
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

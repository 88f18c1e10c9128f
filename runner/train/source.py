"""A fingerprint of the code that makes a model. Imports nothing heavy."""

import hashlib
import re
from importlib.util import find_spec
from pathlib import Path

from runner.train.spec import ModelSpec

_IMPORTED = re.compile(r"^\s*(?:from|import) runner\.models\.(\w+)", re.MULTILINE)


def source_digest(model: ModelSpec) -> str:
    """SHA-256 of the model's own file and of all that it imports from `runner.models`."""
    package = find_spec("runner.models")  # finds the folder without importing torch
    assert package is not None and package.origin is not None
    files = {path.stem: path for path in Path(package.origin).parent.glob("*.py")}
    sources = {} if model.code is None else {"": model.code}
    waiting = [model.name] if model.code is None else ["base", *_IMPORTED.findall(model.code)]
    while waiting:
        name = waiting.pop()
        if name in files and name not in sources:
            sources[name] = files[name].read_text(encoding="utf-8")
            waiting += _IMPORTED.findall(sources[name])
    return hashlib.sha256("\0".join(sources[name] for name in sorted(sources)).encode()).hexdigest()

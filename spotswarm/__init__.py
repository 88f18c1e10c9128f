"""spotswarm: train and tune trading models. It has the same names as the package `runner`."""

from typing import TYPE_CHECKING, Any

import runner
from runner import __version__ as __version__
from runner import errors as errors

if TYPE_CHECKING:
    from runner import *  # noqa: F403
else:
    __all__ = runner.__all__


def __getattr__(name: str) -> Any:
    if name not in runner.__all__:
        raise AttributeError(f"module 'spotswarm' has no attribute {name!r}")
    return getattr(runner, name)


def __dir__() -> list[str]:
    return [*runner.__all__, "errors"]

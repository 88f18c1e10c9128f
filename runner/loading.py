"""`runner.load`: a model from its bundle, or from the name under which it is promoted."""

import os

from runner import credentials, predictor
from runner.store.files import Store
from runner.store.promotions import find_bundle


def load(
    path: str | os.PathLike[str], *, store: str | os.PathLike[str] = "runs"
) -> predictor.Predictor:
    """Verify a bundle and load it on the CPU.

    `path` is its folder or bucket URI, or a name that is promoted in `store`.
    """
    credentials.load()
    return predictor.load(find_bundle(os.fspath(path), Store.at(store)).root)

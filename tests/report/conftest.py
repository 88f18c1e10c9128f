from pathlib import Path

import pytest

from runner.store.files import Store
from runner.store.results import finished
from tests.drive import ONCE, bars_file, spotswarm


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The result of a real run, for tests to lay their own figures over."""
    folder = tmp_path_factory.mktemp("report")
    job = (bars_file(folder / "bars.parquet"), "model=tft", *ONCE, f"store={folder}", "output=json")
    return finished(Store.at(Path(spotswarm(*job).record["bundle"]).parent))

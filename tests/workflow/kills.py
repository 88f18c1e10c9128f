"""Ways to leave a command's work half done, quickly enough for hundreds of tries."""

import threading
import time
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from runner.events import Caller, Detached
from runner.ledger.ledger import Ledger
from runner.ledger.records import RunShare
from runner.store import promotions
from runner.store.files import Store
from runner.store.folder import Folder
from runner.workflow.pipeline import execute_all
from tests.cloud.samples import a_launch


class Killed(BaseException):
    pass


@contextmanager
def killed_after(steps, below=""):
    """After so many changes to paths that hold `below`, no change to any file goes through."""
    left = [steps]

    def doomed(change):
        def attempt(*arguments):
            paths = [str(each) for each in arguments if not isinstance(each, bytes)]
            left[0] -= any(below in path for path in paths)
            if left[0] < 0 and threading.current_thread() is threading.main_thread():
                raise Killed
            return change(*arguments)

        return attempt

    with ExitStack() as stack:
        for owner, name in [
            *((Folder, n) for n in ("write", "create", "delete")),
            (promotions, "relink"),
        ]:
            stack.enter_context(patch.object(owner, name, doomed(getattr(owner, name))))
        yield


@contextmanager
def detaching():
    """In place of renting, a command detaches. This process then does the machine's search."""
    rented = []

    def run_remotely(runs, caller, on_launch):
        rented.extend(runs)
        name, store = f"swarm-{time.time_ns() % 16**8:08x}", Store.at(runs[0].job.store).root
        launch = a_launch(name, created=time.time(), store=store)
        launch.runs = tuple(RunShare(run.id, "toy", 1, 1 / len(runs)) for run in runs)
        Ledger().reserve(launch, 100, 0)
        on_launch(name)
        launch.outcome = "done"
        Ledger().save(launch)
        caller.on_event(Detached(launch, [run.id for run in runs]))
        return "detached"

    with (
        patch("runner.workflow.run.must_rent", lambda jobs: True),
        patch("runner.renting.rental.run_remotely", run_remotely),
    ):
        yield
    execute_all(rented, Caller(), lambda run, error: None, threading.Event())

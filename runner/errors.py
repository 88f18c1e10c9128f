"""Failures that we expect. Each says the cause and the fix, and has its own exit code."""

import math


class SpotswarmError(Exception):
    """The job failed."""

    exit_code = 1


class InputError(SpotswarmError):
    """The config or an input file is wrong."""

    exit_code = 2


class BudgetError(SpotswarmError):
    """The budget refused or stopped the job."""

    exit_code = 3


class OutageError(SpotswarmError):
    """SkyPilot, the provider or the store did not answer, or has no machine just now."""


class RejectedError(InputError):
    """A provider's key did not work. SkyPilot says the same when there is no network."""


class StoreError(SpotswarmError):
    """The store could not be read or written."""


class UnsuitedError(InputError):
    """A model is of a kind that cannot do this. Among several jobs, it is passed over."""


class DamagedError(InputError):
    """Stored bytes are not those that were written."""


class Stopped(KeyboardInterrupt):
    """We were asked to stop, and did so with all work saved."""


class TrialError(SpotswarmError):
    """One trial failed, for a reason that needs no traceback."""


class ExportError(SpotswarmError):
    """A model cannot be written as ONNX that gives its predictions."""


class LedgerError(SpotswarmError):
    """The ledger could not be read or written."""


class AlreadyLaunchedError(SpotswarmError):
    """Another command has just launched one of the same runs."""


def require(holds: bool, key: str, value: object, rule: str) -> None:
    """Refuse a config value, saying what `key` must be."""
    if not holds:
        raise InputError(f"{key}={value} is not possible: it must be {rule}.")


def require_positive(spec: object, group: str, *keys: str, zero: bool = False) -> None:
    """Refuse each of these keys of a config group that is set, and not a finite number above 0."""
    for key, value in ((key, getattr(spec, key)) for key in keys):
        holds = value is None or 0 < value < math.inf or (zero and value == 0)
        require(holds, f"{group}.{key}", value, "0 or more" if zero else "above 0")

"""Failures that we expect. Each says the cause and the fix, and has its own exit code."""


class SpotswarmError(Exception):
    """The job failed."""

    exit_code = 1


class InputError(SpotswarmError):
    """The config or an input file is wrong."""

    exit_code = 2


class BudgetError(SpotswarmError):
    """The budget refused or stopped the job."""

    exit_code = 3


class Stopped(KeyboardInterrupt):
    """We were asked to stop, and did so with all work saved."""


def require(holds: bool, key: str, value: object, rule: str) -> None:
    """Refuse a config value, saying what `key` must be."""
    if not holds:
        raise InputError(f"{key}={value} is not possible: it must be {rule}.")

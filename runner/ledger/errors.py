"""What can go wrong with the ledger. Importing this is cheap, unlike the ledger itself."""

from runner.errors import SpotswarmError


class LedgerError(SpotswarmError):
    """The ledger could not be read or written."""


class AlreadyLaunchedError(SpotswarmError):
    """Another command has just launched one of the same runs."""

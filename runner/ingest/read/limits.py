"""Files that are too large, empty or damaged. A limit is checked before the memory is spent."""

from dataclasses import dataclass

from runner.errors import InputError

MAX_ROWS = 20_000_000  # ten years of one future's minute bars are 3.5 million
MAX_BYTES = 2 * 2**30
MAX_FILES = 50_000
MAX_RATIOS = {32 * 2**20: 200, 256 * 2**20: 60}  # beyond each size, how tightly it may be packed
_FIX = "Export a shorter period, fewer products or longer bars."


@dataclass
class ReadBudget:
    """What the files of one dataset have used so far."""

    rows: int = 0
    unpacked: int = 0
    files: int = 0

    def take_rows(self, name: str, count: int) -> None:
        self.rows += count
        if self.rows > MAX_ROWS:
            raise InputError(
                f"{name} is too large: it takes the input past the limit of {MAX_ROWS:,} rows.\n"
                f"{_FIX}"
            )

    def take_bytes(self, name: str, count: int) -> None:
        self.unpacked += count
        check_size(name, self.unpacked)

    def take_file(self, name: str) -> None:
        self.files += 1
        if self.files > MAX_FILES:
            raise InputError(f"{name} takes the input past the limit of {MAX_FILES:,} files.")


def check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{name} is too large: it takes the input past the limit of {MAX_BYTES / 2**30:g} GiB, "
            f"packed or unpacked.\n{_FIX}"
        )


def check_ratio(name: str, packed: int, unpacked: int) -> None:
    """Refuse a file that unpacks to far more than bars would."""
    for size, ratio in MAX_RATIOS.items():
        if unpacked > max(size, ratio * packed):
            raise InputError(
                f"{name} is too large: it unpacks to over {ratio} times its size, which is the "
                "limit, and far more than bars do.\nIf it does hold bars, save them uncompressed."
            )


class EmptyFileError(InputError):
    """The file is sound, but has no rows."""


def damaged(name: str, reason: object) -> InputError:
    """The error for a file that cannot be read to its end."""
    line = "".join(filter(str.isprintable, str(reason).strip().partition("\n")[0]))
    return InputError(
        f"{name} is truncated or damaged: {line[:160].rstrip('.')}.\nCopy or export it again."
    )

"""Files that are too large, empty or damaged. A limit is checked before the memory is spent."""

from runner.errors import InputError

MAX_ROWS = 20_000_000  # ten years of one future's minute bars are 3.5 million
MAX_BYTES = 2 * 2**30
MAX_FILES = 50_000
MAX_RATIOS = {32 * 2**20: 200, 256 * 2**20: 60}  # beyond each size, how tightly it may be packed
EXPORT = "Save the bars as CSV, Parquet, Feather or DBN."


class ReadBudget:
    """What the files of one dataset have used so far."""

    rows = size = files = 0

    def take(self, name: str, *, rows: int = 0, size: int = 0, files: int = 0) -> None:
        self.rows, self.size, self.files = self.rows + rows, self.size + size, self.files + files
        for passed, limit in (
            (self.rows > MAX_ROWS, f"{MAX_ROWS:,} rows"),
            (self.size > MAX_BYTES, f"{MAX_BYTES / 2**30:g} GiB, packed or unpacked"),
            (self.files > MAX_FILES, f"{MAX_FILES:,} files"),
        ):
            if passed:
                raise InputError(
                    f"{name} is too large: it takes the input past the limit of {limit}.\n"
                    "Export a shorter period, fewer products or longer bars."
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


def empty(name: str, content: str) -> EmptyFileError:
    return EmptyFileError(f"{name} is empty: it has {content}.\nExport the bars again.")


def damaged(name: str, reason: object) -> InputError:
    """The error for a file that cannot be read to its end."""
    line = "".join(filter(str.isprintable, str(reason).strip().partition("\n")[0]))
    return InputError(
        f"{name} is truncated or damaged: {line[:160].rstrip('.')}.\nCopy or export it again."
    )

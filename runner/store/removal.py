"""Removing a run: only its own files, under a claim, and first those that make it look finished."""

import errno
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.errors import DamagedError, StoreError
from runner.store.claim import attempts, claimed, last_attempt, living_holder
from runner.store.files import Store
from runner.store.results import FORMAT, RESULT

_SEALED = r"(manifest|model|config|provenance|state|files)\.json|(weights|tensors)\.safetensors"
_OURS = re.compile(
    rf"""(result|verdict)\.json | report\.html
    | (refit-\w+/)?bundle(/parent)?/(folder|outputs)/.+
    | (trials/\d+-\w+ | refit-\w+)/failed/(files\.json | (folder|outputs)/.+)
    | (trials/\d+-\w+ | refit-\w+)/objects/[0-9a-f]{{64}} | refit-\w+/log-\d+\.txt
    | (ensemble-\d+-\w+/)?(claims/\d+\.(json|removing)
        | journal/(copies/)?\d+-(asked|ended)-\d+\.json
        | curves/\d+/events\.out\.tfevents\.\d+\.spotswarm
        | trials/\d+-\w+/((error|log)-\d+\.txt
            | (checkpoints/\d+-\d+ | best-\d+(-copy)?)/({_SEALED})))
    | (refit-\w+/)?(claims/\d+\.json
        | (bundle(/parent)? | (members/\d+/)?(checkpoints/\d+-\d+ | trained))/({_SEALED}))
    | (.*/)?\.[0-9a-f]{{32}}\.part""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Stored:
    """A run, as found in the store."""

    folder: Store
    files: dict[str, int]  # ours, with their bytes
    others: bool  # someone has put files of their own among them
    used: float  # when it was last worked on; 0 if its removal was cut short

    @classmethod
    def find(cls, folder: Store) -> "Stored | None":
        """The run in a folder. None unless an intact claim or result shows that we made it."""
        if not folder.remote and Path(folder.root).is_symlink():
            return None
        sizes = folder.sizes()
        files = {name: size for name, size in sizes.items() if _OURS.fullmatch(name)}
        times = [holder.seen for place in _claimed(folder, files) for holder in attempts(place)]
        with suppress(DamagedError):
            if result := folder.read_record(RESULT, FORMAT):
                times.append(result["finished_at"])
        if not times:
            return None
        begun = _mark(last_attempt(folder)) in files
        return cls(folder, files, len(files) < len(sizes), 0.0 if begun else max(times))

    @property
    def size(self) -> int:
        return sum(self.files.values())

    def is_claimed(self) -> bool:
        places = _claimed(self.folder, self.files)
        return any(living_holder(place, last_attempt(place)) for place in places)

    def remove(self) -> None:
        """Delete the run. If this is interrupted, the next clean-up takes the rest at any age."""
        try:
            self._remove()
        except StoreError as error:
            if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
                raise
            # Even a claim takes room, so first go the files that no run needs to carry on.
            for name in self.files:
                if name.startswith(("report.html", "curves/")) or name.endswith(".part"):
                    self.folder.delete(name)
            self._remove()

    def _remove(self) -> None:
        folder, claims = self.folder, [name for name in self.files if name.startswith("claims/")]
        with claimed(folder) as claim:
            folder.write(_mark(claim.attempt), b"")
            vouching = (RESULT, "report.html", "bundle/manifest.json")
            for name in (name for end in vouching for name in self.files if name.endswith(end)):
                folder.delete(name)
            rest = self.files.keys() - claims
            for name in sorted(rest if self.others else {name.partition("/")[0] for name in rest}):
                folder.delete(name)
        # By name, since another process may claim the run from here on.
        for name in (*claims, _mark(claim.attempt), f"claims/{claim.attempt:04d}.json"):
            folder.delete(name)
        if not folder.sizes():
            folder.delete("claims")  # some S3 servers keep empty folders, as a disk does
            folder.parent.delete(folder.name)


def _mark(attempt: int) -> str:
    return f"claims/{attempt:04d}.removing"


def _claimed(folder: Store, files: dict[str, int]) -> list[Store]:
    """The run, and its refits and ensembles, which have claims of their own."""
    inner = {name.partition("/")[0] for name in files if name.startswith(("refit-", "ensemble-"))}
    return [folder, *(folder / name for name in sorted(inner))]

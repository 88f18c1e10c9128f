"""The model that a name stands for, and all that it has stood for.

Each change is one new file, `promoted/<name>/history/<n>.json`, made by a conditional write, so of
two changes at once only one happens. A change takes effect when `current/` moves to its bundle. If
a kill comes between the two, it has not happened, and the next change passes over its record.
"""

import logging
import re
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from runner.credentials import user_name
from runner.errors import DamagedError, InputError, SpotswarmError, StoreError
from runner.store.bundle import (
    EXPORTED,
    ONNX,
    model_sha256,
    read_bundle,
    without_export,
    write_bundle,
)
from runner.store.bundle import FORMAT as BUNDLE_FORMAT
from runner.store.files import MANIFEST, Store, sha256, to_json, unseal
from runner.store.folder import relink
from runner.store.results import BUNDLE

FORMAT = 1
PROMOTED, _CURRENT = "promoted", "current"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,79}")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Change:
    """One entry in a name's history."""

    number: int  # from 1
    action: Literal["promote", "rollback"]
    bundle: str  # a copy under the name's own folder, which outlives its run
    run_id: str
    before: int | None  # the change that a rollback of this one returns to
    at: float
    by: str
    details: dict[str, Any]
    token: str  # tells our write from another's of the same content

    @property
    def is_refit(self) -> bool:
        return bool(self.details.get("refit"))

    @property
    def replaces(self) -> int | None:
        """The change that was current before this one, or 0. None if its record does not say."""
        return self.details.get("replaces")


def _is_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def usual_name(model: str, instrument: str) -> str:
    """What a model is promoted as, unless the user gives a name."""
    return re.sub(r"[^a-z0-9._-]", "_", f"{model}-{instrument}".lower())[:80]


def title_of(run_id: str, is_refit: bool) -> str:
    """A refit shares its parent's id, so a message must say which of the two it means."""
    return f"{'the refit of ' * is_refit}run {run_id}"


def _copy_name(checksums: Mapping[str, str]) -> str:
    return "bundles/" + sha256(to_json(without_export(checksums)))[:16]


def copy_name(files: Mapping[str, bytes]) -> str:
    """The `bundle` of a change that promotes these files."""
    return _copy_name({name: sha256(data) for name, data in files.items()})


def _model_in(files: Mapping[str, bytes]) -> tuple[str, bytes | None]:
    """What tells a run's models apart, whenever and from whichever files they were made."""
    return model_sha256(files), files.get("model.json")


def rolled_back(store: Store, since: float = 0.0) -> dict[str, str]:
    """The id of each run that has been rolled back and not promoted there again, with the name."""
    found: dict[str, str] = {}
    for name in names(store):
        own, previous = dict[str, str](), ""
        for change in Promotions(store, name).history():
            if change.action == "promote":
                own.pop(change.run_id, None)
            elif change.at > since:
                own[change.details.get("undone", previous)] = name
            previous = change.run_id
        found |= own
    return found


def names(store: Store) -> list[str]:
    """The names under which models are promoted."""
    return [name for name in (store / PROMOTED).list() if _is_name(name)]


@dataclass(frozen=True)
class Promotions:
    store: Store
    name: str

    def __post_init__(self) -> None:
        if not _is_name(self.name):
            raise InputError(
                f"name={self.name} is not possible: use up to 80 letters, digits, dots, dashes "
                "and underscores."
            )

    def history(self) -> list[Change]:
        """The changes that took effect and can still be read. Empty if the current one cannot."""
        changes, number = [], None
        for candidate in reversed(self._numbers()):
            try:
                if number is None and (current := self.current()):
                    number = current.number
                if number is not None and candidate <= number:
                    changes.append(change := self._read(candidate))
                    number = candidate if change.replaces is None else change.replaces
            except DamagedError as error:
                log.warning("%s", error)
                if not changes:
                    break
        return changes[::-1]

    def current(self) -> Change | None:
        latest = self._latest()
        if latest and latest.replaces and (shown := self._shown()) not in (None, latest.bundle):
            earlier = self._read(latest.replaces)
            return earlier if earlier.bundle == shown else latest
        return latest

    def cut_short(self) -> Change | None:
        """The latest change, if its command was killed before it had moved `current/`."""
        latest = self._latest()
        return latest if latest and self._shown() not in (None, latest.bundle) else None

    def is_torn(self) -> bool:
        """Whether `current/` is half replaced, which a kill can do in a bucket."""
        try:
            unseal(self._folder / _CURRENT, BUNDLE_FORMAT)
        except DamagedError:
            return True
        return False

    def require_current(self) -> Change:
        if (current := self.current()) is None:
            known = ", ".join(names(self.store)) or "none yet"
            raise InputError(
                f"No model is promoted as {self.name} in {self.store.root}. Names there: {known}."
            )
        return current

    def bundle(self, change: Change) -> Store:
        return self._folder / change.bundle

    def holds(self, change: Change, run_id: str, files: Mapping[str, bytes]) -> bool:
        """Whether a change is to this model, whose run may have been removed and trained again."""
        if change.bundle == copy_name(files):
            return True
        with suppress(InputError):
            if change.run_id == run_id:
                return _model_in(read_bundle(self.bundle(change))) == _model_in(files)
        return False

    @property
    def onnx(self) -> str | None:
        """The path of `current/model.onnx`, if there is one."""
        current = self._folder / _CURRENT
        return (current / ONNX).root if ONNX in current.list() else None

    def has_export(self, copy: str) -> bool:
        with suppress(InputError):
            return ONNX in read_bundle(self._exported(copy))
        return False

    def add_export(self, files: Mapping[str, bytes], export: Mapping[str, bytes]) -> None:
        """Keep a bundle together with its export, for `current/` to show."""
        write_bundle(
            self._exported(copy_name(files)), {**files, **{n: export[n] for n in EXPORTED}}
        )

    def promote(
        self,
        over: Change | None,
        files: dict[str, bytes],
        run_id: str,
        details: dict[str, Any],
        source: Store | None = None,
    ) -> Change:
        """Make the `files` of the bundle at `source` the model, provided that `over` still is."""
        copy = self.keep(files, source)
        return self._append(over, "promote", copy, run_id, over.number if over else None, details)

    def keep(self, files: dict[str, bytes], source: Store | None) -> str:
        """Copy a bundle into the name's own folder, and return the copy's name."""
        copy = copy_name(files)
        write_bundle((self._folder / copy).private(PROMOTED), files, source)
        return copy

    def before(self, current: Change) -> Change:
        """The change that a rollback returns to. It skips runs that were rolled back since."""
        old = current
        while old.before is not None:
            old = self._read(old.before)
            is_barred = old.run_id in rolled_back(self.store, since=old.at)
            if not (is_barred or self._is_earlier_copy(old, current)):
                return old
        raise InputError(
            f"{self.name} has no earlier model to roll back to. To put a run in its place, or to "
            "undo a rollback, promote that run with force=true."
        )

    def roll_back(self, over: Change, old: Change, undone: str) -> Change:
        """Return to `old`, provided that `over` still is the model. The run `undone` is barred."""
        read_bundle(self.bundle(old))  # never move the pointer to a damaged model
        details = {"refit": old.is_refit, "undone": undone}
        return self._append(over, "rollback", old.bundle, old.run_id, old.before, details)

    def show(self, change: Change) -> None:
        """Make `current/` hold a change's bundle, with its export if it has one."""
        current, copy = (self._folder / _CURRENT).private(PROMOTED), change.bundle
        source = self._exported(copy) if self.has_export(copy) else self.bundle(change)
        if self.store.remote:  # no links, so its manifest alone says when it is whole
            files = read_bundle(source)
            for stale in current.sizes().keys() - source.sizes().keys():
                current.delete(stale)
            write_bundle(current, files, source)
            return
        try:
            relink(Path(current.root), f"{source.parent.name}/{source.name}")
        except OSError as error:
            if Path(current.root).exists():
                text = f"Could not move {current.root}: {error}\nRepeat the command."
                raise StoreError(text) from error
            log.warning("%s could not be made, as it is a link. %s", current.root, error)

    def _is_earlier_copy(self, old: Change, current: Change) -> bool:
        """Whether `current` only replaced the files of `old`, whose model is the same."""
        if (old.run_id, old.is_refit) != (current.run_id, current.is_refit):
            return False
        try:
            files = read_bundle(self.bundle(old))
        except InputError:
            return not old.is_refit  # a run has one judged model, but may have several refits
        return self.holds(current, old.run_id, files)

    def _exported(self, copy: str) -> Store:
        return (self._folder / copy.replace("bundles/", "exported/")).private(PROMOTED)

    def _shown(self) -> str | None:
        """The copy that `current/` holds; None if that cannot be told."""
        with suppress(DamagedError):
            if manifest := (self._folder / _CURRENT).read_record(MANIFEST, BUNDLE_FORMAT):
                return _copy_name(manifest)
        return None

    def _latest(self) -> Change | None:
        numbers = self._numbers()
        return self._read(numbers[-1]) if numbers else None

    @property
    def _folder(self) -> Store:
        return self.store / PROMOTED / self.name

    def _numbers(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in (self._folder / "history").list())
        return [int(stem) for stem in stems if stem.isdigit()]

    def _read(self, number: int) -> Change:
        try:
            body = self._folder.read_record(f"history/{number:06d}.json", FORMAT)
        except DamagedError as error:
            raise DamagedError(
                f"{error} Restore the file, or delete it and promote again."
            ) from None
        if body is None:
            raise InputError(f"Change {number} is missing from {self._folder.root}/history.")
        return Change(**body)

    def _append(
        self,
        over: Change | None,
        action: Literal["promote", "rollback"],
        bundle: str,
        run_id: str,
        before: int | None,
        details: dict[str, Any],
    ) -> Change:
        number, token, now = max(self._numbers(), default=0) + 1, uuid.uuid4().hex, time.time()
        details = details | {"replaces": over.number if over else 0}
        change = Change(number, action, bundle, run_id, before, now, user_name(), details, token)
        is_over = self.current() == over
        if is_over and over and self._shown() != over.bundle:
            with suppress(DamagedError):  # only `current/` can tell that this change was cut short
                self.show(over)
        record = f"history/{number:06d}.json"
        if not (is_over and self._folder.create_record(record, FORMAT, asdict(change))):
            raise SpotswarmError(
                f"Someone else changed {self.name} meanwhile, so this changed nothing. "
                "See task=models, then repeat the command."
            )
        shown = None
        while (latest := self._latest()) and latest != shown:  # another may come between
            self.show(shown := latest)
        return change


def find_bundle(path_or_name: str, store: Store) -> Store:
    """A bundle's folder, from its path, the name under which it is promoted, or its run's id."""
    folder = Store.at(path_or_name)
    if folder.remote and folder.name == _CURRENT and folder.parent.parent.name == PROMOTED:
        # There it is replaced file by file, and the copy that it is made from is always whole.
        promotions = Promotions(folder.parent.parent.parent, folder.parent.name)
        return promotions.bundle(promotions.require_current())
    if not _is_name(path_or_name) or folder.read_as_stored(MANIFEST) is not None:
        # A link such as `current` is followed once, so that all files are of one bundle.
        return Store.at(Path(folder.root).resolve()) if Path(folder.root).is_symlink() else folder
    promotions = Promotions(store, path_or_name)
    if current := promotions.current():
        return promotions.bundle(current)
    if (store / path_or_name / BUNDLE).list():
        return store / path_or_name / BUNDLE
    raise InputError(
        f"There is no bundle at {folder.root}, and no model promoted as {path_or_name} in "
        f"{store.root}, nor a run of that id. Give a folder such as runs/<id>/bundle, or an id"
        " or name from task=models."
    )

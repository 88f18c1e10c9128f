"""A program's output in the store: folders of any size, with hidden files, links and execute bits.

A tree is a listing, as in git. Each file's content is an object in the run's folder, named after
its SHA-256, so a file that does not change is stored once. On the user's own disk a bundle is also
checked out, as read-only hard links to those objects. A copy of a bundle has real files.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Self, TypedDict

from runner.errors import DamagedError, StoreError
from runner.store import cipher
from runner.store.files import Store, to_json
from runner.store.folder import drafted, relink

FORMAT = 1
LISTING = "files.json"  # its name in a bundle
TREE = "/tree"  # its name among a trial's tensors, which no file can have
FOLDER, OUTPUTS = ROOTS = ("folder", "outputs")  # what was in {dir}, and what was outside it
_OBJECTS = re.compile(r"(trials/[\w-]+|refit-\w+)/objects")
_READ_ONLY, _EXECUTABLE = 0o444, 0o111


class Entry(TypedDict, total=False):
    """A file has the first three keys, a symbolic link the last, and a folder none."""

    sha256: str
    executable: bool
    mtime_ns: int  # since programs find their latest checkpoint by it
    link: str


@dataclass(frozen=True)
class Tree:
    entries: Mapping[str, Entry]  # by path, each of which begins with one of `ROOTS`
    objects: str  # their folder, within the run's
    run: Store | None = field(default=None, compare=False)  # None for a copy outside its run
    place: Store | None = field(default=None, compare=False)  # where it may be checked out

    @classmethod
    def read(cls, listing: bytes, run: Store | None, place: Store | None = None) -> Self:
        """A rented machine may have written the listing, so no path of it may lead outside."""
        try:
            fields = json.loads(listing)
            tree = cls(fields["entries"], fields["objects"], run, place)
            is_sound = fields["format"] == FORMAT and _OBJECTS.fullmatch(tree.objects)
            if is_sound and all(map(tree._is_sound, tree.entries)):
                return tree
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise DamagedError(f"{LISTING} is damaged, or from a later release of spotswarm.")

    def listing(self) -> bytes:
        return to_json({"format": FORMAT, "objects": self.objects, "entries": self.entries})

    @property
    def files(self) -> dict[str, str]:
        """The checksum of each regular file, by its path."""
        return {name: entry["sha256"] for name, entry in self.entries.items() if "sha256" in entry}

    def verify(self, fetching: bool = False) -> None:
        """Plain files on this disk are checked in full. Others only need to be there, unless
        `fetching`, since each is checked whenever it is fetched."""
        sizes = cache(Store.sizes)

        def holds(store: Store, name: str, checksum: str) -> bool:
            if fetching and (store.remote or cipher.is_on()):
                with tempfile.TemporaryDirectory() as folder:
                    return _download(store, name, Path(folder, "file"), checksum)
            if store.remote:
                return name in sizes(store)
            file = Path(store.root, name)
            if _has(file, checksum) or (file.is_file() and cipher.is_encrypted_file(file)):
                return True
            if name == checksum:  # or a trial that trains again would not store it anew
                store.delete(name)
            return False

        files = self.files.items()
        lost = [name for name, own in files if not any(holds(*c, own) for c in self._copies(name))]
        if lost:
            raise self._damaged(lost[0])

    def restore(self, roots: Mapping[str, Path]) -> None:
        """Give a program its files back as it left them, each root in its own folder."""

        def fetch(name: str, path: Path, entry: Entry) -> None:
            self._fetch(name, path, 0o644 | _EXECUTABLE * entry["executable"])
            os.utime(path, ns=(entry["mtime_ns"],) * 2)

        self._lay_out(roots, fetch)

    def copy_to(self, target: Store, linking: bool = False) -> None:
        """Put its files under their own names. `linking` shares them with the objects."""

        def fetch(name: str, path: Path, entry: Entry) -> None:
            if not _has(path, entry["sha256"]) or _is_executable(path) != entry["executable"]:
                mode = _READ_ONLY | _EXECUTABLE * entry["executable"]
                self._fetch(name, path, mode, linking and not entry["executable"])

        if target.is_plain:
            self._lay_out({root: Path(target.root, root) for root in ROOTS}, fetch)
        for name in () if target.is_plain else self.files:
            self._upload(name, target, name)

    def fill_objects(self, run: Store) -> None:
        """Give a run the objects that it lacks, as after a clean-up."""
        objects = run / self.objects
        there = {*objects.list()}
        for name, checksum in self.files.items():
            if checksum not in there:
                self._upload(name, objects, checksum)

    def _is_sound(self, name: str) -> bool:
        parts, entry = name.split("/"), self.entries[name]
        is_within = parts[0] in ROOTS and not {"", ".", ".."} & {*parts} and "\0" not in name
        in_folders = not any(self.entries.get(str(each)) for each in PurePosixPath(name).parents)
        if "sha256" in entry:
            is_typed = type(entry["executable"]) is bool and type(entry["mtime_ns"]) is int
            is_valid = is_typed and bool(re.fullmatch("[0-9a-f]{64}", entry["sha256"]))
        else:
            is_valid = not entry or bool(re.fullmatch("[^\0]+", entry["link"]))
        return is_within and in_folders and is_valid and (len(parts) > 1 or not entry)

    def _lay_out(
        self, roots: Mapping[str, Path], fetch: Callable[[str, Path, Entry], None]
    ) -> None:
        """Links come last, so that nothing is written through one. None may leave its root."""
        links = {}
        for name, entry in sorted(self.entries.items(), key=lambda item: "link" in item[1]):
            top, _, rest = name.partition("/")
            with _writing(path := roots[top] / rest):
                if "link" in entry and _is_within(path.parent, roots[top]):
                    relink(path, entry["link"])
                    links[path] = roots[top]
                elif "sha256" in entry:
                    fetch(name, path, entry)
                elif not entry:
                    path.mkdir(exist_ok=True)
        for link in [link for link, root in links.items() if not _is_within(link, root)]:
            link.unlink()

    def _copies(self, name: str) -> Iterator[tuple[Store, str]]:
        if self.place:
            yield self.place, name
        if self.run:
            yield self.run / self.objects, self.entries[name]["sha256"]

    def _upload(self, name: str, target: Store, as_name: str) -> None:
        with tempfile.TemporaryDirectory() as folder, _writing(file := Path(folder, "file")):
            self._fetch(name, file, _READ_ONLY)
            target.upload(as_name, file)

    def _fetch(self, name: str, path: Path, mode: int, linking: bool = False) -> None:
        """Write a file's verified content to `path`, from the first copy that has it."""
        checksum = self.entries[name]["sha256"]
        for store, stored in self._copies(name):
            source = Path(store.root, stored)
            with drafted(path) as draft:
                if linking and not store.remote and _has(source, checksum):
                    _link_or_copy(source, draft)
                elif not _download(store, stored, draft, checksum):
                    continue
                draft.chmod(mode)
                draft.replace(path)
                return
        raise self._damaged(name, " Repeat the run's command to make it again.")

    def _damaged(self, name: str, fix: str = "") -> DamagedError:
        where = next(self._copies(name), (Store("A tree"), ""))[0].root
        return DamagedError(f"{where} is damaged: {name} is missing or fails its checksum.{fix}")


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # another disk, or one without hard links
        shutil.copyfile(source, target)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp_of(path: Path) -> tuple[int, ...]:
    """What changes whenever a file is written."""
    stat = path.stat()
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


_checksums: dict[tuple[int, ...], str] = {}  # by stamp, as one command verifies a bundle often


def _has(path: Path, checksum: str) -> bool:
    if not path.is_file():
        return False
    if (stamp := stamp_of(path)) not in _checksums:
        _checksums[stamp] = sha256_of(path)
    return _checksums[stamp] == checksum


def _download(store: Store, name: str, file: Path, checksum: str) -> bool:
    if store.download(name, file) and _opens(file, checksum, store.root):
        return True
    if name == checksum:  # a damaged object must go, or it would never be stored anew
        store.delete(name)
    return False


def _opens(file: Path, checksum: str, where: str) -> bool:
    """Whether a downloaded file has this checksum, once it is decrypted in place if need be."""
    if sha256_of(file) == checksum:
        return True
    with drafted(file) as plain, file.open("rb") as source:
        with plain.open("wb") as sink:
            is_whole = cipher.is_encrypted_file(file) and cipher.decrypt_file(source, sink, where)
        return is_whole and sha256_of(plain.replace(file)) == checksum


def _is_within(path: Path, root: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(root.resolve())


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & _EXECUTABLE)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise StoreError(
            f"Could not write {path}: {error.strerror}\nCheck that the folder is yours to write "
            "and the disk has room, then repeat the command."
        ) from error

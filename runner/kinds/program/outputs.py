"""What a running program has written, and how that gets into the store."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from runner.store.files import Store
from runner.store.tree import FOLDER, OUTPUTS, Entry, Tree, sha256_of, stamp_of
from runner.train.spec import ModelSpec


def names_in(root: Path) -> Iterator[str]:
    """All files, links and folders below `root`. No link is followed."""
    for parent, folders, files in os.walk(root):
        yield from (os.path.relpath(Path(parent, name), root) for name in (*folders, *files))


def declared(tree: Tree, model: ModelSpec) -> Tree:
    """The part of a tree that the program's own YAML lets it write.

    A rented machine may have written the tree, and any other file could replace the program's code.
    """

    def matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
        if not (pattern and parts):
            return not pattern
        if pattern[0] == "**":
            return matches(parts, pattern[1:]) or matches(parts[1:], pattern)
        return fnmatchcase(parts[0], pattern[0]) and matches(parts[1:], pattern[1:])

    patterns = [(FOLDER,), *(Path(OUTPUTS, each).parts for each in model.outputs)]
    names = (n for n in tree.entries if any(matches(n.split("/"), each) for each in patterns))
    return replace(tree, entries={name: tree.entries[name] for name in names})


@dataclass
class Outputs:
    roots: Mapping[str, Path]  # {dir} and the working copy, by their names in a tree
    patterns: tuple[str, ...]  # of its outputs in the working copy
    built: Path  # the folder that the working copy was made from
    sources: set[str]  # the names that were in it before the build
    _known: dict[Path, tuple[tuple[int, ...], str]] = field(default_factory=dict)  # checksums

    def paths(self, strays: bool = False) -> dict[str, Path]:
        """All that is to be kept, by its name in a tree."""
        folder, cwd = self.roots[FOLDER], self.roots[OUTPUTS]
        found = {f"{FOLDER}/{name}": folder / name for name in names_in(folder)}
        matches = [path for pattern in self.patterns for path in cwd.glob(pattern)]
        for match in [*matches, *(cwd / name for name in (self.strays() if strays else ()))]:
            if match.parent == match.parent.resolve():  # and not behind a link
                below = () if match.is_symlink() else names_in(match)
                for path in (match, *(match / name for name in below)):
                    found[f"{OUTPUTS}/{path.relative_to(cwd)}"] = path
        return found

    def strays(self) -> list[str]:
        """The files that it has written in its working copy, and that are not among its outputs."""
        cwd, kept = self.roots[OUTPUTS], {*self.paths().values()}

        def is_stray(name: str) -> bool:
            path, before, parts = cwd / name, self.built / name, Path(name).parts
            is_built = parts[0] not in self.sources and (self.built / parts[0]).exists()
            if is_built or "__pycache__" in parts or path in kept or not path.is_file():
                return False
            return not before.exists() or before.stat().st_mtime_ns != path.stat().st_mtime_ns

        return sorted(filter(is_stray, names_in(cwd)))

    def snapshot(self, aside: Path | None = None, strays: bool = False) -> "Snapshot":
        """List the files. Of a paused program, the changed ones are also copied `aside`."""
        snapshot = Snapshot()
        for name, path in self.paths(strays).items():
            if (link := self._link(name, path)) is not None:
                snapshot.entries[name] = {"link": link}
            elif path.is_dir():
                snapshot.entries[name] = {}
            elif path.is_file():
                stat, stamp = path.stat(), stamp_of(path)
                entry: Entry = {"executable": bool(stat.st_mode & 0o100)}
                snapshot.entries[name] = entry | {"mtime_ns": stat.st_mtime_ns}
                # A write through a memory map may leave no mark, so at the end all is read again.
                if aside and self._known.get(path, ((), ""))[0] == stamp:
                    snapshot.entries[name]["sha256"] = self._known[path][1]
                else:
                    copy = shutil.copyfile(path, aside / str(len(snapshot.new))) if aside else path
                    snapshot.new[name] = (copy, path, stamp)
        return snapshot

    def store(self, snapshot: "Snapshot", run: Store, objects: str) -> Tree:
        """Put a snapshot's new files among the `objects` of the run."""
        folder = run / objects
        there = {*folder.list()}
        for name, (copy, path, stamp) in snapshot.new.items():
            checksum = snapshot.entries[name]["sha256"] = sha256_of(copy)
            if checksum not in there:
                folder.upload(checksum, copy)
            there.add(checksum)
            self._known[path] = (stamp, checksum)
        return Tree(snapshot.entries, objects, run)

    def _link(self, name: str, path: Path) -> str | None:
        """A link's target, made relative if it is in the tree. A file outside it is taken whole."""
        if not path.is_symlink():
            return None
        target = Path(os.path.normpath(path.parent / path.readlink()))
        root = self.roots[name.partition("/")[0]]
        is_output = any(target.is_relative_to(m) for p in self.patterns for m in root.glob(p))
        if target.is_relative_to(root) and (root == self.roots[FOLDER] or is_output):
            return os.path.relpath(target, path.parent)
        return None if path.is_file() else str(path.readlink())


@dataclass
class Snapshot:
    entries: dict[str, Entry] = field(default_factory=dict)
    # The files that have no checksum yet: what to read, the program's own path, and its stamp.
    new: dict[str, tuple[Path, Path, tuple[int, ...]]] = field(default_factory=dict)

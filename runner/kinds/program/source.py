"""Which files of a user's project a program gets, and which of those stay on this machine."""

from __future__ import annotations

import io
import os
import re
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from runner.credentials import holds_secret, redact
from runner.errors import InputError
from runner.job import Job
from runner.kinds.program.arguments import named_paths
from runner.ledger.home import home
from runner.store.files import sha256
from runner.train.spec import ModelSpec

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_PRIVATE = "spotswarm.private"  # in an archive's entry: why it must not go to another machine
_MOST_BYTES, _MOST_FILES = 2**28, 10_000
_IGNORE_FILES = (".gitignore", ".ignore", ".spotswarmignore")  # a later one wins
_NEVER = (".git", ".hg", "__pycache__")
_NOISE = ("*.log", "nohup.out", ".DS_Store", ".*.sw?", "*~")
_DATA = ("*.parquet", "*.dbn", "*.dbn.zst")  # left out wherever they lie
_CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg")  # as in cargo's target/ and in a virtualenv
_BARS = (".parquet", ".csv", ".dbn", ".zst", ".gz", ".zip", ".xlsx", ".feather")
_SECRET_NAME = re.compile(
    r"""(^|/)(\.(ssh|aws|gnupg|kube|docker)/ | id_(rsa|dsa|ecdsa|ed25519)$
    | \.(envrc|netrc|pypirc|npmrc|pgpass|git-credentials)$ | \.env\.(?!example|sample|template)
    | [^/]*\.(env|pem|key|p12|pfx|jks|keystore|kdbx|tfstate)$
    | ([^/]*[._-])?(secrets?|credentials?|passwords?|token|(api)?keys?)
      (/[^.]*|([._/-].*)?\.(json|toml|ya?ml|ini|cfg|conf|txt))?$)""",
    re.VERBOSE | re.IGNORECASE,
)
_SECRET_TEXT = re.compile(
    r"PRIVATE KEY-----(\s|\\n)+[\w+/]{40}|\b(AKIA[A-Z0-9]{16}|(ghp_|hf_|db-)[A-Za-z0-9]{29,})\b"
)
_SETTINGS = ("", ".sh", ".toml", ".json", ".yaml", ".yml", ".ini", ".cfg", ".conf", ".txt")
_READ_BYTES = 2**18  # of each file, in the search for secrets
Rules = Sequence[tuple[Path, "GitIgnoreSpec"]]  # each with the folder that its patterns start from


@dataclass
class Source:
    """A project's files as they are now. Without `model.source`, those beside the YAML."""

    job: Job
    root: Path
    paths: dict[str, Path] = field(default_factory=dict)  # files and folders, by their name in it
    links: dict[str, str] = field(default_factory=dict)  # those that stay within it

    @classmethod
    def of(cls, job: Job) -> Source:
        model = job.model
        if not (root := root_of(model)).is_dir():
            raise InputError(
                f"source in {model.name}.yaml leads to {root}, which is no folder. It counts from "
                "the YAML's own folder."
            )
        source = cls(job, root)
        try:
            source._collect()
        except OSError as error:
            raise InputError(f"Could not read the program's files: {error}") from error
        return source

    def pack(self) -> tuple[bytes, dict[str, str]]:
        """A tar archive, which marks the files that are private, and the checksums of its files.

        Those count in run ids. Folders and times play no part.
        """
        sink, checksums = io.BytesIO(), dict[str, str]()
        with tarfile.open(fileobj=sink, mode="w", dereference=True) as archive:
            for name, path in self.paths.items():
                entry = archive.gettarinfo(path, name)
                data = path.read_bytes() if entry.isfile() else b""
                entry.size = len(data)
                if entry.isfile():
                    checksums[name] = sha256(data)
                if reason := self._why_private(name, path, data):
                    entry.pax_headers = {_PRIVATE: reason}
                archive.addfile(entry, io.BytesIO(data))
            for name, target in self.links.items():
                link = tarfile.TarInfo(name)
                link.type, link.linkname = tarfile.SYMTYPE, target
                archive.addfile(link)
        if not self.job.model.source:
            checksums.pop(f"{self.job.model.name}.yaml", None)  # only its settings count
        return sink.getvalue(), checksums | self.links

    def _collect(self) -> None:
        model, size = self.job.model, 0
        outputs = {path for pattern in model.outputs for path in self.root.glob(pattern)}
        found = self._walk(self.root, _rules_above(self.root), outputs)
        for path in (*filter(Path.is_dir, outputs), *self._included()):
            self.paths[path.relative_to(self.root).as_posix()] = path
        for path in found:
            name, target = path.relative_to(self.root).as_posix(), path.resolve()
            if self._is_inner_link(path):
                self.links[name] = os.path.relpath(target, path.parent)
            elif path.is_file() or path.is_dir():
                self.paths[name], size = path, size + path.stat().st_size
            if len(self.paths) > _MOST_FILES or size > _MOST_BYTES:
                fix = "List what it does not need in .gitignore or .spotswarmignore"
                raise InputError(
                    f"{self.root} holds over {_MOST_BYTES >> 20} MiB or {_MOST_FILES:,} files, as "
                    f"of {name}, and each trial gets a copy. "
                    f"{fix if model.source else 'Move out what the program does not need'}."
                )

    def _walk(self, folder: Path, rules: Rules, outputs: set[Path]) -> Iterator[Path]:
        rules = [*rules, (folder, _patterns(*(folder / name for name in _IGNORE_FILES)))]
        for path in sorted(folder.iterdir()):
            if path not in outputs and not self._is_left_out(path, rules):
                yield path
                is_loop = folder.resolve().is_relative_to(path.resolve())
                if path.is_dir() and not (is_loop or self._is_inner_link(path)):
                    yield from self._walk(path, rules, outputs)

    def _is_inner_link(self, path: Path) -> bool:
        """Any other link stands for what it leads to."""
        is_own = bool(self.job.model.source) and path.parent == path.parent.resolve()
        return is_own and path.is_symlink() and path.resolve().is_relative_to(self.root)

    def _is_left_out(self, path: Path, rules: Rules) -> bool:
        job, real = self.job, path.resolve()
        if path.name in _NEVER or real in (_local(job.store), home().resolve()):
            return True
        if not job.model.source:
            return path.name.startswith(".")
        if self._is_ours(real) or any((path / mark).exists() for mark in _CACHE_MARKS):
            return True
        for folder, patterns in reversed(rules):
            name = path.relative_to(folder).as_posix() + "/" * path.is_dir()
            if (is_ignored := patterns.check_file(name).include) is not None:
                return is_ignored
        return any(map(path.match, _NOISE))

    def _is_bars(self, path: Path) -> bool:
        dataset = self.job.dataset
        given = _local(dataset.path or dataset.dir)
        is_among = path.suffix.lower() in _BARS and path.is_relative_to(given)
        return is_among or bool(dataset.path and path == given)

    def _is_ours(self, path: Path) -> bool:
        """Whether it is what spotswarm reads or writes, and so no part of the program."""
        job, config = self.job, Path(self.job.model.files_folder or "").resolve().parent
        if path.is_file() and (self._is_bars(path) or any(map(path.match, _DATA))):
            return True
        if path.suffix == ".yaml" and path.parent in (config / "model", config / "experiment"):
            return path.parent.name == "experiment" or b"command:" in path.read_bytes()
        # The folder of a store, an export or a backtest is known by what it holds.
        marks = ["promoted/*/history", "r???????????/claims", "r???????????/result.json"]
        marks += ("vectors.json", "*/vectors.json") * (path == _local(job.export))
        marks += ("daily.csv", "*/daily.csv") * (path == _local(job.backtest))
        is_output = _holds_predictions(path) or _is_our_log(path)
        return is_output or any(next(path.glob(mark), None) for mark in marks if path.is_dir())

    def _included(self) -> Iterator[Path]:
        for pattern in self.job.model.include:
            inside = pattern and not pattern.startswith("/") and ".." not in Path(pattern).parts
            if not (inside and (found := sorted(self.root.glob(pattern)))):
                raise InputError(f"include has {pattern}, which matches nothing in {self.root}.")
            below = (each for path in found for each in (path, *sorted(path.rglob("*"))))
            yield from (each for each in below if each.is_file() or each.is_dir())

    def _why_private(self, name: str, path: Path, data: bytes) -> str | None:
        text = data[:_READ_BYTES].decode(errors="replace")
        if not path.resolve().is_relative_to(self.root):
            return "a link leads out of the project"
        is_secret = _SECRET_NAME.search(name) or _SECRET_TEXT.search(text) or holds_secret(text)
        # Code often has examples of such addresses, and would not build without its file.
        has_login = path.suffix in _SETTINGS and redact(text) != text
        return "it looks like a secret" if data and (is_secret or has_login) else None

    def require_named_files(self) -> None:
        """Refuse a command that names a file which its copy of the project will lack."""
        model, file = self.job.model, f"{self.job.model.name}.yaml"
        for word in named_paths(model):
            name, path = os.path.normpath(word), self.root / word
            if not os.path.exists(path) or name == ".":  # noqa: PTH110 (a word may be very long)
                continue
            if model.predict and self._is_bars(path.resolve()):
                raise InputError(f"{file} names {word}, which has the test part. Write {{bars}}.")
            if name.startswith("../"):
                raise InputError(
                    f"{file} names {word}, which lies outside {self.root}. Set source to a folder "
                    "that holds all of the project, and name the file from there."
                )
            linked = any(Path(name).is_relative_to(link) for link in self.links)
            is_there = name in self.paths or linked or Path(name).is_absolute() or path.is_dir()
            is_written = any(path.match(each) or name.startswith(each) for each in model.outputs)
            may_be_made = (model.build or model.setup) and not any(map(path.match, _DATA))
            if not (is_there or is_written or may_be_made):
                raise InputError(
                    f"{file} names {word}, which is left out of the program's copy of the project. "
                    f"Say how it is made with build, or take it as it is with include: [{name}]"
                )


def root_of(model: ModelSpec) -> Path:
    return (Path(model.files_folder or "") / Path(model.source or ".").expanduser()).resolve()


def without_private(archive: bytes, model: ModelSpec) -> bytes:
    """The archive as it may go to another machine."""
    sink = io.BytesIO()
    with tarfile.open(fileobj=io.BytesIO(archive)) as old, tarfile.open(None, "w", sink) as new:
        for entry in (entry for entry in old if not _why_withheld(entry, model)):
            new.addfile(entry, old.extractfile(entry) if entry.isfile() else None)
    return sink.getvalue()


def contents(archive: bytes, model: ModelSpec) -> tuple[dict[str, int], dict[str, str]]:
    """The files that travel, with their sizes, and those that stay, with the reason."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as entries:
        files = [entry for entry in entries if not entry.isdir()]
    private = {entry.name: why for entry in files if (why := _why_withheld(entry, model))}
    return {entry.name: entry.size for entry in files if entry.name not in private}, private


def unpack(archive: bytes, folder: Path) -> None:
    """Only for archives that the user's own machine has made."""
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=io.BytesIO(archive)) as entries:
        for entry in entries:
            entry.mode = entry.mode & 0o755 | (0o700 if entry.isdir() else 0o600)
            entry.uid, entry.gid, entry.uname, entry.gname = os.getuid(), os.getgid(), "", ""
            entries.extract(entry, folder)


def _why_withheld(entry: tarfile.TarInfo, model: ModelSpec) -> str | None:
    """A private file travels if a command names it, or if `include` names it or its folder."""
    path = Path("/", entry.name)
    included = any(each.match(f"/{p}") for p in model.include for each in (path, *path.parents))
    is_named = included or entry.name in map(os.path.normpath, named_paths(model))
    return None if is_named else entry.pax_headers.get(_PRIVATE)


def _is_our_log(path: Path) -> bool:
    """Whether our output is redirected to it, or ever was. A repeat may be typed without that."""
    mark = home() / "programs" / f"log-{sha256(os.fsencode(path))[:16]}"
    with suppress(OSError):
        if path.is_file() and any(os.path.samestat(os.fstat(n), path.stat()) for n in (1, 2)):
            mark.touch()
    return mark.exists()


def _holds_predictions(path: Path) -> bool:
    if path.suffix != ".csv" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(200).startswith(b'"timestamp","position"')


def _rules_above(root: Path) -> Rules:
    """Those of the repository's folders above the project, unless they ignore the project."""
    top = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
    above = [each for each in reversed(root.parents) if each.is_relative_to(top)]
    rules = [(top, _patterns(top / ".git/info/exclude"))]
    rules += [(each, _patterns(*(each / name for name in _IGNORE_FILES))) for each in above]
    return [(at, each) for at, each in rules if not each.match_file(f"{root.relative_to(at)}/")]


def _patterns(*files: Path) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    text = "\n".join(file.read_text("utf-8-sig", "replace") for file in files if file.is_file())
    try:
        return GitIgnoreSpec.from_lines(text.splitlines())
    except ValueError as error:
        raise InputError(f"An ignore file in {files[0].parent} is wrong: {error}") from None


def _local(location: str) -> Path:
    return Path(location.removeprefix("file://")).expanduser().resolve()

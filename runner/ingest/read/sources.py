"""Which files a `dataset` config means: one file, a folder, a glob, or the same in a bucket."""

import glob
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.fs as pafs

from runner.errors import InputError, StoreError
from runner.ingest.symbols import root_in_name
from runner.market.spec import DatasetSpec
from runner.store.backends import connect, is_bucket

NO_DATA = "holds no Parquet, Feather, DBN or CSV file."
_DATA = {".parquet", ".parq", ".pq", ".feather", ".arrow", ".ipc", ".dbn", ".xlsx"}
_DATA |= {".csv", ".tsv", ".txt", ".tab", ".dat", ".asc", ".prn", ".psv"}
_PACKED = {".gz", ".bz2", ".xz", ".zst", ".lz4", ".zip", ".tar", ".tgz", ".zstd", ".gzip"}
_ABOUT = re.compile(r"readme|licen[cs]e|symbology|manifest|metadata|condition|checksums?\b", re.I)


@dataclass(frozen=True)
class Source:
    name: str  # as the user knows it
    path: str
    size: int
    files: pafs.FileSystem | None = None  # None on this machine's disk

    def read(self) -> bytes:
        try:
            if self.files is None:  # Arrow cannot open a file whose name is not UTF-8
                return Path(self.path).read_bytes()
            with self.files.open_input_stream(self.path, compression=None) as stream:
                return bytes(stream.read(self.size))
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else str(error)
            raise InputError(
                f"{self.name} cannot be opened: {reason}.\nCheck that you may read it."
            ) from error


def find_sources(spec: DatasetSpec) -> list[Source]:
    """The files at dataset.path, or those in dataset.dir that bear the instrument's name."""
    if spec.path is not None:
        return _at_path(spec.path)
    if spec.name == "file":
        raise InputError("dataset=file needs a file: add dataset.path=FILE.")
    root = spec.name.upper()
    fix = f"Put {root}.FUT.parquet or the like there, or set dataset.dir or dataset.path."
    if not (found := _listed(spec.dir)):
        raise InputError(
            f"There are no bars of {root}: the folder {spec.dir} is missing or empty.\n{fix}"
        )
    inside = len(_plain(spec.dir))
    named = [source for source in found if _names_root(source.name[inside:] or source.name, root)]
    # In ES/, or beside ES.FUT.parquet, a file such as NQ_es_version.csv is still NQ.
    if named := [s for s in named if root_in_name(s.name) in (None, root)] or named:
        return named
    raise InputError(f"No file in {spec.dir} has {root} in its name.\n{fix}")


def _names_root(text: str, root: str) -> bool:
    """Whether the root, or one of its contracts, is a word of the text. MES does not name ES."""
    word = rf"(?<![A-Z0-9]){re.escape(root)}([FGHJKMNQUVXZ]\d{{1,4}}|\d!)?(?![A-Z0-9])"
    return re.search(word, text.upper()) is not None


def holds_data(path: str) -> bool:
    """Whether a file in a folder or an archive may hold bars, going by its name."""
    name = PurePosixPath(path)
    if any(part.startswith((".", "~$", "__MACOSX")) for part in name.parts):
        return False
    if name.suffix.lower() in _PACKED and name.with_suffix("").suffix.lower() == ".json":
        return False
    return name.suffix.lower() in _DATA | _PACKED and not _ABOUT.match(name.name)


def is_workbook(path: str) -> bool:
    return path.lower().endswith(".xlsx")


def _plain(location: str) -> str:
    return location.removeprefix("file://").rstrip("/") or "/"


def _at_path(location: str) -> list[Source]:
    if found := _listed(location):
        return found
    if found is not None:
        raise InputError(f"{location} {NO_DATA}\nCheck dataset.path.")
    path, hint = Path(_plain(location)), ""
    with suppress(OSError):
        for name in get_close_matches(path.name, [p.name for p in path.parent.iterdir()], 1, 0.85):
            hint = f"Did you mean {path.with_name(name)}? "
    what = "No file matches" if glob.has_magic(location) else "There is no file or folder"
    raise InputError(f"{what} {location}.\n{hint}Check dataset.path.")


def _listed(location: str) -> list[Source] | None:
    """The files of bars at a location, or None if nothing is there at all."""
    found = (_in_bucket if is_bucket(location) else _on_disk)(_plain(location))
    return found and sorted(found, key=lambda source: source.name)


def _on_disk(typed: str) -> list[Source] | None:
    """List the files at a path or glob. A name that exists as typed is not expanded."""
    home = os.path.expanduser(typed)  # noqa: PTH111 (Path raises on an unknown ~name)
    for text in (typed, home):
        if os.path.isdir(text):  # noqa: PTH112 (Path raises on a name that is too long)
            return _in_folder(typed, Path(text))
        if os.path.exists(text):  # noqa: PTH110
            return [_local(typed, Path(text))]
    # In "exports [2024]/*.csv" the brackets are part of the folder's name.
    tries = (glob.glob(each, recursive=True) for each in (home.replace("[", "[[]"), home))  # noqa: PTH207
    matches = [Path(match) for match in next(filter(None, tries), [])]
    files = [match for match in matches if not match.is_dir()]
    # Skip the manifests that "*" matches, unless nothing else matches, as with "*.log".
    files = [file for file in files if holds_data(file.name)] or files
    found = [_local(str(file), file) for file in files]
    for folder in (match for match in matches if match.is_dir()):
        found += _in_folder(str(folder), folder)
    return list({source.path: source for source in found}.values()) if matches else None


def _in_folder(typed: str, folder: Path) -> list[Source]:
    inner = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return [_local(f"{typed}/{p}", folder / p) for p in inner if holds_data(p.as_posix())]


def _local(name: str, path: Path) -> Source:
    if not path.is_file():
        raise InputError(f"{name} is not a plain file. Save the bars to one, and name that.")
    shown = os.fsencode(name).decode(errors="replace")
    return Source(shown, str(path.absolute()), path.stat().st_size)


def _in_bucket(uri: str) -> list[Source] | None:
    scheme, _, path = uri.partition("://")
    try:
        files = connect(scheme, path.partition("/")[0])
        info = files.get_file_info(path)
        if info.is_file:
            return [Source(uri, path, info.size, files)]
        is_folder = info.type == pafs.FileType.Directory
        if not is_folder and not glob.has_magic(path):
            return None
        folder = path if is_folder else re.split(r"[*?\[]", path)[0].rpartition("/")[0]
        listed = files.get_file_info(pafs.FileSelector(folder, True, recursive=True))
    except (OSError, pa.ArrowException, StoreError) as error:
        raise InputError(
            f"Could not list {uri}: {error}\n"
            "Check that the bucket exists, can be reached, and accepts your credentials."
        ) from error
    listed = [i for i in listed if i.is_file and (is_folder or fnmatchcase(i.path, path))]
    chosen = [i for i in listed if holds_data(i.path[len(folder) + 1 :])]
    chosen = chosen if is_folder else chosen or listed
    found = [Source(f"{scheme}://{info.path}", info.path, info.size, files) for info in chosen]
    return found if is_folder or listed else None

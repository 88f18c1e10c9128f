"""A set of files that becomes real when its manifest is written, last, with their checksums."""

from collections.abc import Mapping

from runner.store.files import DamagedError, Store, sha256

MANIFEST = "manifest.json"


def seal(folder: Store, version: int, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        folder.write(name, data)
    folder.write_record(MANIFEST, version, {name: sha256(data) for name, data in files.items()})


def unseal(folder: Store, newest: int) -> dict[str, bytes] | None:
    """Every file, verified; None if the set was never finished."""
    manifest: dict[str, str] | None = folder.read_record(MANIFEST, newest)
    if manifest is None:
        return None
    files = {}
    for name, checksum in manifest.items():
        if "/" in name or "\\" in name or name.startswith("."):
            raise DamagedError(f"{folder.root} is damaged: its manifest names a file outside it.")
        data = folder.read(name)
        if data is None or sha256(data) != checksum:
            fault = "is missing" if data is None else "fails its checksum"
            raise DamagedError(f"{folder.root} is damaged: {name} {fault}.")
        files[name] = data
    return files

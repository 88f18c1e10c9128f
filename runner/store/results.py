"""A run's result record. It is written last, so a run that has one is finished."""

from contextlib import suppress

from runner.errors import DamagedError, InputError
from runner.result import Judgement, Result
from runner.store.bundle import check_out, model_sha256, read_bundle, write_bundle
from runner.store.files import MANIFEST, Store
from runner.store.tree import LISTING, ROOTS, Tree

FORMAT = 1
RESULT = "result.json"
BUNDLE = "bundle"
FAILED = "failed"  # in the folder of a program's trial: what it wrote
_REVISION = "verdict.json"


def record_result(
    run: Store, result: Result, files: dict[str, bytes], source: Store | None = None
) -> None:
    """Write the bundle and then the result, which marks the run as finished."""
    run.delete(RESULT)  # of a shorter search; it must not vouch for a bundle that is half replaced
    run.delete(_REVISION)
    for root in ROOTS if LISTING in files else ():
        (run / BUNDLE).delete(root)
    write_bundle(run / BUNDLE, files, source)
    run.write_record(RESULT, FORMAT, result)


def revise_verdict(run: Store, fields: Judgement) -> None:
    """Replace a finished run's verdict, for every later reader, by one that weighs more."""
    run.write_record(_REVISION, FORMAT, fields)


def finished(folder: Store, trials: int = 1) -> Result | None:
    """The result, if the search had `trials` trials and its bundle is whole."""
    whole = _whole(folder)
    if whole is None:
        return None
    result = whole[0]
    return result if len(result["trials"]) >= trials or result["exhausted"] else None


def fetch_result(folder: Store, home: Store) -> Result:
    """Verify a finished run, and copy its result and bundle to `home` if that is elsewhere."""
    whole = _whole(folder)
    if whole is None:
        raise InputError(
            f"{folder.root} holds no finished run, or a damaged one. "
            "Repeat the run's command to finish or rebuild it."
        )
    if home == folder:
        check_out(home / BUNDLE)
        check_out_failed(home)
    elif _whole(home) != whole:
        record_result(home, *whole, folder / BUNDLE)
    return whole[0]


def read_result(run: Store) -> Result | None:
    """With its latest verdict, but with no look at its bundle."""
    result = run.read_record(RESULT, FORMAT)
    return None if result is None else result | (run.read_record(_REVISION, FORMAT) or {})


def _whole(run: Store) -> tuple[Result, dict[str, bytes]] | None:
    try:
        if (result := read_result(run)) is None or (run / BUNDLE).read(MANIFEST) is None:
            return None
        files = read_bundle(run / BUNDLE)
    except DamagedError:
        return None
    return (result, files) if model_sha256(files) == result["weights_sha256"] else None


def check_out_failed(run: Store) -> None:
    """Make what failed trials wrote usable on this disk, as `check_out` does for a bundle."""
    for trial in () if run.remote else (run / "trials").list():
        with suppress(DamagedError):  # a later attempt has removed its objects
            if listing := (folder := run / f"trials/{trial}/{FAILED}").read(LISTING):
                Tree.read(listing, run, folder).copy_to(folder, linking=True)

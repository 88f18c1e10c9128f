"""Every file of a dataset, opened by the reader that its first bytes call for."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.read.columnar import read_columnar
from runner.ingest.read.dbn import read_dbn
from runner.ingest.read.layout import EmptyFileError, Sheet
from runner.ingest.read.limits import ReadBudget, check_size
from runner.ingest.read.sources import find_sources, is_workbook
from runner.ingest.read.text import read_text
from runner.ingest.read.unpack import unpack
from runner.ingest.read.workbook import read_workbook
from runner.ingest.symbols import parse_symbol, root_in_name, symbol_in_name, wanted_root
from runner.market.spec import DatasetSpec
from runner.wording import counted, listed

T = TypeVar("T")
_EXPORT = "Save the bars as CSV, Parquet, Feather or DBN."
_FOREIGN = {
    (b"\xd0\xcf\x11\xe0",): "is an old or protected spreadsheet. Save it as .xlsx or CSV.",
    (b"version https://git-lfs",): "is a Git LFS pointer, not the file. Run git lfs pull.",
    (b"<!doctype", b"<html", b"<?xml"): f"is a web page or XML, as a failed download is. {_EXPORT}",
    (b'{"', b"{\n", b"{\r", b"{ ", b"[{", b"[[", b"[\n", b"[\r"): f"is JSON. {_EXPORT}",
    tuple(bytes([0x80, n]) for n in range(2, 6)): f"is a pickle, which could run code. {_EXPORT}",
    (b"\x89hdf",): f"is HDF5. {_EXPORT}",
    (b"sqlite format",): f"is an SQLite database. {_EXPORT}",
    (b"7z\xbc\xaf", b"rar!"): "is a 7-Zip or RAR archive. Unpack it first.",
}


def read_sheets(spec: DatasetSpec, findings: Findings) -> list[Sheet]:
    """A sheet for each file of the wanted product, archives unpacked."""
    sources = _of_one_product(find_sources(spec), lambda source: source.name, spec, findings)
    workbooks = [source for source in sources if is_workbook(source.name)]
    if 0 < len(workbooks) < len(sources):  # notes or copies, more likely than further bars
        sources = [source for source in sources if not is_workbook(source.name)]
        names = _short([source.name for source in workbooks])
        findings.noticed(f"Passed over {counted(len(workbooks), 'spreadsheet')}: {names}.")
    check_size(spec.path or spec.dir, sum(source.size for source in sources))
    budget = ReadBudget()
    sheets: list[Sheet] = []
    empty: dict[str, EmptyFileError] = {}
    for source in sources:
        for name, data in unpack(source.name, source.read(), budget):
            try:
                sheets.append(_read(name, data, spec, budget, findings))
            except EmptyFileError as error:  # as a holiday's file is
                empty[name] = error
    if not sheets:
        raise next(iter(empty.values()))
    if empty:
        findings.noticed(f"Passed over {counted(len(empty), 'empty file')}: {_short(list(empty))}.")
    sheets = _of_one_product(sheets, lambda sheet: sheet.name, spec, findings)
    return _labelled_by_name(sheets, spec, findings)


def _read(
    name: str, data: bytes, spec: DatasetSpec, budget: ReadBudget, findings: Findings
) -> Sheet:
    if not data:
        raise EmptyFileError(f"{name} is empty. Export the bars again.")
    if data.startswith((b"PAR1", b"ARROW1", b"FEA1", b"\xff\xff\xff\xff")):
        return read_columnar(name, data, spec, budget, findings)
    if data.startswith(b"DBN") and data[3:4] < b"\t":
        if spec.own_columns:
            raise InputError(
                f"{name} is a DBN file, which has no column {spec.own_columns[0]}. Save the bars "
                "with your columns as CSV, Parquet or Feather."
            )
        return read_dbn(name, data, budget)
    if data.startswith(b"PK\x03\x04"):  # `unpack` has opened every other zip file
        return read_workbook(name, data, spec, budget, findings)
    for starts, what in _FOREIGN.items():
        if data[:100].lstrip().lower().startswith(starts):
            raise InputError(f"{name} {what}")
    return read_text(name, data, spec, budget, findings)


def _of_one_product(
    files: list[T], name_of: Callable[[T], str], spec: DatasetSpec, findings: Findings
) -> list[T]:
    """Files whose names give different products must not be joined into one series."""
    names = [name_of(file) for file in files]
    paths = [name.split("/") for name in names]
    shared = sum(len(set(parts)) == 1 for parts in zip(*paths, strict=False))
    roots = [next(filter(None, map(root_in_name, path[shared:][::-1])), None) for path in paths]
    products = sorted({root for root in roots if root})
    if len(products) < 2:
        return files
    wanted = wanted_root(spec)
    if wanted not in products:
        raise InputError(
            f"By their names, the files of {spec.path or spec.dir} hold {len(products)} products: "
            f"{listed(products)}.\nChoose one, as in dataset.symbol={products[0]}."
        )
    others = [name for name, root in zip(names, roots, strict=True) if root != wanted]
    findings.noticed(
        f"Passed over {counted(len(others), 'file')} without {wanted} in the name: "
        f"{_short(others)}."
    )
    return [file for file, root in zip(files, roots, strict=True) if root == wanted]


def _labelled_by_name(sheets: list[Sheet], spec: DatasetSpec, findings: Findings) -> list[Sheet]:
    """A file for each contract often names it nowhere else."""
    plain = [s for s in sheets if not s.label and "symbol" not in s.layout.places]
    symbols = [symbol_in_name(sheet.name, any_root=True) or "" for sheet in plain]
    contracts = sorted(set(symbols))
    dated = len(contracts) > 1 and all(parse_symbol(symbol).month for symbol in contracts)
    if dated and len(plain) == len(sheets):
        findings.assumed(f"Took the contracts from the files' names: {listed(contracts)}.")
        return [replace(s, label=symbol) for s, symbol in zip(sheets, symbols, strict=True)]
    wanted = wanted_root(spec)
    for sheet in plain:
        if wanted and (root := root_in_name(sheet.name)) not in (None, wanted):
            findings.noticed(
                f"{sheet.name} is being read as {wanted}, but its name says {root}. Check dataset."
            )
            break
    return sheets


def _short(names: list[str]) -> str:
    return listed([name.rpartition("/")[2] for name in names], 3)

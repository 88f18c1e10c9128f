"""Opens each file of a dataset with the reader for its format, which its first bytes show."""

import csv
import io
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.read.columnar import read_columnar
from runner.ingest.read.dbn import read_dbn
from runner.ingest.read.layout import Sheet
from runner.ingest.read.limits import EmptyFileError, ReadBudget, check_size, damaged
from runner.ingest.read.partitions import folder_date, folder_id, folder_symbol
from runner.ingest.read.sources import Source, find_sources, is_workbook
from runner.ingest.read.text import read_text
from runner.ingest.read.unpack import unpack
from runner.ingest.symbols import parse_symbol, root_in_name, symbol_in_name, wanted_root
from runner.market.spec import DatasetSpec
from runner.wording import counted, listed, quoted

File = TypeVar("File", Source, Sheet)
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
    """Unpack archives, and read one sheet from each file of the wanted product."""
    sources = _of_one_product(find_sources(spec), spec, findings)
    workbooks = [source.name for source in sources if is_workbook(source.name)]
    if 0 < len(workbooks) < len(sources):  # beside other files, they are likely notes or copies
        sources = [source for source in sources if not is_workbook(source.name)]
        _note_skipped(workbooks, "spreadsheet", findings)
    check_size(spec.path or spec.dir, sum(source.size for source in sources))
    budget = ReadBudget()
    sheets: list[Sheet] = []
    empty: dict[str, EmptyFileError] = {}
    for source in sources:
        for name, data in unpack(source.name, source.read(), budget):
            try:
                sheets.append(_read(name, data, spec, budget, findings))
            except EmptyFileError as error:  # a holiday's file may be empty
                empty[name] = error
    if not sheets:
        raise next(iter(empty.values()))
    if empty:
        _note_skipped(list(empty), "empty file", findings)
    sheets = _labelled_by_name(_of_one_product(sheets, spec, findings), spec, findings)
    return [_with_partitions(sheet) for sheet in sheets]


def _read(
    name: str, data: bytes, spec: DatasetSpec, budget: ReadBudget, findings: Findings
) -> Sheet:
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
        text, spec = _workbook_as_csv(name, data, findings), replace(spec, encoding="utf-8")
        return replace(read_text(name, text, spec, budget, findings), format="spreadsheet")
    for starts, what in _FOREIGN.items():
        if data[:100].lstrip().lower().startswith(starts):
            raise InputError(f"{name} {what}")
    return read_text(name, data, spec, budget, findings)


def _workbook_as_csv(name: str, data: bytes, findings: Findings) -> bytes:
    """Convert a workbook's longest sheet. Refuse it if another sheet has the same header."""
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = {title: book.get_sheet_by_name(title).to_python() for title in book.sheet_names}
    except CalamineError as error:
        raise damaged(name, error) from error
    title = max(sheets, key=lambda each: len(sheets[each]))
    rows = sheets.pop(title)
    if others := [each for each, cells in sheets.items() if cells]:
        if alike := [each for each in others if sheets[each][0] == rows[0]]:
            raise InputError(
                f"{name} has bars on several sheets: {listed([*map(quoted, [title, *alike])])}.\n"
                "Save the one that you mean as a file of its own."
            )
        findings.assumed(f"Read the sheet {quoted(title)}, not {listed([*map(quoted, others)])}.")
    text = io.StringIO()
    # Every number is a float in a workbook, and 20240102.0 would be no date.
    whole = ([int(c) if isinstance(c, float) and c.is_integer() else c for c in r] for r in rows)
    csv.writer(text).writerows(whole)
    return text.getvalue().encode()


def _of_one_product(files: list[File], spec: DatasetSpec, findings: Findings) -> list[File]:
    """If the files' names give several products, keep only the files of the wanted one."""
    paths = [file.name.split("/") for file in files]
    shared = sum(len(set(parts)) == 1 for parts in zip(*paths, strict=False))
    roots = [next(filter(None, map(root_in_name, path[shared:][::-1])), None) for path in paths]
    stated: list[str] = [parse_symbol(folder_symbol(file.name) or "").root for file in files]
    if all(root and not root.isdigit() for root in stated) and len(set(stated)) > 1:
        roots = [*stated]
    products = sorted({root for root in roots if root})
    if len(products) < 2:
        return files
    wanted = wanted_root(spec)
    if wanted not in products:
        raise InputError(
            f"By their names, the files of {spec.path or spec.dir} hold {len(products)} products: "
            f"{listed(products)}.\nChoose one, as in dataset.symbol={products[0]}."
        )
    others = [file.name for file, root in zip(files, roots, strict=True) if root != wanted]
    _note_skipped(others, "file", findings, f" without {wanted} in the name")
    return [file for file, root in zip(files, roots, strict=True) if root == wanted]


def _labelled_by_name(sheets: list[Sheet], spec: DatasetSpec, findings: Findings) -> list[Sheet]:
    """Take each sheet's contract from its file name, if no sheet has symbols of its own."""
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


def _with_partitions(sheet: Sheet) -> Sheet:
    """Add what the file's `key=value` folders say, and its own columns do not."""
    cells = dict(zip(sheet.cells.column_names, sheet.cells.columns, strict=True))
    stated = {"timestamp": folder_date(sheet.name), "id": folder_id(sheet.name)}
    if (symbol := folder_symbol(sheet.name)) and len(sheet.cells):
        own = str(cells["symbol"][0]) if "symbol" in cells else sheet.label
        # A contract says more than its product.
        if not own or (parse_symbol(symbol).month and not parse_symbol(own).month):
            cells.pop("symbol", None)
            sheet = replace(sheet, label=symbol)
    for role, value in stated.items():
        if value and role not in cells:
            cells[role] = pa.repeat(value, len(sheet.cells))
    return replace(sheet, cells=pa.table(cells))


def _note_skipped(names: list[str], noun: str, findings: Findings, why: str = "") -> None:
    short = listed([name.rpartition("/")[2] for name in names], 3)
    findings.noticed(f"Passed over {counted(len(names), noun)}{why}: {short}.")

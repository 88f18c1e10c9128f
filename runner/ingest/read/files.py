"""Unpacks each file of a dataset, and opens it with the reader that its first bytes call for."""

import csv
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.read.columnar import read_columnar
from runner.ingest.read.dbn import read_dbn
from runner.ingest.read.layout import Batch, Sheet
from runner.ingest.read.limits import EXPORT, EmptyFileError, ReadBudget, check_ratio, damaged
from runner.ingest.read.partitions import folder_date, folder_id, folder_symbol
from runner.ingest.read.sources import NO_DATA, Source, find_sources, holds_data, is_workbook
from runner.ingest.read.text import read_text
from runner.ingest.symbols import parse_symbol, root_in_name, symbol_in_name, wanted_root
from runner.market.spec import DatasetSpec
from runner.wording import counted, listed, quoted

File = TypeVar("File", Source, Sheet)
_FOREIGN = {
    (b"\xd0\xcf\x11\xe0",): "is an old or protected spreadsheet. Save it as .xlsx or CSV.",
    (b"version https://git-lfs",): "is a Git LFS pointer, not the file. Run git lfs pull.",
    (b"<!doctype", b"<html", b"<?xml"): f"is a web page or XML, as a failed download is. {EXPORT}",
    (b'{"', b"{\n", b"{\r", b"{ ", b"[{", b"[[", b"[\n", b"[\r"): f"is JSON. {EXPORT}",
    tuple(bytes([0x80, n]) for n in range(2, 6)): f"is a pickle, which could run code. {EXPORT}",
    (b"\x89hdf",): f"is HDF5. {EXPORT}",
    (b"sqlite format",): f"is an SQLite database. {EXPORT}",
    (b"7z\xbc\xaf", b"rar!"): "is a 7-Zip or RAR archive. Unpack it first.",
}
_CODECS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bz2",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # a skippable frame, which parallel zstd writes first
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zXZ\x00": "xz",
}
_BROKEN = (
    *(OSError, EOFError, ValueError, OverflowError, NotImplementedError, pa.ArrowException),
    *(lzma.LZMAError, zlib.error, zipfile.BadZipFile, tarfile.TarError),
)
_CHUNK = 4 * 2**20
_DEEPEST = 3  # a zip of .tar.gz files
Member = tuple[str, bytes]


def read_sheets(spec: DatasetSpec, findings: Findings) -> list[Sheet]:
    """Unpack archives, and read one sheet from each file of the wanted product."""
    sources = _of_one_product(find_sources(spec), spec, findings)
    workbooks = [source.name for source in sources if is_workbook(source.name)]
    if 0 < len(workbooks) < len(sources):  # beside other files, they are likely notes or copies
        sources = [source for source in sources if not is_workbook(source.name)]
        _note_skipped(workbooks, "spreadsheet", findings)
    ReadBudget().take(spec.path or spec.dir, size=sum(source.size for source in sources))
    batch, empty = Batch(spec, findings), {}
    for source in sources:
        for name, data in _unpack(source.name, source.read(), batch.budget):
            try:
                batch.sheets.append(_read(name, data, batch))
            except EmptyFileError as error:  # a holiday's file may be empty
                empty[name] = error
    if not batch.sheets:
        raise next(iter(empty.values()))
    if empty:
        _note_skipped(list(empty), "empty file", findings)
    sheets = _labelled_by_name(_of_one_product(batch.sheets, spec, findings), spec, findings)
    return [_with_partitions(sheet) for sheet in sheets]


def _read(name: str, data: bytes, batch: Batch) -> Sheet:
    if data.startswith((b"PAR1", b"ARROW1", b"FEA1", b"\xff\xff\xff\xff")):
        return read_columnar(name, data, batch)
    if data.startswith(b"DBN") and data[3:4] < b"\t":
        if own := batch.spec.own_columns:
            raise InputError(
                f"{name} is a DBN file, which has no column {own[0]}. Save the bars with your "
                "columns as CSV, Parquet or Feather."
            )
        return read_dbn(name, data, batch.budget)
    if data.startswith(b"PK\x03\x04"):  # `_unpack` has opened every other zip file
        text = _workbook_as_csv(name, data, batch.findings)
        batch = replace(batch, spec=replace(batch.spec, encoding="utf-8"))
        return replace(read_text(name, text, batch), format="spreadsheet")
    for starts, what in _FOREIGN.items():
        if data[:100].lstrip().lower().startswith(starts):
            raise InputError(f"{name} {what}")
    return read_text(name, data, batch)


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
    plain = [s for s in sheets if not s.has("symbol")]
    symbols = [symbol_in_name(sheet.name, any_root=True) or "" for sheet in plain]
    contracts = sorted(set(symbols))
    dated = len(contracts) > 1 and all(parse_symbol(symbol).month for symbol in contracts)
    if dated and len(plain) == len(sheets):
        findings.assumed(f"Took the contracts from the files' names: {listed(contracts)}.")
        return [s.with_value("symbol", symbol) for s, symbol in zip(sheets, symbols, strict=True)]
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
    if (symbol := folder_symbol(sheet.name)) and sheet.has("symbol") and len(sheet.cells):
        own = str(sheet.cells["symbol"][0])
        # A contract says more than its product.
        if not own or (parse_symbol(symbol).month and not parse_symbol(own).month):
            sheet = replace(sheet, cells=sheet.cells.drop_columns("symbol"))
    sheet = sheet.with_value("symbol", symbol).with_value("id", folder_id(sheet.name))
    return sheet.with_value("timestamp", folder_date(sheet.name))


def _note_skipped(names: list[str], noun: str, findings: Findings, why: str = "") -> None:
    short = listed([name.rpartition("/")[2] for name in names], 3)
    findings.noticed(f"Passed over {counted(len(names), noun)}{why}: {short}.")


def _unpack(name: str, data: bytes, budget: ReadBudget, depth: int = 0) -> Iterator[Member]:
    """Yield each plain file in an archive, or the file itself if it is not packed."""
    try:
        members = _members(name, data, budget)
    except _BROKEN as error:
        raise damaged(name, error) from error
    if members is None:
        budget.take(name, files=1)
        yield name, data
    elif depth == _DEEPEST:
        raise InputError(f"{name} is packed more than {_DEEPEST} times over. Unpack it first.")
    elif not members:
        raise InputError(f"{name} {NO_DATA}")
    for inner, content in members or ():
        yield from _unpack(inner, content, budget, depth + 1)


def _members(name: str, data: bytes, budget: ReadBudget) -> list[Member] | None:
    """The files that are packed in this one, or None if it is a plain file or a workbook."""
    if codec := next((codec for magic, codec in _CODECS.items() if data.startswith(magic)), None):
        return [(name, _decompress(name, data, codec, budget))]
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        archive = zipfile.ZipFile(io.BytesIO(data))
        is_book = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"} & {*archive.namelist()}
        entries = [e for e in archive.infolist() if is_book or _is_member(e.filename)]
        budget.take(name, size=(size := sum(entry.file_size for entry in entries)))
        check_ratio(name, len(data), size)
        if any(entry.flag_bits & 1 for entry in entries):
            raise InputError(f"{name} needs a password. Unpack it first.")
        # Reading stops at the stated size, and then tests the checksum.
        files = ((f"{name}/{e.filename}", archive.open(e).read(e.file_size + 1)) for e in entries)
        return None if is_book else sorted(files)
    if data[257:262] != b"ustar":
        return None
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
        members = [member for member in tar if member.isfile() and _is_member(member.name)]
        budget.take(name, size=(size := sum(member.size for member in members)))
        check_ratio(name, len(data), size)
        streams = ((member.name.removeprefix("./"), tar.extractfile(member)) for member in members)
        return [(f"{name}/{inner}", stream.read()) for inner, stream in streams if stream]


def _is_member(path: str) -> bool:
    return holds_data(path) and not is_workbook(path) and not path.endswith("/")


def _decompress(name: str, data: bytes, codec: str, budget: ReadBudget) -> bytes:
    packed, content = pa.BufferReader(data), io.BytesIO()
    with lzma.open(packed) if codec == "xz" else pa.CompressedInputStream(packed, codec) as stream:
        while chunk := stream.read(_CHUNK):
            budget.take(name, size=content.write(chunk))
            check_ratio(name, packed.tell(), content.tell())
    return content.getvalue()

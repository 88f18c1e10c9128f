"""Excel workbooks. The sheet of bars is read as if it had been saved as CSV."""

import csv
import io
from dataclasses import replace

from python_calamine import CalamineError, CalamineWorkbook

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.read.layout import Sheet
from runner.ingest.read.limits import ReadBudget
from runner.ingest.read.text import read_text
from runner.ingest.read.unpack import damaged
from runner.market.spec import DatasetSpec
from runner.wording import listed, quoted


def read_workbook(
    name: str, data: bytes, spec: DatasetSpec, budget: ReadBudget, findings: Findings
) -> Sheet:
    """The longest sheet, unless another one looks like bars too."""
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
    spec = replace(spec, encoding="utf-8")
    sheet = read_text(name, text.getvalue().encode(), spec, budget, findings)
    return replace(sheet, format="spreadsheet")

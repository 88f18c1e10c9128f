"""From the bytes of a text file to UTF-8."""

import codecs
import re

from runner.data.read.unpack import damaged
from runner.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def to_utf8(name: str, data: bytes) -> bytes:
    """With each line ended by a line feed alone."""
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None)
    start = data[:400]
    if encoding is None and 0.4 < start.count(0) / len(start) <= 0.5:
        encoding = "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
    if encoding or not data.isascii():
        try:
            text = data.decode(encoding or "utf-8")
        except UnicodeDecodeError as error:
            if encoding:
                raise damaged(name, f"it is not valid {encoding.upper()}") from error
            text = data.decode("cp1252", errors="replace")
        data = text.replace("\ufeff", "").encode()
    if b"\0" in data:
        if re.search(rb"[\1-\10\16-\32]", data[:1000]) or data.startswith(b"\0"):
            raise InputError(
                f"{name} is damaged, or is not a Parquet, Feather, DBN or CSV file.\n"
                "Export the bars in one of those formats."
            )
        line = data.count(b"\n", 0, data.index(0)) + 1
        raise damaged(name, f"line {line:,} has zero bytes, which text never has")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data.removesuffix(b"\x1a")

"""From the bytes of a text file to UTF-8."""

import re

from charset_normalizer import from_bytes

from runner.errors import InputError

# A table of numbers has too few words to tell more encodings apart, or to pass for tidy text.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_ENCODINGS += [_GBK := "gb18030"]
# An accented letter also passes for GBK, as a Chinese character that stands alone within a word.
_ACCENT = re.compile(r"[A-Za-z][^\0-\x7f][A-Za-z]")


def to_utf8(name: str, data: bytes) -> bytes:
    """The text, with line feeds as its line ends, and without the marks that editors add."""
    readings = from_bytes(data, threshold=1, cp_isolation=_ENCODINGS)
    sound = (r for r in readings if r.encoding != _GBK or not _ACCENT.search(str(r)))
    # Best first, but hardly any other text is valid UTF-8 by chance.
    text = min(sound, key=lambda r: r.encoding != "utf_8" or "\0" in str(r), default=None)
    if text is None or "\0" in str(text):
        raise InputError(
            f"{name} is truncated or damaged, or is not a Parquet, Feather, DBN or CSV file: it "
            "has zero bytes or others that text never has.\nExport it again, in such a format."
        )
    lines = str(text).replace("\r\n", "\n").replace("\r", "\n")
    return lines.replace("\ufeff", "").removesuffix("\x1a").encode()

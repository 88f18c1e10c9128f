"""What a symbol or a file's name says: the product, the contract month, or a spread."""

import re
from dataclasses import dataclass
from functools import lru_cache

from runner.market.spec import DatasetSpec

_CODES = "FGHJKMNQUVXZ"
MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_ROOT = r"(?P<root>\d?[A-Z][A-Z0-9]{0,3}?)"
_CONTRACTS = (
    rf"{_ROOT}[._ ]?(?P<month>[{_CODES}])(?P<year>20\d\d|\d\d?)",  # ESZ4, ES_Z24
    rf"{_ROOT}[ _](?P<month>0[1-9]|1[0-2])-(?P<year>\d\d)",  # ES 12-24
    rf"{_ROOT}[ _-]?(?P<month>{'|'.join(MONTHS)})[ ']?(?P<year>20\d\d|\d\d)",  # ES DEC24
    rf"{_ROOT}[ _-](?P<year>20\d\d)(?P<month>0[1-9]|1[0-2])",  # ES-202412
)
_CONTINUOUS = rf"{_ROOT}(\.[CNV]\.\d+|\.FUT|\d!|=F|\.F|#C?|\.[CD]|1 (INDEX|COMDTY|CURNCY))"
_VENUE = r"(X?CME(_MINI)?|X?CBO?T(_MINI)?|NYMEX|COMEX|GLOBEX|GLBX|EUREX|ICE\w*)"
_TRIMMINGS = rf"^({_VENUE}(_DL)?:|(CON\.)?F\.US\.|[@/])|[-.:@ _]({_VENUE}|INDEX|COMDTY|CURNCY)$"
# Other vendors' names for the same futures.
_ALIASES = {"EP": "ES", "ENQ": "NQ", "EU6": "6E", "E6": "6E", "EC": "6E", "TY": "ZN", "TYA": "ZN"}
# Roots that are taken for a product when they stand alone in a file's name.
_WELL_KNOWN = "ES NQ YM RTY MES MNQ MYM M2K 6E 6B 6J 6A 6C M6E ZN ZB ZF ZT CL MCL NG GC MGC SPY QQQ"


@dataclass(frozen=True)
class Symbol:
    root: str
    month: int = 0  # 1 to 12 for one contract
    year: str = ""  # as written: "4", "24" or "2024"
    future: bool = False
    spread: bool = False  # or an option, or any other strategy


@lru_cache(maxsize=65_536)
def parse_symbol(text: str) -> Symbol:
    """A symbol's product and contract, in any vendor's spelling."""
    written = text.strip().upper()[:80]
    bare = re.sub(_TRIMMINGS, "", written)
    for pattern in _CONTRACTS:
        if match := re.fullmatch(pattern, bare):
            return _contract(match)
    if match := re.fullmatch(_CONTINUOUS, bare) or re.fullmatch(_CONTINUOUS, written):
        return Symbol(_ALIASES.get(match["root"], match["root"]), future=True)
    submissions = re.match(rf"{_CONTRACTS[0]}( ?[-/:] ?\w*[{_CODES}]\d| [CP]\d)", bare)
    # ESZ4-ESH5, ES:BF Z4-H5-M5, UD:ZN: TL 0219823765, NOB 05-02 U4
    if match := submissions or re.match(rf"{_ROOT}(:\w\w[ :]| \d\d-\d\d [{_CODES}]\d)", bare):
        return Symbol(_ALIASES.get(match["root"], match["root"]), future=True, spread=True)
    if written.startswith(("@", "/", "F.US.")):
        return Symbol(_ALIASES.get(bare, bare), future=True)
    return Symbol(bare)


@lru_cache(maxsize=65_536)
def symbol_in_name(path: str, any_root: bool = False) -> str | None:
    """The contract or well-known product in a file's name, such as ESZ24 or ES.

    With `any_root`, also a contract of another product, if its year has two digits or more.
    """
    name = path.rpartition("/")[2].upper()
    known = _WELL_KNOWN.split()
    for pattern in _CONTRACTS:
        for match in re.finditer(rf"(?<![A-Z0-9])(?=({pattern})(?![A-Z0-9]))", name):
            # ES_M1 is minute bars, and ES_202401 a month of them; neither is a contract.
            plain = re.fullmatch(r"\w+[._ ][MH]\d\d?|\w+[ _-](20\d{4}|[A-Z]{3}.*)", match[1])
            counts = _contract(match).root in known or (any_root and len(match["year"]) > 1)
            if counts and not plain:
                return match[1]
    words = (re.sub(r"\d!$", "", word) for word in re.findall(r"[A-Z0-9!]+", name))
    return next((word for word in words if word in known), None)


def root_in_name(path: str) -> str | None:
    """The product, such as ES, that a file's name gives."""
    symbol = symbol_in_name(path)
    return parse_symbol(symbol).root if symbol else None


def dataset_root(spec: DatasetSpec) -> str | None:
    """The product that the dataset is named after, if its name is as short as a root."""
    return spec.name.upper() if re.fullmatch(r"[A-Za-z0-9]{1,3}", spec.name) else None


def wanted_root(spec: DatasetSpec) -> str | None:
    """The product that the config asks for."""
    return parse_symbol(spec.symbol).root if spec.symbol else dataset_root(spec)


def month_number(text: str) -> int:
    """1 to 12, from 03, H or MAR."""
    names = _CODES if len(text) == 1 else MONTHS
    return int(text) if text.isdigit() else names.index(text) + 1


def _contract(match: re.Match[str]) -> Symbol:
    month = month_number(match["month"])
    return Symbol(_ALIASES.get(match["root"], match["root"]), month, match["year"], future=True)

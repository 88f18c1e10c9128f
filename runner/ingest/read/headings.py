"""What a column's name says that it holds."""

import re
from dataclasses import dataclass
from functools import lru_cache

from runner.ingest.read.spelling import REGIONS, fold
from runner.market.bars import PRICES

# Within a role, an earlier word wins over a later one. Only the words before "|" count as part of
# a longer name, such as "bid_open"; the others must stand alone.
_WORDS = {
    "open": """open opening o | first eroffnung eroffn erster ouverture ouv apertura abertura
        otwarcie acilis открытие откр 开盘 开盘价 始値 시가""",
    "high": """high h | highest hi max maximum hoch hochst haut plushaut maximo maxima massimo alto
        hoog najwyzszy yuksek максимум макс 最高 最高价 高値 고가""",
    "low": """low l | lowest lo min minimum tief tiefst bas plusbas minimo minima bajo laag
        najnizszy dusuk минимум мин 最低 最低价 安値 저가""",
    "close": """close closing c last | latest schluss schlusskurs zuletzt letzter cloture fermeture
        dernier cierre ultimo chiusura fechamento slot zamkniecie ostatnio kapanis закрытие цена
        收盘 收盘价 終値 종가 settle settlement price""",
    "volume": """volume vol v quantity qty | traded stuck stuecke volumes volumen volumi wolumen
        umsatz hacim объем 成交量 出来高 거래량 size contracts shares tickvol tickvolume""",
    "time": """timestamp datetime ts time date start begin end unix epoch | t dt d day stamp period
        gmt utc hour minute index datum zeit uhrzeit zeitstempel fecha hora heure data ora orario
        czas godzina tijd tarih дата время 日期 时间 日付 時刻 日時 날짜""",
    "symbol": """contract symbol ticker | sym instrument security pair product code ric root symbole
        simbolo тикер""",
}
_ROLES = {
    fold(word): (role, rank, "|" in words.split()[rank:])
    for role, words in _WORDS.items()
    for rank, word in enumerate(words.split())
}
_FILLER = {"price", "px", "prc", "bar", "candle", "value", "kurs", "cours", "precio", "de", "the"}
_FILLER |= {"usd", "eur", "points", "pts"}
# Words that come with no mark between them, as in "bidopen", "HIGHPRICE" and "totalvolume".
_GLUED = "open|high|low|close|last|price|px|bid|ask|mid|adj|total|tick|trade|real|bar|start|end"
_GLUED += "|date|timestamp|time|utc|volume"
_IDS = {"instrumentid", "productid", "contractid", "conid", "securityid", "contractmonth"}
_IDS |= {"expiry", "expiration", "expirydate", "expirationdate", "maturity", "deliverymonth"}
_ZONES = {"utc": "UTC", "gmt": "UTC", "cet": "Europe/Berlin", "eet": "Europe/Athens"}
_ZONES |= dict.fromkeys(("et", "est", "edt", "eastern", "ny"), REGIONS["ET"])
_ZONES |= dict.fromkeys(("ct", "cst", "cdt", "central", "chicago"), REGIONS["CT"])


@dataclass(frozen=True)
class Heading:
    role: str | None  # one of _WORDS, or "id" for a contract's number or month
    rank: int = 0
    rest: tuple[str, ...] = ()  # its other words: "bid" in "bid_open"

    @property
    def is_plain(self) -> bool:
        """Whether its other words leave its meaning alone, as in "raw_symbol"."""
        return set(self.rest) <= {"raw", "local", "name", "code"}


@lru_cache(maxsize=4096)
def heading(name: str) -> Heading:
    """What a column's name says that it holds."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"^\d+[a-z]?\. ", "", name[:100]))
    words = re.findall(r"[^\W_]+|%", fold(spaced))
    joined = "".join(words)
    if joined in _IDS:
        return Heading("id")
    if joined in _ROLES:
        return Heading(*_ROLES[joined][:2])
    if re.fullmatch(f"({_GLUED})+", joined):
        words = re.findall(_GLUED, joined)
    words = [word for word in words if word not in _FILLER]
    known = [(*_ROLES[w], w) for w in words if w in _ROLES and (_ROLES[w][2] or len(words) == 1)]
    if not known:
        return Heading(None, 0, tuple(words))
    # "close time" is a time, "last volume" a volume, and "6E=F High" or "C Open" not a close.
    order = {"time": 0, "volume": 1}
    role, rank, _, _ = min(known, key=lambda k: (len(k[3]) == 1, order.get(k[0], 2), k[1]))
    own = {w for r, _, _, w in known if r == role and w not in ("start", "begin", "end")}
    own -= {word for word in own if len(word) == 1 and len(own) > 1}
    return Heading(role, rank, tuple(word for word in words if word not in own))


def count_prices(names: list[str]) -> int:
    """Count the prices that a header names."""
    return len({heading(name).role for name in names[:2000]} & set(PRICES))


def zone_of(name: str) -> str | None:
    """The zone in a name such as "Time (ET)" or "date UTC+2"."""
    if match := re.search(r"(?:UTC|GMT) ?[+-]\d\d?(?::?\d\d)?", name.upper()):
        return match[0].replace(" ", "")
    if match := re.search(r"(?:America|Europe|Asia|Australia|US)/\w+", name):
        return match[0]
    words = [word for word in re.findall(r"[a-z]+", name.lower()) if word != "time"]
    if words[1:2] == ["et"] and words[2:]:  # "Date et heure"
        return None
    return next((_ZONES[word] for word in words if word in _ZONES), None)

"""Requests to a provider's JSON API, with the pauses that it asks for."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from runner.cloud.providers.market import AccountError, UnconfirmedError
from runner.errors import OutageError, RejectedError

_ANSWER_SECONDS = 20
_PAUSES = (1, 2, 4, 8)
_LONGEST_PAUSE = 30


class StatusError(OutageError):
    """The provider answered, and said no."""

    def __init__(self, text: str, status: int = 0) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True)
class RestClient:
    title: str
    address: Callable[[], str]
    key: Callable[[], str]
    # The error for an answer that only this provider gives. The request is then not repeated.
    explain: Callable[[int, str], Exception | None] = lambda status, said: None

    def call(
        self, method: str, path: str, query: Mapping[str, Any] | None = None, body: Any = None
    ) -> Any:
        """Return the answer's JSON. A request that may have rented something is not repeated."""
        import urllib.request  # every command loads this file, and few need HTTP
        from http.client import HTTPException

        url = self.address() + path + (f"?{urlencode(query)}" if query else "")
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", "User-Agent": "spotswarm"}
        request = urllib.request.Request(url, data, headers, method=method)
        request.add_unredirected_header("Authorization", f"Bearer {self.key()}")
        pauses = iter(_PAUSES)
        while True:
            try:
                with urllib.request.urlopen(request, timeout=_ANSWER_SECONDS) as answer:
                    return json.loads(answer.read() or "null")
            except urllib.error.HTTPError as error:
                said = " ".join(error.read().decode(errors="replace").split())[:300]
                if known := self.explain(error.code, said):
                    raise known from None
                repeatable = error.code == 429 or (error.code >= 500 and body is None)
                if not repeatable or (pause := next(pauses, None)) is None:
                    raise self._refusal(error.code, said) from None
                asked = error.headers.get("Retry-After", "")
                time.sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdigit() else pause)
            except (OSError, HTTPException, ValueError) as error:
                raise UnconfirmedError(f"{self.title} did not answer: {error}.") from None

    def ensure(self, method: str, path: str, body: Any = None, *, already: int) -> None:
        """Make a change. The status `already` means that it was made before, and is no error."""
        try:
            self.call(method, path, body=body)
        except StatusError as error:
            if error.status != already:
                raise

    def _refusal(self, status: int, said: str) -> Exception:
        if status == 401:
            return RejectedError(f"{self.title} does not accept your API key.")
        if status == 402:
            return AccountError(f"Your {self.title} account has too little credit. Add some.")
        text = f"{self.title} answered {status}: {said}"
        return UnconfirmedError(text) if status >= 500 else StatusError(text, status)

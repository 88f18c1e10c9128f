"""How a search on Ray talks with its trials: through the cluster's key-value store.

Tune's own reports hold a trial up until the driver answers, and go only one way.
"""

import pickle
import time
import uuid
from collections.abc import Mapping
from typing import Any

from ray.experimental import internal_kv

from runner.search.algorithms.pruning import Rival
from runner.search.messages import Report

_STOP_POLL_SECONDS = 0.25


class Mailbox:
    """The keys of one search: `stop`, `rivals`, and an order and a report for each Tune trial."""

    def __init__(self) -> None:
        self._prefix = f"spotswarm-{uuid.uuid4().hex}/"

    def put(self, key: str, value: object) -> None:
        internal_kv._internal_kv_put(self._prefix + key, pickle.dumps(value))

    def get(self, key: str) -> Any:
        data = internal_kv._internal_kv_get(self._prefix + key)
        return None if data is None else pickle.loads(data)

    def clear(self) -> None:
        internal_kv._internal_kv_del(self._prefix, del_by_prefix=True)


class MailboxLink:
    def __init__(self, mailbox: Mailbox, tune_id: str) -> None:
        self._mailbox, self._tune_id = mailbox, tune_id
        self._asked, self._should_stop = 0.0, False

    def report(self, report: Report) -> None:
        self._mailbox.put(f"report/{self._tune_id}", report)

    def rivals(self) -> Mapping[int, Rival]:
        rivals: Mapping[int, Rival] = self._mailbox.get("rivals")
        return rivals

    def should_stop(self) -> bool:
        if time.monotonic() - self._asked > _STOP_POLL_SECONDS:
            self._asked, self._should_stop = time.monotonic(), bool(self._mailbox.get("stop"))
        return self._should_stop

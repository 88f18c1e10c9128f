"""A progress bar in a notebook's cell. It needs no widgets."""

import sys
from html import escape
from typing import Any


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class NotebookBar:
    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, share: float, text: str) -> None:
        """Draw it, or replace what was drawn."""
        html = f'<progress value="{min(share, 1):.3f}"></progress> {escape(text)}'
        forms = {"text/html": html, "text/plain": text}
        if self._handle is None:
            display = sys.modules["IPython.display"].display
            self._handle = display(forms, raw=True, display_id=True)
        else:
            self._handle.update(forms, raw=True)

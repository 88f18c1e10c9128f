"""The pages of the manual, taken apart into their commands, code and links."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from tests.drive import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"(?m)^ *```(\w*)\n((?s:.*?))^ *```$|(?<=\n\n)((?:^    .*\n)+)")


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    def commands(self):
        """Each as a list of words. Nothing is expanded."""
        found = []
        for line in self.text.replace("\\\n", " ").splitlines():
            found.append([])
            for word in shlex.split(line, comments=True):
                found.append([]) if word in ("&&", "|") else found[-1].append(word)
        return [words for words in found if words]


def blocks(page: Path):
    """An indented block counts as shell, unless it is a drawing or a formula."""
    for language, fenced, indented in _BLOCK.findall(page.read_text()):
        if indented:
            language = "sh" if indented.isascii() else "text"
        yield Block(language, fenced or indented)


def prose(page: Path):
    return _BLOCK.sub("", page.read_text())


def spans(text):
    """What stands in backticks."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text)]


def links(page: Path):
    """Each relative link, as a file and the anchor in it."""
    for target in re.findall(r"\]\(([^)]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path if path else page), anchor


def anchors(page: Path):
    titles = re.findall(r"(?m)^#+ (.*)$", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

"""The README, the changelog and the manual, as a Markdown parser reads them."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", *MANUAL, ROOT / "CHANGELOG.md"]


class Block(NamedTuple):
    language: str
    mark: str
    """What follows the language."""
    code: str
    file: str | None
    """The name under which the paragraph before it says to save it."""
    place: str

    def lines(self):
        """Each command, as its words."""
        joined = self.code.replace("\\\n", " ")
        return list(filter(None, (shlex.split(line, comments=True) for line in joined.splitlines())))


def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def blocks(page):
    found, before = [], ""
    for token in _tokens(page):
        if token.type in ("fence", "code_block"):
            language, _, mark = token.info.partition(" ")
            saved = re.search(r"save\s+this\s+as\s+`([^`]+)`:$", before, re.IGNORECASE)
            place = f"{page.name}:{token.map[0] + 1}"
            found.append(Block(language, mark, token.content, saved and saved[1], place))
        before = token.content or before
    return found


def quoted(page):
    """What the prose has in backticks."""
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    return [token.attrs[key] for token in _inline(page) for key in ("href", "src") if key in token.attrs]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = _tokens(page)
    headings = [tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

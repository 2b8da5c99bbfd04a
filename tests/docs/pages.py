"""The manual's pages, and the blocks of code in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("README.md", "CHANGELOG.md", "examples/*.md", "docs/**/*.md")
    for path in ROOT.glob(pattern)
)
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PROMISE = re.compile(r"The (reply|output|refusal) holds (.*?)(?:\.\s|\.$)(?=[^`]*(`[^`]*`[^`]*)*$)")


@dataclass(frozen=True)
class Block:
    page: str
    language: str
    code: str
    text_after: str

    @property
    def is_refused(self):
        return self.text_after.startswith("The refusal holds")

    @property
    def promises(self):
        """From "The reply holds `a`, …" after the block: `a`, and any JSON in that sentence."""
        found = PROMISE.match(self.text_after)
        quotes = re.findall(r"`(.*?)`", found[2]) if found else []
        return quotes[:1] + [quote for quote in quotes[1:] if quote.startswith('"')]


def text_of(page):
    return (ROOT / page).read_text()


def prose_of(page):
    return FENCE.sub("", text_of(page))


def blocks_of(page):
    parts = FENCE.split(text_of(page))[1:]
    return [
        Block(page, language, code, " ".join(after.split()))
        for language, code, after in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    ]


BLOCKS = [block for page in PAGES for block in blocks_of(page)]

"""Turning a file's bytes into UTF-8."""

import codecs
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import chardet

from chainrule.errors import InvalidInput, option_fix, quoted
from chainrule.formats.unpacking import first_bytes
from chainrule.limits import MB
from chainrule.tabular.reading.source import warning

_SAMPLE_BYTES = 16 * MB
_OTHER_ENCODING = option_fix("Read it in another encoding", encoding=None)
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Without cp1250, which chardet often prefers for French or Spanish text in cp1252.
_CODE_PAGES = ("cp1252", "cp1251", "cp1253", "cp932", "cp949", "gb18030")


@dataclass
class Text:
    path: Path
    encoding: str
    warnings: list[dict[str, Any]]


def read_text(source: Path, scratch: Path, named: str | None) -> Text:
    """`source` itself if it is plain UTF-8, or else a copy that is."""
    sample = first_bytes(source, _SAMPLE_BYTES)
    encoding = named or _encoding_of(sample)
    pieces = _decoded(source, encoding)
    if encoding == "utf-8" and not sample.startswith(codecs.BOM_UTF8):
        # Decode the whole file, only to raise an error at any invalid byte.
        deque(pieces, maxlen=0)
        return Text(source, encoding, [])
    path = scratch / "utf-8"
    with path.open("w", encoding="utf-8", newline="") as copy:
        copy.write(next(pieces, "").removeprefix("\ufeff"))
        copy.writelines(pieces)
    is_guess = not named and encoding in _CODE_PAGES
    return Text(path, encoding, [_guessed_encoding_warning(sample, encoding)] if is_guess else [])


def _encoding_of(sample: bytes) -> str:
    found = chardet.detect(
        sample,
        max_bytes=len(sample) + 1,
        include_encodings=_UNICODE + _CODE_PAGES,
        compat_names=False,
    )["encoding"]
    return found if found and found != "ascii" else "utf-8"


def _guessed_encoding_warning(sample: bytes, encoding: str) -> dict[str, Any]:
    words = map(re.Match.group, re.finditer(r'[^\t\r\n ,;"]+', sample.decode(encoding, "replace")))
    example = next((word for word in words if not word.isascii()), "")
    cause = f"The file is not Unicode, and was read as {encoding}, which gives {quoted(example)}."
    return warning("guessed_encoding", cause, fixes=[_OTHER_ENCODING])


def _decoded(source: Path, encoding: str) -> Iterator[str]:
    with source.open("rb") as file:
        try:
            yield from codecs.iterdecode(iter(partial(file.read, MB // 4), b""), encoding)
        except UnicodeError as error:
            unread = len(error.object) - error.start if isinstance(error, UnicodeDecodeError) else 0
            raise InvalidInput(
                f"Line {_line_at(source, file.tell() - unread)} is not valid {encoding} text. Save "
                "the file as UTF-8, or name its encoding, such as cp1252.",
                fixes=[_OTHER_ENCODING],
                code="bad_encoding",
                field="encoding",
            ) from None


def _line_at(source: Path, position: int) -> int:
    with source.open("rb") as file:
        sizes = (min(MB, position - start) for start in range(0, position, MB))
        return 1 + sum(file.read(size).count(b"\n") for size in sizes)

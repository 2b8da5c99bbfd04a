"""Turning a file's bytes into UTF-8."""

import codecs
import json
import re
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from chainrule.errors import InvalidInput, quoted
from chainrule.formats.unpacking import first_bytes
from chainrule.limits import MB
from chainrule.tabular.reading.source import warning

_CHUNK = MB // 4
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1253", "cp932", "cp949", "gb18030")
# A few accents fit every code page about equally, and the Western one is by far the commonest.
_CONVINCING = 0.12


@dataclass
class Text:
    path: Path
    encoding: str
    warnings: list[dict[str, Any]] = field(default_factory=list)


class _Undecodable(InvalidInput):
    def __init__(self, encoding: str, line: int, chunk: bytes) -> None:
        super().__init__(
            f"Line {line} is not valid {encoding} text. Name the file's encoding with the option "
            "`encoding`, as in encoding=cp1252, or save it as UTF-8.",
            code="bad_encoding",
            field="encoding",
        )
        self.chunk = chunk


def read_text(source: Path, scratch: Path, encoding: str | None) -> Text:
    """`source` itself if it is plain UTF-8, or else a copy that is."""
    marked = json.detect_encoding(first_bytes(source, 4))
    if encoding in (None, "utf-8") and marked == "utf-8":
        try:
            _decode(source, "utf-8", None)
            return Text(source, "utf-8")
        except _Undecodable as error:
            if encoding:
                raise
            return _read_code_page(source, scratch, error.chunk)
    return _transcode(source, scratch, encoding or marked)


def _read_code_page(source: Path, scratch: Path, chunk: bytes) -> Text:
    import chardet  # Slow to import, and rarely needed.

    # Only words with bytes beyond ASCII tell code pages apart.
    words = [word for word in dict.fromkeys(re.split(rb'[\s,;"]+', chunk)) if not word.isascii()]
    found = chardet.detect(
        b" ".join(words[:2000]), include_encodings=_CODE_PAGES, compat_names=False
    )
    encoding = (found["confidence"] >= _CONVINCING and found["encoding"]) or "cp1252"
    text = _transcode(source, scratch, encoding)
    message = (
        f"The file is not Unicode, and was read as {encoding}, which gives "
        f"{quoted(words[0].decode(encoding, 'replace'))}. If that is wrong, upload it again with "
        "the option `encoding`."
    )
    text.warnings.append(warning("guessed_encoding", message))
    return text


def _transcode(source: Path, scratch: Path, encoding: str) -> Text:
    path = scratch / "utf-8"
    with path.open("wb") as copy:
        _decode(source, encoding, copy)
    return Text(path, encoding)


def _decode(source: Path, encoding: str, copy: IO[bytes] | None) -> None:
    decoder = codecs.getincrementaldecoder(encoding)()
    with source.open("rb") as file:
        for index, chunk in enumerate(chain(iter(partial(file.read, _CHUNK), b""), [b""])):
            if not copy and chunk.isascii() and not decoder.getstate()[0]:
                continue
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeError as error:
                position = index * _CHUNK + getattr(error, "start", 0)
                undecoded = getattr(error, "object", chunk)
                raise _Undecodable(encoding, _line_at(source, position), undecoded) from None
            if copy:
                copy.write((text if index else text.removeprefix("\ufeff")).encode())


def _line_at(source: Path, position: int) -> int:
    with source.open("rb") as file:
        sizes = (min(MB, position - start) for start in range(0, position, MB))
        return 1 + sum(file.read(size).count(b"\n") for size in sizes)

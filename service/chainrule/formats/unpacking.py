"""Decompressing uploads to scratch files, within a bound."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chainrule.errors import InvalidInput
from chainrule.limits import DECOMPRESSED_BYTES, GB, MB, check_limit

GZIP_SIGNATURE = b"\x1f\x8b"
ZIP_SIGNATURE = b"PK\x03\x04"

# A file that is nearly all repetition could fill the disk long before the absolute limit.
_HIGHEST_RATIO = 200


def first_bytes(path: Path, count: int = 8) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def check_expansion(size: int, packed_size: int) -> None:
    limit = min(DECOMPRESSED_BYTES, max(GB, _HIGHEST_RATIO * packed_size))
    check_limit(
        size, limit, "The size in bytes after decompression", "Send less, or send it uncompressed."
    )


def damaged(kind: str, cause: object) -> InvalidInput:
    return InvalidInput(
        f"The {kind} file is damaged or incomplete: {str(cause)[:200].rstrip('.')}. "
        "Upload all of it.",
        advice="With curl, use --data-binary and not -d.",
        code="unreadable_file",
    )


def gunzipped(source: Path, scratch: Path) -> Path:
    """`source` itself, or its decompressed copy in the folder `scratch`."""
    if first_bytes(source, 2) != GZIP_SIGNATURE:
        return source
    plain = scratch / f"{source.name}.plain"
    with source.open("rb") as packed, gzip.open(packed) as stream, plain.open("wb") as copy:
        try:
            while block := stream.read(MB):
                check_expansion(copy.tell() + len(block), packed.tell())
                copy.write(block)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise damaged("gzip", error) from None
    return plain


@contextmanager
def open_zip(source: Path) -> Iterator[zipfile.ZipFile]:
    """An archive of bounded size. zipfile never gives more bytes than a member declares."""
    try:
        with zipfile.ZipFile(source) as archive:
            members = archive.infolist()
            check_expansion(sum(member.file_size for member in members), source.stat().st_size)
            for member in members:
                # zipfile unpacks the other methods without a bound on each read.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise damaged("zip", "it is compressed with a method other than deflate")
                if member.header_offset < 0:
                    raise damaged("zip", "its directory points outside it")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise damaged("zip", error) from None

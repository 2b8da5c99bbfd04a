"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from chainrule.formats.unpacking import check_expansion, damaged
from chainrule.tabular.cells import Cells, as_text
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.source import Source, check_width
from chainrule.tabular.table import ARROW_TYPES

_BLOCK_CELLS = 1_000_000


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise damaged("Parquet", error) from None


def open_parquet(path: Path, options: ReadOptions) -> Source:
    from pyarrow.parquet import ParquetFile  # Slow to import.

    options.refuse("Parquet", "header", "delimiter", "encoding", "sheet", "skip", "footer")
    packed_size = path.stat().st_size
    with _reported(), ParquetFile(path) as file:
        # pandas saves its row labels as a column.
        names = [name for name in file.schema_arrow.names if name != "__index_level_0__"]
        check_width(len(names))
        check_expansion(file.metadata.num_rows * len(names) * 8, packed_size)

    def blocks() -> Iterator[list[Cells]]:
        size = 0
        with _reported(), ParquetFile(path, pre_buffer=False) as file:
            for batch in file.iter_batches(max(1000, _BLOCK_CELLS // max(1, len(names)))):
                size += batch.nbytes
                check_expansion(size, packed_size)
                batch.validate(full=True)
                kept = [name != "__index_level_0__" for name in batch.schema.names]
                yield list(map(_simplified, compress(batch.columns, kept)))

    return Source(names, blocks, lambda row: f"row {row + 1}", {"format": "parquet"})


def _simplified(cells: pa.Array) -> Cells:
    """One of the few types that the other formats give."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _simplified(cells.dictionary_decode())
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        moments = cells.cast(ARROW_TYPES["date"], safe=False)
        pc.min_max(moments).as_py()  # Fails for years that Python cannot hold.
        return moments
    if pa.types.is_decimal(kind) or kind in (pa.float16(), pa.float32()):
        # Through text, so that 0.1 stays 0.1.
        return cells.cast(pa.string()).cast(pa.float64())
    if pa.types.is_integer(kind) or kind in (pa.float64(), pa.bool_()):
        return cells
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return cells.cast(pa.string())
    return pa.array(map(as_text, cells.to_pylist()), pa.string())

"""Parquet files. A few bytes can declare any amount of data, so a disposable process reads them."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from chainrule.formats.isolation import disposable_process
from chainrule.formats.unpacking import check_expansion
from chainrule.limits import MB
from chainrule.tabular.cells import Cells, as_text
from chainrule.tabular.reading.options import ReadOptions
from chainrule.tabular.reading.source import Source, check_request_size, check_width, no_rows

_BLOCK_CELLS = 500_000
_PANDAS_ROW_LABELS = "__index_level_"


def open_parquet(path: Path, scratch: Path, options: ReadOptions, is_request: bool) -> Source:
    options.refuse("Parquet", *options.LAYOUT)
    if is_request:
        _check_declared_size(path)
    unpacked = scratch / "unpacked"
    with disposable_process(seconds=60 + path.stat().st_size // MB) as call:
        names = call(unpack, path, unpacked)

    def blocks() -> Iterator[list[Cells]]:
        with pa.OSFile(str(unpacked)) as file:
            while file.tell() < file.size():
                yield from (batch.columns for batch in pa.ipc.open_stream(file))

    return Source(names, blocks, lambda row: f"row {row + 1}", {"format": "parquet"})


def _check_declared_size(path: Path) -> None:
    """Refuse an oversized request in this process, since a disposable one is slow to start."""
    from pyarrow.parquet import read_metadata

    # If the file is damaged, the disposable process reports that.
    with suppress(pa.ArrowException, OSError):
        footer = read_metadata(path)
        check_request_size(footer.num_rows, footer.num_columns)


def unpack(path: str, destination: str) -> list[str]:
    """Write each block as an Arrow stream, and give the column names."""
    from pyarrow.parquet import ParquetFile  # Slow to import.

    packed_size = Path(path).stat().st_size
    # In nanoseconds, the old INT96 timestamps would wrap around past the year 2262.
    opened = ParquetFile(path, pre_buffer=False, coerce_int96_timestamp_unit="ms")
    with opened as file, pa.OSFile(destination, "w") as sink:
        names = file.schema_arrow.names
        kept = [
            index for index, name in enumerate(names) if not name.startswith(_PANDAS_ROW_LABELS)
        ]
        if not kept or not file.metadata.num_rows:
            raise no_rows()
        check_width(len(kept))
        check_expansion(file.metadata.num_rows * len(kept), packed_size)
        for batch in file.iter_batches(max(1000, _BLOCK_CELLS // len(kept)), use_threads=False):
            batch.validate(full=True)
            block = pa.record_batch({str(index): _simplified(batch[index]) for index in kept})
            check_expansion(sink.tell() + block.nbytes, packed_size)
            with pa.ipc.new_stream(sink, block.schema) as writer:
                writer.write_batch(block)
    return [names[index] for index in kept]


def _simplified(cells: pa.Array) -> pa.Array:
    """Convert the cells to one of the few Arrow types that the other readers produce."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _simplified(cells.dictionary_decode())
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        moments = cells.cast(pa.timestamp("ms", getattr(kind, "tz", None)), safe=False)
        pc.min_max(moments).as_py()  # Fails for years that Python cannot hold.
        return moments
    # Databases store ids as such decimals, with more digits than a float holds.
    if pa.types.is_decimal(kind) and kind.scale == 0:
        # Databases keep ids so, with more digits than a float has.
        return cells.cast(pa.string())
    if pa.types.is_decimal(kind) or kind in (pa.float16(), pa.float32()):
        # Convert through text, so that 0.1 does not become 0.10000000149.
        return cells.cast(pa.string()).cast(pa.float64())
    if pa.types.is_integer(kind) or kind in (pa.float64(), pa.bool_()):
        return cells
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return cells.cast(pa.string())
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        # Hive and Impala store text as binary.
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.string())
    return pa.array(map(as_text, cells.to_pylist()), pa.string())

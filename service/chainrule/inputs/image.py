"""A column of photos, each decoded to pixels of one shape."""

import base64
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa

from chainrule.computed import computed
from chainrule.engine.graph import Graph
from chainrule.engine.layers import Resizing
from chainrule.errors import InvalidInput, quoted
from chainrule.formats.images import decode
from chainrule.inputs.base import RichFeature
from chainrule.tabular.reading.photos import FILE, IMAGE
from chainrule.tabular.table import Table

Pixels = Literal["0..255", "0..1", "-1..1"]


@dataclass(frozen=True, eq=False)
class Image(RichFeature):
    kind = "image"

    # Height and width, and then 1 or 3 channels, or no such axis for grey.
    shape: tuple[int, ...] = ()
    pixels: Pixels = "0..255"

    @classmethod
    def for_network(cls, graph: Graph, pixels: Pixels | None, size: tuple[int, ...] = ()) -> Self:
        """The feature that suits the user's network. `size` fills in an open height and width."""
        shape = graph.input_shapes[0] if graph.has_input_shape else (None, None, 3)
        resizing = (layer for layer in graph.layers.values() if isinstance(layer, Resizing))
        size = next(((layer.height, layer.width) for layer in resizing), size)
        shape = tuple(
            given or own
            for given, own in zip(shape, (*(size or (None, None)), 3, None), strict=False)
        )
        if graph.inputs[1:] or len(shape) < 2 or None in shape or shape[2:] not in ((), (1,), (3,)):
            raise InvalidInput(
                "A network for photos has one input, shaped [height, width, 3], or with 1 for "
                f"grey. This one takes {list(shape)}.",
                code="shape_mismatch",
            )
        if pixels is None:
            raise InvalidInput(
                "Nothing says how this network wants its pixels, and a wrong guess would give "
                "wrong answers. Set pixels to 0..255, 0..1 or -1..1, as it was trained.",
                code="missing_pixels",
                field="pixels",
            )
        return cls(IMAGE, shape=shape, pixels=pixels)

    @property
    def input_names(self) -> list[str]:
        return []

    def decoded(self, cells: Any, subjects: list[str]) -> np.ndarray:
        """Decode the photos to uint8 pixels. `subjects` name them in error messages."""
        x = np.empty((len(subjects), *self.shape), np.uint8)
        for place, cell, subject in zip(x, cells, subjects, strict=True):
            place[:] = decode(cell.as_py() or b"", self.shape, subject)
        return x

    def scaled(self, x: np.ndarray) -> np.ndarray:
        if self.pixels == "0..255":
            return x
        return x / np.float32(255) if self.pixels == "0..1" else x / np.float32(127.5) - 1

    def of_table(self, table: Table, first_row: int = 0) -> np.ndarray:
        cells, rows = self.cells_in(table), range(first_row, first_row + table.rows)
        if FILE.name in table.names:
            return self.scaled(
                self.decoded(cells, list(map(quoted, table.arrow[FILE.name].to_pylist())))
            )
        return self.scaled(self.decoded(cells, [f"the photo in row {row}" for row in rows]))

    def cells_in(self, table: Table) -> pa.ChunkedArray:
        if table.photo_column is None:
            message = "This model takes photos. Send one, or a zip or a dataset of them."
            raise InvalidInput(message, code="wrong_dataset_kind")
        return table.arrow[table.photo_column.name]

    def decoded_on_demand(self, table: Table) -> np.ndarray:
        cells = self.cells_in(table)

        def make(rows: np.ndarray) -> np.ndarray:
            subjects = [f"the photo in row {row}" for row in rows.tolist()]
            return self.scaled(self.decoded(map(cells.__getitem__, rows.tolist()), subjects))

        return computed(table.rows, make)

    def as_bytes(self) -> Self:
        return replace(self, pixels="0..255")

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"size": list(self.shape), "pixels": self.pixels}

    @classmethod
    def from_json(cls, given: dict[str, Any]) -> Self:
        return super().from_json(given | {"shape": tuple(given["shape"])})


def file_in(instance: Any, row: int) -> bytes:
    value = instance.get(IMAGE.name, instance) if isinstance(instance, dict) else instance
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if isinstance(value, bytes):
        return value
    with suppress(ValueError):
        if isinstance(value, dict) and isinstance(value.get("b64"), str):
            return base64.b64decode("".join(value["b64"].split()), validate=True)
    raise InvalidInput(
        f'Row {row} has {quoted(value)}, and this model takes a photo. Send {{"b64": …}} with the '
        "file in Base64, or the file itself as the body.",
        code="invalid_value",
        field=f"instances.{row}",
    )

"""Doing only once what every epoch would do to a photo: decoding it, and a frozen base's work."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Protocol

import numpy as np

from chainrule.computed import computed
from chainrule.engine.graph.network import Network
from chainrule.engine.runtime.threads import parallel_map
from chainrule.formats.keras import write_architecture
from chainrule.holdout.fingerprints import digests
from chainrule.inputs import Image
from chainrule.model.examples import Examples, joined
from chainrule.steps import Pauses
from chainrule.tabular.table import Table

# Features are cached in files of many photos. Batches are small, so that the job can pause often.
_PHOTOS_PER_CACHE_FILE, _PHOTOS_PER_BATCH = 512, 8


class Cache(Protocol):
    """Files that outlast an attempt, so that a restart or another job need not compute them."""

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes) -> None: ...


class Photos:
    def __init__(self, trunk: Network | None, cache: Cache | None, scratch: Path | None) -> None:
        """`trunk` is the frozen start of the network, if it has one."""
        self._trunk, self._cache, self._scratch = trunk, cache, scratch
        self.done = 0

    def prepared(self, examples: Examples) -> Pauses[Examples]:
        """The examples with the trunk's features as inputs, or else with decoded pixels."""
        table, photo = examples.data, examples.preprocessing and examples.preprocessing.photo
        if not (photo and isinstance(table, Table)):
            return examples
        if self._trunk:
            shape = table.rows, *self._trunk.graph.output_shape
            x = yield from joined(self._features(self._trunk, photo, table), shape, self._scratch)
            return replace(examples, x=x)
        chunks = self._decoded(photo.as_bytes(), table, 0, table.rows)
        pixels = yield from joined(chunks, examples.x.shape, self._scratch, np.uint8)
        # Floats would take four times the room.
        scaled = computed(table.rows, lambda rows: photo.scaled(pixels[rows]))
        return replace(examples, x=pixels if photo.pixels == "0..255" else scaled)

    def _decoded(
        self,
        photo: Image,
        table: Table,
        start: int,
        stop: int,
        then: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> Iterator[np.ndarray]:
        """Each of the job's threads takes a few photos, since one photo's work is hard to share."""

        def some(first: int) -> np.ndarray:
            arrow = table.arrow.slice(first, min(_PHOTOS_PER_BATCH, stop - first))
            return then(photo.of_table(replace(table, arrow=arrow), first))

        for x in parallel_map(some, range(start, stop, _PHOTOS_PER_BATCH)):
            self.done += len(x)
            yield x

    def _features(self, trunk: Network, photo: Image, table: Table) -> Iterator[np.ndarray]:
        trunk_hash = hashlib.sha256(
            f"{photo.shape}{photo.pixels}{write_architecture(trunk.graph)}".encode()
        )
        trunk_hash.update(trunk.values.data)
        for start in range(0, table.rows, _PHOTOS_PER_CACHE_FILE):
            key, cells = (
                trunk_hash.copy(),
                photo.cells_in(table).slice(start, _PHOTOS_PER_CACHE_FILE),
            )
            key.update(digests(cells).data)
            name = f"features-{key.hexdigest()[:32]}.npy"
            if content := self._cache and self._cache.read(name):
                self.done += len(cells)
                yield np.load(BytesIO(content))
                continue
            parts = []
            for x in self._decoded(photo, table, start, start + len(cells), trunk.predict):
                parts.append(x)
                yield x
            if self._cache:
                np.save(file := BytesIO(), np.concatenate(parts))
                self._cache.write(name, file.getvalue())

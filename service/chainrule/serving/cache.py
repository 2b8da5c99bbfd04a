"""From a name to a loaded version, without a query or a file for each prediction."""

import time
from dataclasses import dataclass, field
from functools import cache
from multiprocessing import current_process
from threading import Condition, Lock
from typing import Any, NamedTuple

from cachetools import LRUCache, cached
from prometheus_client import Counter, Gauge
from sqlalchemy import Row

from chainrule import limits, registry
from chainrule.errors import NotFound
from chainrule.model.trained import TrainedModel
from chainrule.store import Store

_MOST_NAMES = 4096
# Weights take the size of their file, and JSON about this many times more as Python objects.
_JSON_GROWTH = 10

_loads = Counter("chainrule_model_loads", "Versions read into the model cache.", registry=None)
_cached_bytes = Gauge(
    "chainrule_model_cache_bytes",
    "Size of the versions in the model cache.",
    multiprocess_mode="livesum",
    registry=None,
)


class Served(NamedTuple):
    name: str
    number: int
    row: Row
    model: TrainedModel
    size: int


@dataclass(slots=True)
class _Answer:
    # Until when a request that arrives may rely on it, and the version that the name meant.
    latest: tuple[float, Any] = (0, None)
    asking: Lock = field(default_factory=Lock)


class _Loaded(LRUCache):
    def __setitem__(self, version_id: str, served: Served) -> None:
        super().__setitem__(version_id, served)
        # Every process that counts leaves a file behind, and helpers come and go.
        if current_process().name != "helper":
            _loads.inc()
            _cached_bytes.set(self.currsize)


class ModelCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._answers: dict[tuple[str, int | str | None], _Answer] = {}
        capacity = store.settings.model_cache_mb * limits.MB
        # A version larger than the cache displaces all others, rather than load for each request.
        loaded = _Loaded(capacity, lambda served: min(served.size, capacity))
        # Keyed by id, so a name that is deleted and made again never serves its old weights.
        self._load_once = cached(loaded, lambda row: row.id, condition=Condition())(self._load)

    def get(self, name: str, reference: int | str | None) -> Served:
        version = self._resolve(name, reference)
        try:
            return self._load_once(version)
        except NotFound:
            # It was deleted after the query, and the name may mean another version by now.
            return self._load_once(self._query(name, reference))

    def _resolve(self, name: str, reference: int | str | None) -> Row:
        arrived = time.monotonic()
        answer = self._answers.get((name, reference)) or _Answer()
        expires, version = answer.latest
        if arrived < expires:
            return version
        # One thread asks for all. If that takes long, its answer is not worth waiting for.
        is_asking = answer.asking.acquire(timeout=registry.FRESH_SECONDS)
        try:
            expires, version = answer.latest
            if arrived >= expires:
                expires = time.monotonic() + registry.FRESH_SECONDS
                version = self._query(name, reference)
                answer.latest = (expires, version)
                if len(self._answers) >= _MOST_NAMES:
                    self._answers.clear()
                self._answers[name, reference] = answer
            return version
        finally:
            if is_asking:
                answer.asking.release()

    def _query(self, name: str, reference: int | str | None) -> Row:
        with self._store.read() as tx:
            return registry.resolve_version(tx, name, reference)

    def _load(self, version: Row) -> Served:
        sizes = []

        def read(name: str) -> bytes:
            content = registry.read_version_file(self._store, version, name)
            sizes.append(len(content) * (_JSON_GROWTH if name.endswith(".json") else 1))
            return content

        model = TrainedModel.from_files(read)
        return Served(version.model, version.number, version, model, sum(sizes))


model_cache = cache(ModelCache)

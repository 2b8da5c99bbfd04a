"""A cache of loaded versions, so that most predictions need no query and read no file."""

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
# Weights take as much memory as their file. Parsed JSON takes about this many times its size.
_JSON_GROWTH = 10

_loads = Counter("chainrule_model_loads", "Versions read into the model cache.", registry=None)
_cached_bytes = Gauge(
    "chainrule_model_cache_bytes",
    "Size of the versions in the model cache.",
    multiprocess_mode="livesum",
    registry=None,
)


class Served(NamedTuple):
    """A loaded version. `size` is an estimate of its memory, in bytes."""

    name: str
    number: int
    row: Row
    model: TrainedModel
    size: int


@dataclass(slots=True)
class _Resolution:
    """The cached result of resolving a model name with a version number or alias."""

    # The expiry time, and the version's row. A request that arrives before that time may use it.
    latest: tuple[float, Any] = (0, None)
    query_lock: Lock = field(default_factory=Lock)


class _LruWithMetrics(LRUCache):
    def __setitem__(self, version_id: str, served: Served) -> None:
        super().__setitem__(version_id, served)
        # Each process that records a metric leaves a file behind, and helpers are short-lived.
        if current_process().name != "helper":
            _loads.inc()
            _cached_bytes.set(self.currsize)


class ModelCache:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._resolutions: dict[tuple[str, int | str | None], _Resolution] = {}
        capacity = store.settings.model_cache_mb * limits.MB
        # A version larger than the cache evicts all others, so it is not reloaded for each request.
        loaded = _LruWithMetrics(capacity, lambda served: min(served.size, capacity))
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
        resolution = self._resolutions.get((name, reference)) or _Resolution()
        expires, version = resolution.latest
        if arrived < expires:
            return version
        # One thread queries while the others wait. After FRESH_SECONDS, they query too.
        has_lock = resolution.query_lock.acquire(timeout=registry.FRESH_SECONDS)
        try:
            expires, version = resolution.latest
            if arrived >= expires:
                expires = time.monotonic() + registry.FRESH_SECONDS
                version = self._query(name, reference)
                resolution.latest = (expires, version)
                if len(self._resolutions) >= _MOST_NAMES:
                    self._resolutions.clear()
                self._resolutions[name, reference] = resolution
            return version
        finally:
            if has_lock:
                resolution.query_lock.release()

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

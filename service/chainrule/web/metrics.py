"""Prometheus metrics. The processes of one server add theirs up through shared files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from chainrule.errors import Unavailable
from chainrule.store import Store, tables

_JOB_STATUSES = ("queued", "running", "succeeded", "failed", "cancelled")

_requests = Counter(
    "chainrule_http_requests", "Requests answered.", ("method", "route", "status"), registry=None
)
_durations = Histogram(
    "chainrule_http_request_duration_seconds",
    "Time until the reply began.",
    ("route",),
    buckets=(0.0002, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
    registry=None,
)


@cache
def _series(method: str, route: str, status: int) -> tuple[Counter, Histogram]:
    return _requests.labels(method, route, status), _durations.labels(route)


def record_request(method: str, route: str, status: int, seconds: float) -> None:
    requests, durations = _series(method, route, status)
    requests.inc()
    durations.observe(seconds)


class _DatabaseCollector(Collector):
    """Counts read from the database, which are the same whichever process is asked."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def collect(self) -> Iterator[Metric]:
        counts = []
        with suppress(Unavailable):
            counts = list(self._counts())
        yield from counts
        yield GaugeMetricFamily("chainrule_database_up", "1 if it answers.", value=bool(counts))

    def _counts(self) -> Iterator[Metric]:
        status = tables.jobs.c.status
        with self.store.read() as tx:
            found = dict(tx.execute(select(status, func.count()).group_by(status)).all())
            jobs = GaugeMetricFamily("chainrule_jobs", "Stored jobs.", labels=["status"])
            for name in _JOB_STATUSES:
                jobs.add_metric([name], found.get(name, 0))
            yield jobs
            for table in (tables.datasets, tables.models, tables.versions):
                count = tx.scalar(select(func.count()).select_from(table))
                yield GaugeMetricFamily(f"chainrule_{table.name}", f"Stored {table.name}.", count)


def _forget_dead_processes() -> None:
    """Delete the gauges of dead processes, which are out of date. Their counters still count."""
    for path in Path(os.environ["PROMETHEUS_MULTIPROC_DIR"]).glob("gauge_live*.db"):
        pid = int(path.stem.rpartition("_")[2])
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            path.unlink(missing_ok=True)


def render_metrics(store: Store) -> bytes:
    _forget_dead_processes()
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    registry.register(_DatabaseCollector(store))
    return generate_latest(registry)

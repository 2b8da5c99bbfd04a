"""The Celery application and its processes. Its one task runs queued jobs until none is left."""

import mmap
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from billiard import current_process
from celery import Celery, signals
from celery.exceptions import SecurityWarning
from chainrule.engine.warm_up import warm_up
from threadpoolctl import ThreadpoolController

from chainrule.settings import Settings
from chainrule.store import Store
from chainrule.store.broker import QUEUE, TASK, broker_options
from chainrule_workers.attempts import run_attempt
from chainrule_workers.cores import Machine
from chainrule_workers.leases import OUTAGES, claim
from chainrule_workers.sweeper import Sweeper, tidy_forever

# Training gives way to serving when both want a core.
_NICENESS = 10


def run_worker(settings: Settings, children: int) -> None:
    """Run up to `children` jobs at once, until SIGTERM."""
    warm_up()
    worker = _Worker(settings)
    app = _celery_app(settings)
    app.task(name=TASK)(lambda: worker.run_queued_jobs())
    signals.worker_process_init.connect(worker.start_child)
    signals.worker_shutting_down.connect(worker.stop_children)
    # With a receiver here, Celery leaves our logging as it is.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # Its warning about root concerns pickled messages, and only JSON is accepted.
    warnings.simplefilter("ignore", SecurityWarning)
    quiet = dict.fromkeys(("quiet", "without_mingle", "without_gossip", "without_heartbeat"), True)
    app.Worker(concurrency=children, pool_cls="prefork", **quiet).start()


def _celery_app(settings: Settings) -> Celery:
    broker = broker_options(settings)
    app = Celery("chainrule")
    app.conf.update(
        broker_url=broker["hostname"],
        broker_transport=broker["transport"],
        broker_transport_options=broker["transport_options"],
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_default_queue=QUEUE,
        # SQL is the truth: leases replace acknowledgements, and rows replace results.
        task_acks_late=False,
        task_ignore_result=True,
        worker_enable_remote_control=False,
        # A busy worker must not sit on a call that an idle one could answer.
        worker_prefetch_multiplier=1,
        worker_disable_prefetch=broker["hostname"].startswith("redis"),
        worker_redirect_stdouts=False,
        worker_proc_alive_timeout=60,
    )
    return app


class _Worker:
    """Made in the parent and inherited by each child. The parent opens no store: a connection,
    or a lock that one holds, does not survive a fork."""

    store: Store

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._machine = Machine.detect(settings)
        self._blas = ThreadpoolController().select(user_api="blas")
        # Celery does not tell running tasks of a shutdown, so all processes share this byte.
        self._shutting_down = mmap.mmap(-1, 1)
        self._terminated = False

    def start_child(self, **_: Any) -> None:
        self.store = Store(self._settings)
        threading.Thread(target=Sweeper(self.store).sweep_forever, daemon=True).start()
        if current_process().index == 0:
            threading.Thread(target=tidy_forever, args=[self.store], daemon=True).start()
        os.nice(_NICENESS)

    def stop_children(self, **_: Any) -> None:
        self._shutting_down[0] = 1

    def run_queued_jobs(self) -> None:
        # After an outage, the sweeper calls again.
        with self._sigterm_deferred(), suppress(*OUTAGES):
            while not self._is_stopping() and (job := claim(self.store, self._machine)):
                self._blas.limit(limits=job.threads)
                run_attempt(self.store, job, self._is_stopping)

    def _is_stopping(self) -> bool:
        return self._terminated or self._shutting_down[0] == 1

    @contextmanager
    def _sigterm_deferred(self) -> Iterator[None]:
        """A SIGTERM to the whole process group must also leave time for a checkpoint."""

        def note(*_: Any) -> None:
            self._terminated = True

        usual = signal.signal(signal.SIGTERM, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, usual)
        if self._terminated:
            signal.raise_signal(signal.SIGTERM)

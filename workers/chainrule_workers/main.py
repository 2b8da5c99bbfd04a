"""The worker's processes. Each is a Celery worker whose one task runs queued jobs.

They use Celery's solo pool under our own supervisor. The prefork pool can stop for good when a
child is killed: an idle one dies holding its queue's lock, and a replacement may never get work.
"""

import logging
import os
import signal
import threading
import warnings
from functools import partial
from typing import Any

from celery import Celery, signals
from celery.apps.worker import Worker
from celery.exceptions import SecurityWarning
from threadpoolctl import threadpool_limits

from chainrule.processes import supervise
from chainrule.settings import Settings
from chainrule.store import Store
from chainrule.store.broker import QUEUE, TASK, broker_options
from chainrule.warm_up import warm_up
from chainrule_workers.cores import Machine
from chainrule_workers.janitor import Janitor, tidy_forever
from chainrule_workers.runner import Runner
from chainrule_workers.webhooks import Sender

logger = logging.getLogger(__name__)


class _Worker(Worker):
    def install_platform_tweaks(self, worker: Worker) -> None:
        """Leave signals to us. Celery's handlers print plain text among the log's JSON lines."""


def run_worker(settings: Settings, children: int) -> None:
    """Run up to `children` jobs at once, until SIGTERM."""
    warm_up()
    child = partial(_run_child, settings, Machine.detect(settings))
    parts = {f"job process {n + 1}": partial(child, is_first=n == 0) for n in range(children)}
    supervise(parts)


def _run_child(settings: Settings, machine: Machine, is_first: bool) -> None:
    store, app = Store(settings), _celery_app(settings)
    runner = Runner(store, machine)
    # BLAS serves only small side jobs here, and its idle threads would spin beside the engine's.
    threadpool_limits(1, "blas")

    @app.task(name=TASK)
    def run_queued_jobs() -> None:
        runner.handle_wake_up()

    def stop(*_: Any) -> None:
        runner.stopping.set()
        threading.Thread(target=_exit_when_free, args=[runner.working], daemon=True).start()

    threading.Thread(target=Janitor(store).recover_forever, name="janitor", daemon=True).start()
    if is_first:
        threading.Thread(target=tidy_forever, args=[store], name="tidier", daemon=True).start()
    if is_first and settings.webhook_url and settings.webhook_secret:
        sender = Sender(store, str(settings.webhook_url), settings.webhook_secret)
        threading.Thread(target=sender.send_forever, name="webhooks", daemon=True).start()
    signal.signal(signal.SIGTERM, stop)
    logger.info("A job process is ready")
    threading.Thread(target=runner.watch_queue, name="queue-watch", daemon=True).start()
    # With a receiver here, Celery leaves our logging as it is.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    # Its warning about root concerns pickled messages, and only JSON is accepted.
    warnings.simplefilter("ignore", SecurityWarning)
    quiet = dict.fromkeys(("quiet", "without_mingle", "without_gossip", "without_heartbeat"), True)
    _Worker(app, pool_cls="solo", concurrency=1, **quiet).start()


def _exit_when_free(working: threading.Lock) -> None:
    """Celery has nothing to save, and would take seconds more to notice the signal."""
    with working:
        os._exit(0)


def _celery_app(settings: Settings) -> Celery:
    # CELERY_ variables are meant for another program, and would override our settings.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    broker = broker_options(settings)
    app = Celery("chainrule")
    app.conf.update(
        broker_url=broker["hostname"],
        broker_transport=broker["transport"],
        broker_transport_options=broker["transport_options"],
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_default_queue=QUEUE,
        # The database holds all state: leases replace acknowledgements, and rows replace results.
        task_acks_late=False,
        task_ignore_result=True,
        # This concerns late acknowledgements alone. Left unset, it warns at each reconnection.
        worker_cancel_long_running_tasks_on_connection_loss=True,
        worker_enable_remote_control=False,
        # A busy process must not hold a wake-up message that an idle one could take.
        worker_prefetch_multiplier=1,
        worker_redirect_stdouts=False,
    )
    return app

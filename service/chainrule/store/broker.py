"""The Celery message that wakes the workers.

It names no job, so a lost or repeated message does no harm.
"""

import logging
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, urlencode

from chainrule.errors import InvalidInput
from chainrule.settings import Settings
from chainrule.store.database import new_id

if TYPE_CHECKING:
    from kombu import Connection

logger = logging.getLogger(__name__)

QUEUE = "chainrule"
TASK = "chainrule.run_queued_jobs"
_SCHEMES = ("redis", "rediss", "redis+socket", "filesystem")


def broker_options(settings: Settings) -> dict[str, Any]:
    """The arguments of a kombu connection."""
    if settings.broker_url and settings.broker_url != "filesystem://":
        options = {
            # Without these, publishing to a frozen Redis blocks for ever.
            "socket_timeout": 2,
            "socket_connect_timeout": 1,
            "max_retries": 0,
            # An acknowledgement lost in an outage would block a worker's only slot for good.
            "ack_emulation": False,
        }
        url = _with_verified_tls(settings.broker_url)
        return {"hostname": url, "transport": None, "transport_options": options}
    folder = settings.data_dir / "broker"
    folder.mkdir(parents=True, exist_ok=True)
    folders = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), str(folder))
    return {
        "hostname": "localhost",
        "transport": "chainrule.store.folder_transport:Transport",
        "transport_options": {**folders, "polling_interval": 0.01},
    }


def _with_verified_tls(url: str) -> str:
    """Turn on certificate checks for a rediss:// URL. By default, kombu accepts any certificate."""
    address, _, query = url.partition("?")
    if not address.lower().startswith("rediss://"):
        return url
    verified = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"}
    return f"{address}?{urlencode(verified | dict(parse_qsl(query)), quote_via=quote)}"


def check_broker_url(settings: Settings) -> None:
    """Refuse a malformed URL, without connecting. A worker with one would restart for ever."""
    if url := settings.broker_url:
        from kombu import Connection

        with suppress(KeyError, ValueError, TypeError, ImportError):
            if url.partition("://")[0] in _SCHEMES:
                Connection(**broker_options(settings)).get_transport_cls()
                return
        raise InvalidInput(
            "CHAINRULE_BROKER_URL is not of the form redis://:password@host:6379/0, or rediss:// "
            "for TLS. Percent-encode any punctuation in the password."
        )


def broker_fault(settings: Settings) -> str | None:
    """Why the broker cannot be reached, if it cannot."""
    from kombu import Connection

    try:
        with Connection(**broker_options(settings)) as connection:
            connection.ensure_connection(max_retries=0)
    except Exception as error:  # Each transport has errors of its own.
        return str(error)
    return None


class Waker:
    """Publishes wake-up messages from a thread, so that no request waits for the broker."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._wanted = threading.Event()
        self._started = threading.Lock()

    def wake(self) -> None:
        self._wanted.set()
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._publish_forever, name="waker", daemon=True).start()

    def _publish_forever(self) -> None:
        from kombu import Connection

        failing = False
        while self._wanted.wait():
            try:
                with Connection(**broker_options(self._settings)) as connection:
                    while self._wanted.wait():
                        self._wanted.clear()
                        _publish(connection)
                        failing = False
            except Exception as error:  # Each transport has errors of its own.
                self._wanted.clear()
                if not failing:
                    logger.warning("The broker failed, so jobs start a moment later: %s", error)
                failing = True


def _publish(connection: "Connection") -> None:
    # One queued message is enough: a worker that finds more jobs than it can take wakes another.
    channel = connection.default_channel
    if channel.queue_declare(QUEUE, durable=True, auto_delete=False).message_count == 0:
        connection.Producer(channel).publish(
            [[], {}, {}], routing_key=QUEUE, headers={"task": TASK, "id": new_id()}
        )

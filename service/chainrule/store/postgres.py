"""Connections to PostgreSQL that do not wait for ever, and that work through PgBouncer."""

from collections.abc import Callable
from typing import Any

import psycopg
from sqlalchemy import URL, Engine, create_engine, event


def postgres_engine(
    url: URL, statement_timeout: Callable[[], float | None], options: dict[str, Any]
) -> Engine:
    class Connection(psycopg.Connection):
        """A connection that times out on the client's side.

        The kernel of a frozen server still acknowledges packets, so TCP timeouts never fire.
        """

        def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
            try:
                return super().wait(gen, interval, timeout or statement_timeout())
            except psycopg.errors._WaitTimeout:
                self.close()
                raise psycopg.OperationalError("The server did not answer in time.") from None

    arguments = {
        "connect_timeout": 3,
        "keepalives_idle": 10,
        "tcp_user_timeout": 15_000,
        # A pooler may run the next statement on a connection where it was never prepared.
        "prepare_threshold": None,
    }
    url = url.set(drivername="postgresql+psycopg")
    engine = create_engine(url, connect_args=arguments, pool_pre_ping=True, **options)
    event.listen(
        engine, "do_connect", lambda _dialect, _record, args, kw: Connection.connect(*args, **kw)
    )
    return engine

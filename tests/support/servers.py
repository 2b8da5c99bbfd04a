"""Real Redis, PostgreSQL and S3 servers on loopback, for tests and benchmarks."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import redis
import requests

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, what, seconds=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {seconds} s for {what}.")
        time.sleep(0.02)
    return value


def signal_all(processes, action):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            getattr(process, action)()


def postgres_program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return shutil.which(name) or (str(debian[-1]) if debian else None)


def missing_servers():
    """The names of the server programs that are not installed."""
    found = {"redis-server": shutil.which("redis-server"), "postgresql": postgres_program("initdb")}
    return [name for name, path in found.items() if not path]


class Server:
    """A process that keeps its port and its folder when it is stopped and started again."""

    user = None
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="chainrule-server-"))
        self.process = None

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                self.command(), stdout=log, stderr=log, cwd=self.folder, user=self.user
            )
        wait_until(self._is_ready, f"{type(self).__name__} to start")

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait(60)

    @contextmanager
    def down(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def frozen(self):
        """It keeps its connections, and answers none."""
        top = psutil.Process(self.process.pid)
        top.suspend()
        signal_all(processes := [top, *top.children()], "suspend")
        try:
            yield
        finally:
            signal_all(processes, "resume")

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError((self.folder / "log").read_text())
        with suppress(OSError, redis.RedisError, psycopg.OperationalError):
            self.ping()
            return True
        return False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)


class Redis(Server):
    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def command(self):
        return ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]

    def ping(self):
        self.execute("PING")

    def execute(self, command):
        with redis.Redis.from_url(self.url) as client:
            return client.execute_command(command)


class Postgres(Server):
    # It refuses to run as root.
    user = "postgres" if os.geteuid() == 0 else None
    # Like a crash: connections are cut, and the next start replays the log.
    stop_signal = signal.SIGQUIT

    def __init__(self):
        super().__init__()
        if self.user:
            shutil.chown(self.folder, self.user)
        options = ["-D", "data", "-U", "chainrule", "-A", "trust", "-E", "UTF8", "--no-sync"]
        command = [postgres_program("initdb"), *options]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, user=self.user)

    def command(self):
        address = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [postgres_program("postgres"), "-D", "data", *address]

    def ping(self):
        psycopg.connect(self._url("postgres")).close()

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://chainrule@127.0.0.1:{self.port}/{database}"


class PgBouncer(Server):
    """In transaction mode, with few connections, so that clients get each other's."""

    user = Postgres.user

    def __init__(self, postgres):
        super().__init__()
        self.postgres = postgres
        (self.folder / "users").write_text('"chainrule" ""\n')
        (self.folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\n"
            "default_pool_size = 3\nserver_round_robin = 1\n"
        )
        if self.user:
            shutil.chown(self.folder, self.user)

    def command(self):
        return [PGBOUNCER, "ini"]

    def ping(self):
        socket.create_connection(("127.0.0.1", self.port)).close()

    def new_database(self):
        return self.postgres.new_database().replace(f":{self.postgres.port}/", f":{self.port}/")


class S3(Server):
    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def environment(self):
        """Every client needs these: without credentials it would ask a cloud's metadata service."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_REGION": "us-east-1",
        }

    def command(self):
        return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]

    def ping(self):
        requests.get(self.endpoint, timeout=30)

    def new_bucket(self):
        """The variables that point a client at an empty bucket."""
        name = f"test-{uuid.uuid4().hex}"
        requests.put(f"{self.endpoint}/{name}", timeout=30).raise_for_status()
        return {**self.environment, "CHAINRULE_STORAGE_URL": f"s3://{name}/files"}


class Servers:
    def __init__(self, postgres, redis, s3):
        self.postgres, self.redis, self.s3 = postgres, redis, s3

    def new_environment(self):
        """The variables of a deployment with an empty database and an empty bucket."""
        return {
            "CHAINRULE_DATABASE_URL": self.postgres.new_database(),
            "CHAINRULE_BROKER_URL": self.redis.url,
            **self.s3.new_bucket(),
        }


@contextmanager
def cluster_servers():
    with ExitStack() as stack:
        yield Servers(*(stack.enter_context(server()) for server in (Postgres, Redis, S3)))

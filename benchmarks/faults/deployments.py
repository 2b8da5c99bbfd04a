"""The two ways to run the service, each with the faults that it can be dealt."""

import os
import re
import sqlite3
import threading
import time
from contextlib import closing, contextmanager, suppress
from unittest.mock import patch

import psutil
import requests

from chainrule.errors import Unavailable
from chainrule.settings import Settings
from chainrule.store import Store
from tests.support.machines import IS_ROOT, fill, small_disk
from tests.support.servers import signal_all, wait_until
from tests.support.service import Process, Service, checked

LEASE_SECONDS = 2
SETTINGS = {"CHAINRULE_LEASE_SECONDS": LEASE_SECONDS, "CHAINRULE_CHECKPOINT_SECONDS": 0.1}


def insist(service, method, path, **options):
    """Retry through an outage, as a client should. Any other error is a finding."""

    def attempt():
        with suppress(requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
            reply = service.request(method, path, **options)
            return None if reply.status_code in (503, 507) else checked(reply)

    return wait_until(attempt, f"{method} {path}")


def kill_tree(top):
    signal_all([psutil.Process(top.process.pid), *top.descendants()], "kill")
    top.process.wait()


def job_processes(top):
    """Those that have said so in the log, and are still there."""
    started = {int(pid) for pid in re.findall(r'job process is ready","pid":(\d+)', top.log)}
    found = []
    for process in top.descendants():
        with suppress(psutil.NoSuchProcess):
            if process.pid in started and process.status() != "zombie":
                found.append(process)
    return found


def is_idle(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_RUNNING
    return True


class Deployment:
    """`service` answers HTTP, `workers` hold the job processes, and `faults` names methods."""

    def __init__(self, stack, chance):
        self.stack, self.chance = stack, chance
        self.disk = stack.enter_context(small_disk(512)) if IS_ROOT else None
        # Only root can make a disk to fill.
        self.faults = (*self.faults, *["fill_disk"] * IS_ROOT)

    def data_dir(self, name):
        return self.disk and self.disk / name

    def open_store(self):
        with patch.dict(os.environ, self.service.env):
            self.store = self.stack.enter_context(Store(Settings()))

    def fill_disk(self):
        filler = fill(self.disk)
        time.sleep(self.chance.uniform(0.1, 1.5))
        filler.unlink()

    def damage_checkpoint(self):
        """And then kill its job's process, so that the next attempt has to read it."""
        victims, storage = self._victims()[1], self.store.files.storage
        signal_all(victims, "suspend")
        with suppress(FileNotFoundError, Unavailable):
            for key, _ in list(storage.list("jobs")):
                if key.endswith(".npz"):
                    content, (folder, _, name) = storage.read(key), key.rpartition("/")
                    half = content[: len(content) // 2]
                    spoilt = half + self.chance.choice([b"", bytes(len(content) - len(half))])
                    storage.put_all(folder, {name: spoilt})
        signal_all(victims, "kill")

    def outage_at_a_start(self):
        self._outage_when(lambda job: job["progress"] == 0)

    def outage_at_an_end(self):
        self._outage_when(lambda job: job["progress"] > 0.7)

    def _outage_when(self, is_there):
        def has_come():
            running, queued = (
                insist(self.service, "GET", f"jobs?status={status}")["items"]
                for status in ("running", "queued")
            )
            return any(map(is_there, running)) or not (running or queued)

        wait_until(has_come, "a job to get there")
        with self.outage():
            time.sleep(1)

    def kill_job_process(self):
        signal_all(self._victims()[1][:1], "kill")

    def freeze_worker(self):
        """Long enough to lose its leases. It wakes while the run goes on."""
        _, victims = self._victims()
        signal_all(victims, "suspend")
        thaw = threading.Timer(2 * LEASE_SECONDS, signal_all, [victims, "resume"])
        thaw.start()
        self.stack.callback(thaw.join)

    def _victims(self):
        """A worker and its job processes. Busy ones come first: an idle one has nothing to lose."""
        wait_until(lambda: any(map(job_processes, self.workers)), "a job process")
        shuffled = self.chance.sample(self.workers, len(self.workers))
        found = [(worker, sorted(job_processes(worker), key=is_idle)) for worker in shuffled]
        return min(found, key=lambda pair: (not pair[1], all(map(is_idle, pair[1]))))


class Cluster(Deployment):
    faults = (
        "kill_job_process",
        "kill_worker",
        "kill_api",
        "kill_redis",
        "flush_redis",
        "freeze_worker",
        "restart_postgres",
        "freeze_database",
        "outage_at_a_start",
        "outage_at_an_end",
        "damage_checkpoint",
    )

    def __init__(self, stack, chance, servers):
        super().__init__(stack, chance)
        self.servers = servers
        env = {**servers.new_environment(), **SETTINGS}
        self.service = Service("api", env=env, data_dir=self.data_dir("api"))
        self.service.cli("migrate")
        self.workers = [
            Process("worker", "--workers", 2, env=env, data_dir=self.data_dir(name))
            for name in ("one", "two")
        ]
        for process in (self.service, *self.workers):
            stack.enter_context(process)
        self.open_store()

    def outage(self):
        return self.chance.choice([self.servers.redis, self.servers.postgres]).down()

    def freeze_database(self):
        """For longer than a lease, and than a read waits."""
        with self.servers.postgres.frozen():
            time.sleep(5)

    def kill_worker(self):
        worker, _ = self._victims()
        kill_tree(worker)
        worker.start()

    def kill_api(self):
        kill_tree(self.service)
        self.service.start()

    def kill_redis(self):
        self.servers.redis.stop()
        self.servers.redis.start()

    def flush_redis(self):
        self.servers.redis.execute("FLUSHALL")

    def restart_postgres(self):
        self.servers.postgres.stop()
        self.servers.postgres.start()


class Embedded(Deployment):
    faults = (
        *("kill_job_process", "kill_worker", "kill_api", "kill_everything", "freeze_worker"),
        *("freeze_database", "outage_at_a_start", "outage_at_an_end", "damage_checkpoint"),
    )

    def __init__(self, stack, chance):
        super().__init__(stack, chance)
        service = Service("serve", "--workers", 2, env=SETTINGS, data_dir=self.data_dir("data"))
        self.service = stack.enter_context(service)
        self.workers = [self.service]
        self.open_store()
        self.store.files.storage.installation()

    @contextmanager
    def outage(self):
        with closing(sqlite3.connect(self.service.data_dir / "chainrule.db", 60)) as database:
            database.execute("BEGIN EXCLUSIVE")
            yield

    def freeze_database(self):
        with self.outage():
            time.sleep(2 * LEASE_SECONDS)

    def kill_worker(self):
        _, victims = self._victims()
        signal_all([victims[0].parent(), *victims], "kill")

    def kill_api(self):
        worker = self._victims()[1][0].parent()
        parts = psutil.Process(self.service.process.pid).children()
        for part in parts:
            if part != worker:
                signal_all([part, *part.children(recursive=True)], "kill")

    def kill_everything(self):
        kill_tree(self.service)
        self.service.start()

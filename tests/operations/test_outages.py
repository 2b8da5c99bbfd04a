"""Servers that are down, frozen, slow or set up in unusual ways, and a disk that is full."""

import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import pytest
import redis

from benchmarks.faults.deployments import job_processes
from chainrule.errors import Unavailable
from chainrule.formats.keras import read_architecture
from chainrule.limits import MB
from chainrule.registry import saved_version
from chainrule.registry.untrained import from_seed
from chainrule.settings import Settings
from chainrule.store import s3
from chainrule.store.broker import QUEUE, broker_fault
from tests.operations.support import ROWS, ended, error_code, under_way, xor_job
from tests.support.machines import fill, small_disk
from tests.support.servers import PGBOUNCER, PgBouncer, Redis, free_port, signal_all, wait_until
from tests.support.service import XOR, Process, Service, checked

pytestmark = pytest.mark.slow

ENDLESS = xor_job("endless", epochs=1_000_000, batch_size=1)


def test_jobs_start_whatever_happens_to_redis_and_its_calls_are_taken_again(servers):
    def waiting_calls():
        with redis.Redis.from_url(servers.redis.url) as client:
            return client.llen(QUEUE)

    env = {"CHAINRULE_BROKER_URL": servers.redis.url, "CELERY_BROKER_URL": "memory://"}
    with Service("serve", "--workers", 1, env=env) as service:
        service.upload("xor", XOR)
        job = under_way(service, ENDLESS)
        with servers.redis.down():
            checked(service.post(f"jobs/{job['id']}/cancel"))
            service.train(**xor_job())
            assert "broker cannot be reached" in service.cli("check").stdout
        with servers.redis.frozen():
            service.train(**xor_job())
        for _ in range(3):
            service.train(**xor_job())
            wait_until(lambda: not waiting_calls(), "the worker to take the call")


def test_the_workers_health_check_fails_without_a_live_worker():
    with Service("serve", "--workers", 1) as service:
        wait_until(lambda: not service.cli("check", "--worker", check=False).returncode, "health")
        signal_all(frozen := job_processes(service), "suspend")
        os.utime(*service.data_dir.glob("workers/*"), (0, 0))
        assert "No worker" in service.cli("check", "--worker", check=False).stderr
        signal_all(frozen, "resume")


def test_a_frozen_postgres_gives_503_and_is_used_again_when_it_wakes(servers):
    with Service("serve", "--workers", 1, env=servers.new_environment()) as service:
        service.upload("xor", XOR)
        service.train(**xor_job())
        checked(service.post("models/xor/predict", ROWS))
        with servers.postgres.frozen():
            time.sleep(0.1)
            assert error_code(service.post("models/xor/predict", ROWS, timeout=60), 503)
            checked(service.get("/readyz", timeout=60), 503)
        assert service.train(**xor_job())["version"] == 2


def test_everything_works_through_pgbouncer(servers, tmp_path):
    if not PGBOUNCER:
        pytest.skip("needs pgbouncer")
    with (
        PgBouncer(servers.postgres) as pooler,
        Service(env={"CHAINRULE_DATABASE_URL": pooler.new_database()}) as service,
    ):
        service.upload("xor", XOR)
        for _ in range(10):
            service.train(**xor_job())
            checked(service.post("models/xor/predict", ROWS))
        service.cli("backup", tmp_path / "backup")
        assert '"level":"error"' not in service.log


class TlsRedis(Redis):
    def __init__(self):
        super().__init__()
        self.tls_port = free_port()
        request = "req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=test"
        command = ["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder)

    def command(self):
        tls = "--tls-cert-file certificate --tls-key-file key --tls-auth-clients no --tls-port"
        return [*super().command(), *tls.split(), str(self.tls_port)]


def test_the_certificate_and_the_name_of_redis_are_verified(tmp_path):
    if not (shutil.which("redis-server") and shutil.which("openssl")):
        pytest.skip("needs redis-server and openssl")
    with TlsRedis() as server:
        trusted = f"?ssl_ca_certs={server.folder}/certificate"

        def fault(host, query=""):
            url = f"rediss://{host}:{server.tls_port}/0{query}"
            return broker_fault(Settings(data_dir=tmp_path, broker_url=url))

        assert "self-signed certificate" in fault("127.0.0.1")
        assert "mismatch" in fault("localhost", trusted)
        assert fault("127.0.0.1", trusted) is None


@pytest.mark.parametrize("url", ["sentinel://127.0.0.1:1", "redis://127.0.0.1:1?unknown=1&port=x"])
def test_a_broker_that_cannot_work_is_refused_at_once(url):
    done = Process(env={"CHAINRULE_BROKER_URL": url}).cli("check", check=False)
    assert done.returncode == 1 and "CHAINRULE_BROKER_URL" in done.stderr


@contextmanager
def slow_link(port, bytes_a_second):
    def pump(source, target):
        with suppress(OSError), source:
            while chunk := source.recv(1 << 15):
                target.sendall(chunk)
                time.sleep(len(chunk) / bytes_a_second)
            target.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while near := listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_sending_to_s3_may_take_longer_than_waiting_for_it(servers, open_store, monkeypatch):
    monkeypatch.setattr(s3, "_ANSWER_SECONDS", 1)
    content = os.urandom(4 * MB)
    with slow_link(servers.s3.port, MB) as endpoint:
        store = open_store(servers.new_environment() | {"AWS_ENDPOINT_URL": endpoint})
        store.files.put("datasets/a/x", content)
        assert [entry.size for _, entry in store.files.storage.list()] == [len(content)]


@pytest.mark.usefixtures("as_root")
def test_a_user_can_delete_their_way_out_of_a_full_disk():
    large = "a,b\n" + "1.5,2.5\n" * 300_000
    with (
        small_disk(64) as disk,
        Service("serve", "--workers", 1, data_dir=disk / "data") as service,
    ):
        for name, content in (("xor", XOR), ("tiny", XOR), ("large", large)):
            service.upload(name, content)
        done = service.train(**xor_job())
        checked(service.put("models/xor/aliases/production", {"version": 1}))
        service.cli("keys", "create", "--name", "leaked")
        running = under_way(service, ENDLESS)
        fill(disk)
        assert error_code(service.post("datasets", XOR), 507) == "disk_full"
        assert error_code(service.get("/readyz"), 503) == "disk_full"
        assert "disk is full" in service.cli("check", check=False).stderr
        checked(service.post("models/xor/predict", ROWS))
        checked(service.post("models/xor/predict", b"a,b\n0,1\n"))
        checked(service.post("models/xor/predict", files={"file": b"a,b\n0,1\n"}))
        service.cli("keys", "revoke", "leaked")

        assert checked(service.post(f"jobs/{running['id']}/cancel"))["status"] == "cancelled"
        for path in (
            *(f"jobs/{job['id']}" for job in (running, done)),
            *("datasets/tiny", "models/xor/aliases/production", "models/xor/versions/1"),
            "models/xor",
        ):
            fill(disk)
            checked(service.delete(path), 204)
        checked(service.delete("datasets/large"), 204)
        checked(service.get("/readyz"))
        assert ended(service, checked(service.post("jobs", xor_job())))["status"] == "succeeded"


def test_a_version_that_is_saved_during_an_outage_leaves_no_folder(servers, open_store):
    store = open_store(servers.new_environment())
    trained = from_seed(read_architecture(xor_job()["architecture"]), seed=1)
    assert store.files.names("versions") == []
    with servers.postgres.down(), pytest.raises(Unavailable), saved_version(store, trained):
        pass
    assert store.files.names("versions") == []

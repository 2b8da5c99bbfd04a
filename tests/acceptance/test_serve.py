"""`chainrule serve` as a process: starting, stopping, being killed, and losing children."""

import socket
import subprocess
from contextlib import ExitStack, suppress

import psutil
import pytest
import requests

from tests.support.servers import wait_until
from tests.support.service import XOR, Process, Service, checked, dense_architecture

JOB = {"model": "xor", "dataset": "xor", "architecture": dense_architecture(2, (1, "sigmoid"))}
ENDLESS = {
    **JOB,
    "epochs": 1_000_000,
    "architecture": dense_architecture(2, (500, "tanh"), (500, "tanh"), (1, "sigmoid")),
}


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for_the_end_of(processes):
    wait_until(lambda: not any(map(is_running, processes)), "every child to end", 30)


def start_endless_job(service):
    service.upload("xor", XOR)
    path = f"jobs/{checked(service.post('jobs', ENDLESS))['id']}"
    wait_until(lambda: checked(service.get(path))["epoch"], "the job to run")
    return path


def test_serve_prints_its_address_and_a_curl_command_that_works(service):
    wait_until(lambda: "curl" in service.log, "the banner")
    assert f"ready at {service.url}" in service.log
    [command] = [line for line in service.log.splitlines() if line.lstrip().startswith("curl")]
    reply = subprocess.run(command, shell=True, capture_output=True, text=True, check=True).stdout
    assert '"rows":4' in reply


@pytest.mark.slow
def test_after_kill_9_no_child_lingers_and_the_same_command_carries_on():
    with Service(env={"CHAINRULE_LEASE_SECONDS": 3}) as service:
        job = start_endless_job(service)
        children = service.descendants()
        service.kill()
        wait_for_the_end_of(children)
        service.start()
        wait_until(lambda: checked(service.get(job))["attempt"] == 2, "a second attempt")


@pytest.mark.slow
def test_sigterm_ends_everything_although_a_stream_is_open():
    with Service() as service:
        stream = service.get(f"{start_endless_job(service)}/events", stream=True)
        children = service.descendants()
        service.process.terminate()
        assert service.process.wait(30) == 0
        wait_for_the_end_of(children)
        stream.close()
        after_the_banner = service.log.partition("curl")[2].splitlines()[1:]
        assert [line for line in after_the_banner if not line.startswith("{")] == []


@pytest.mark.slow
def test_stalled_uploads_keep_no_one_else_waiting():
    head = b"POST /api/v1/datasets?name=x HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
    with Service(prefix=("prlimit", "--nofile=1024:")) as service, ExitStack() as connections:
        for _ in range(400):
            connection = socket.create_connection(("127.0.0.1", service.port))
            connections.enter_context(connection).sendall(head + b"a")
        wait_until(lambda: len(list(service.data_dir.rglob("body"))) == 400, "them all to begin")
        service.upload("xor", XOR)
        assert service.train(**JOB, epochs=1)["version"] == 1


def test_children_that_die_are_replaced():
    def answers():
        with suppress(requests.ConnectionError):
            return service.get("/readyz").ok

    with Service() as service:
        service.upload("xor", XOR)
        old = service.descendants()
        for child in psutil.Process(service.process.pid).children():
            child.kill()
        wait_for_the_end_of(old)
        wait_until(answers, "a new API")
        assert service.train(**JOB, epochs=1)["version"] == 1


def test_an_api_that_is_killed_frees_its_port():
    api = Service("api")
    api.cli("migrate")
    with api:
        children = api.descendants()
        api.kill()
        wait_for_the_end_of(children)
        checked(api.start().get("/readyz"))


def test_a_port_in_use_is_refused_and_not_shared(service):
    done = Process().cli("serve", "--port", service.port, check=False)
    assert done.returncode == 1
    assert "Address already in use. Choose another --host or --port." in done.stderr


def test_open_streams_are_capped_and_a_closed_one_frees_its_place():
    with Service(env={"CHAINRULE_MAX_OPEN_STREAMS": 2}) as service:
        job = start_endless_job(service)
        streams = [service.get(f"{job}/events", stream=True) for _ in range(2)]
        refusal = service.get(f"{job}/events")
        assert checked(refusal, 429)["error"]["code"] == "too_many_streams"
        assert "Retry-After" in refusal.headers
        checked(service.get(job))
        streams[0].close()
        wait_until(lambda: service.get(f"{job}/events", stream=True).ok, "a free place")


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("CHAINRULE_LEASE_SECONDS", "soon"),
        ("CHAINRULE_LEASE_SECONDS", "inf"),
        ("CHAINRULE_API_KEY", "a secret"),
        ("CHAINRULE_BROKER_URL", "reddis://:secret@127.0.0.1"),
        ("CHAINRULE_BROKER_URL", "redis://:secret/1@127.0.0.1"),
        ("CHAINRULE_DATABASE_URL", "postgresql://127.0.0.1:secret/db"),
        ("CHAINRULE_DATABASE_URL", "mysql://127.0.0.1/secret"),
        ("CHAINRULE_DATABASE_URL", "secret"),
        ("CHAINRULE_STORAGE_URL", "secret"),
    ],
)
def test_a_bad_setting_is_named_without_showing_its_value(variable, value):
    done = Process(env={variable: value}).cli("worker", check=False)
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: {variable}")
    assert "secret" not in done.stderr

"""Training and predictions beside other work: one ordinary busy program for each core."""

import http.client
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, nullcontext

import numpy as np

from chainrule.machine import usable_cores
from tests.operations.support import under_way, xor_job
from tests.support import uploads
from tests.support.service import XOR, Service, checked, dense_architecture

ROUNDS = 3
JOBS = {
    "One thread": (dense_architecture(200, (64, "relu"), (10, "softmax")), 32, 20),
    "Two threads": (dense_architecture(200, (512, "relu"), (512, "relu"), (10, "softmax")), 128, 3),
}


@contextmanager
def busy_programs():
    with ExitStack() as stack:
        for _ in range(usable_cores()):
            program = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
            stack.callback(program.kill)
        yield


def job(name, epochs=None):
    architecture, batch_size, usual = JOBS[name]
    settings = {"architecture": architecture, "batch_size": batch_size, "epochs": epochs or usual}
    return {"model": name.split()[0], "dataset": "rows", **settings}


@contextmanager
def training(service, *names):
    jobs = [under_way(service, job(name, 1_000_000)) for name in names]
    yield
    for each in jobs:
        checked(service.post(f"jobs/{each['id']}/cancel"))


def seconds_to_train(service, request):
    started = time.perf_counter()
    service.train(**request)
    return time.perf_counter() - started


def latencies(service, is_done):
    """In milliseconds, of one row at a time from a client that pauses between them."""
    connection, times = http.client.HTTPConnection("127.0.0.1", service.port), []
    while not (times and is_done()):
        started = time.perf_counter()
        connection.request("POST", "/api/v1/models/xor/predict", b'{"instances": [[0, 1]]}')
        reply = connection.getresponse()
        assert reply.read() and reply.status == 200
        times.append(1000 * (time.perf_counter() - started))
        time.sleep(0.002)
    return np.array(times)


def p99(service):
    end = time.monotonic() + 3
    return np.percentile(latencies(service, lambda: time.monotonic() > end), 99)


def main():
    x = np.random.default_rng(0).normal(size=(50_000, 200)).astype(np.float32)
    with Service() as service:
        service.upload("xor", XOR)
        service.upload("rows", uploads.npz(x=x, y=x[:, :10].argmax(axis=1)))
        service.train(**xor_job())
        print("| Job | Alone (s) | Beside busy programs (s) | Ratio |\n|---|---|---|---|")
        for name in JOBS:
            rounds = []
            for _ in range(ROUNDS):
                alone = seconds_to_train(service, job(name))
                with busy_programs():
                    rounds.append((alone, seconds_to_train(service, job(name))))
            alone, beside = np.median(rounds, axis=0)
            print(f"| {name} | {alone:.2f} | {beside:.2f} | {beside / alone:.2f} |")

        print("\n| 99th percentile of one row (ms) | No job | A job on every core |\n|---|---|---|")
        for name, others in (("Alone", nullcontext), ("Beside busy programs", busy_programs)):
            rounds = []
            for _ in range(ROUNDS):
                with others():
                    idle = p99(service)
                    with training(service, "Two threads"):
                        rounds.append((idle, p99(service)))
            print(
                f"| {name} | " + " | ".join(f"{ms:.2f}" for ms in np.median(rounds, axis=0)) + " |"
            )

        with training(service, "Two threads", "One thread"):
            waits = [seconds_to_train(service, xor_job()) for _ in range(ROUNDS)]
        print(f"\nA tiny job, with every worker on an endless one: {max(waits):.1f} s at most")


if __name__ == "__main__":
    main()

"""How jobs share a machine's cores: a second worker helps, and two large jobs do not collapse.

python -m benchmarks.scaling [--quick]
"""

import argparse
import io
import time

import numpy as np

from tests.support.service import Process, Service, checked, dense_architecture

SMALL = dense_architecture(30, (64, "relu"), (32, "relu"), (2, "softmax"))
LARGE = dense_architecture(784, (1024, "relu"), (1024, "relu"), (2, "softmax"))


def upload(service, name, rows, columns):
    x = np.random.default_rng(0).normal(size=(rows, columns)).astype("float32")
    content = io.BytesIO()
    np.savez(content, x=x, y=(x[:, 0] > 0).astype("int64"))
    service.upload(name, content.getvalue())


def seconds_for(service, request, count):
    """From the first submission until `count` jobs, all queued at once, have succeeded."""
    start = time.perf_counter()
    queued = [checked(service.post("jobs", request)) for _ in range(count)]
    for job in queued:
        ended = checked(service.get(f"jobs/{job['id']}?wait=240"))
        assert ended["status"] == "succeeded", ended
    return time.perf_counter() - start


def lasting(service, request, seconds):
    """The request with as many epochs as take about this long."""
    service.train(**request)
    for _ in range(2):
        epochs = request["epochs"] * seconds / seconds_for(service, request, 1)
        request = {**request, "epochs": max(1, round(epochs))}
    return request


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    batch, small_seconds, large_seconds = (2, 0.1, 0.1) if quick else (16, 1, 5)
    with Service("serve", "--workers", 1) as service:
        upload(service, "small", 20_000, 30)
        upload(service, "large", 512 if quick else 10_240, 784)
        small = {"model": "small", "dataset": "small", "architecture": SMALL, "epochs": 5}
        large = {"model": "large", "dataset": "large", "architecture": LARGE, "epochs": 1}
        small = lasting(service, small, small_seconds)
        large = lasting(service, {**large, "batch_size": 512}, large_seconds)
        one_worker = seconds_for(service, small, batch)
        in_turn = seconds_for(service, large, 2)
        with Process("worker", "--workers", 1, data_dir=service.data_dir) as second:
            while "An attempt ended" not in second.log:
                seconds_for(service, small, 2)
            two_workers = seconds_for(service, small, batch)
            at_once = seconds_for(service, large, 2)
    print("| Jobs | One worker | Two workers | Ratio | Target |\n|---|---|---|---|---|")
    print(
        f"| {batch} of about {small_seconds} s | {one_worker:.2f} s | {two_workers:.2f} s "
        f"| {one_worker / two_workers:.2f}× as fast | at least 1.7 |\n"
        f"| 2 large | {in_turn:.2f} s | {at_once:.2f} s "
        f"| {at_once / in_turn:.2f}× the time | at most 1.25 |"
    )


if __name__ == "__main__":
    main()

"""The routes that no other benchmark times, at a usual size and at ten times that.

Memory is the largest resident size of any one server process during the calls.
"""

import threading
from time import perf_counter

import numpy as np
from sqlalchemy import select

from benchmarks.uploads import MB, largest_process
from chainrule.settings import Settings
from chainrule.store import Store
from chainrule.store.tables import jobs
from tests.support import uploads
from tests.support.service import XOR, Service, checked, dense_architecture

ROUNDS = 3


def measure(service, call):
    """The best of a few calls in milliseconds, and the peak in megabytes."""
    sizes, done = [largest_process(service)], threading.Event()

    def watch():
        while not done.wait(0.05):
            sizes.append(largest_process(service))

    threading.Thread(target=watch, daemon=True).start()
    times = []
    for _ in range(ROUNDS):
        started = perf_counter()
        reply = call()
        times.append(perf_counter() - started)
        assert reply.status_code < 300, reply.text
    done.set()
    return 1000 * min(times), max(sizes) / MB


def model_calls(service, times):
    name, version = f"model{times}", f"models/model{times}/versions/1"
    architecture = dense_architecture(784, (256 * times, "relu"), (10, "softmax"))
    checked(service.post("models", {"name": name, "architecture": architecture}))
    checked(service.post(f"models/{name}/versions", {"seed": 1}))
    archive = service.get(f"{version}/model.keras").content
    random = np.random.default_rng(0)
    x = random.integers(0, 256, (10_000 * times, 784), np.uint8)
    service.upload(name, uploads.npz(x=x, y=x[:, 0] % 10))
    step = {"x": (x[:1] / 255).tolist(), "y": [3]}
    size = "200,000 parameters"
    return {
        f"Import .keras, {size}": lambda: service.post(
            f"models/{name}/versions", files={"file": archive}
        ),
        f"Export model.keras, {size}": lambda: service.get(f"{version}/model.keras"),
        f"Export weights.h5, {size}": lambda: service.get(f"{version}/weights.h5"),
        f"Export weights.json, {size}": lambda: service.get(f"{version}/weights.json"),
        f"Trace, {size}": lambda: service.post(f"models/{name}/trace", step),
        "Evaluate, 10,000 images": lambda: service.post(
            "models/model1/evaluate", {"dataset": name}
        ),
    }


def store_jobs(service, start, stop):
    """Copies of the first job's row, which is quicker than running so many."""
    store = Store(Settings(data_dir=service.data_dir))
    with store.write() as tx:
        job = dict(tx.execute(select(jobs).limit(1)).one()._mapping)
        del job["position"]
        tx.execute(jobs.insert(), [job | {"id": f"copy{n}"} for n in range(start, stop)])
    store.engine.dispose()


def list_calls(service):
    paths = ["jobs", "jobs?status=failed&model=xor", "/", "/jobs", "/models/xor", "/metrics"]
    return {f"GET `{path}`, 10,000 jobs": lambda path=path: service.get(path) for path in paths}


def main():
    results = {}
    with Service() as service:
        service.upload("xor", XOR)
        service.train(model="xor", dataset="xor")
        for stored, times in ((0, 1), (10_000, 10)):
            store_jobs(service, stored, 10_000 * times)
            for name, call in (list_calls(service) | model_calls(service, times)).items():
                results.setdefault(name, []).append(measure(service, call))
    print("| Call | ms | ms at ten times the size | Peak MB then |\n|---|---|---|---|")
    for name, ((usual, _), (large, peak)) in results.items():
        print(f"| {name} | {usual:,.0f} | {large:,.0f} | {peak:,.0f} |")


if __name__ == "__main__":
    main()

"""Training through HTTP, beside Keras, PyTorch, scikit-learn and a jitted JAX epoch.

    make benchmark                      # epochs, bfloat16, the convnet, whole jobs and start-up
    make benchmark ARGS=variety         # common activations, optimizers, losses and batch sizes
    make benchmark ARGS=rarities        # the other activations, metrics and layers
    make benchmark ARGS=graphs          # recurrent, attention, separable and embedding networks
    make benchmark ARGS=odd_graphs      # the same at sizes that were not tuned on
    make benchmark ARGS=predictions     # one image, and one sequence

The peers run in `.venv-peers`, one at a time, taking turns with the service.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import timeit
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from statistics import median, median_low
from time import perf_counter, sleep

import numpy as np

from benchmarks import graph_cases
from benchmarks import training_cases as cases
from tests.support.service import Service, checked

PEER_PYTHON = ".venv-peers/bin/python"
ROUNDS = 5
JAX_EPOCH = "JAX epoch"
# Keras is tried as it comes, and with `steps_per_execution`, which spares it a call per step.
PEERS = {
    "Keras, TensorFlow": ("with_keras", {"KERAS_BACKEND": "tensorflow", "STEPS": "1"}),
    "Keras, TensorFlow, 64 steps a call": (
        "with_keras",
        {"KERAS_BACKEND": "tensorflow", "STEPS": "64"},
    ),
    "Keras, JAX": ("with_keras", {"KERAS_BACKEND": "jax", "STEPS": "1"}),
    "PyTorch": ("with_torch", {}),
    "scikit-learn": ("with_sklearn", {}),
    JAX_EPOCH: ("with_jax", {}),
}


class Peer:
    def __init__(self, module, settings):
        self.process = subprocess.Popen(
            [PEER_PYTHON, "-m", "benchmarks.training_peers", module],
            env=os.environ | settings | {"TF_CPP_MIN_LOG_LEVEL": "3"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, **request):
        # Idle thread pools spin for a moment, and would slow the next to run.
        sleep(0.15)
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


class Bench:
    def __init__(self, service, peers, folder):
        self.service, self.peers, self.data = service, peers, Path(folder, "data.npz")

    def load(self, case):
        x = (
            {f"x.{n}": each for n, each in case.x.items()}
            if isinstance(case.x, dict)
            else {"x": case.x}
        )
        np.savez(self.data, **x, y=case.y)
        dataset = self.service.upload("data", self.data.read_bytes())["id"]
        settings = {key: value for key, value in case.settings.items() if value and key != "torch"}
        if "layers" in settings:
            layers = [cases.layer("InputLayer", batch_shape=[None, *case.x.shape[1:]])]
            settings["architecture"] = cases.layer(
                "Sequential", layers=layers + settings.pop("layers")
            )
        self.request = {"model": "bench", "dataset": dataset, **settings}

    def job(self, epochs):
        sleep(0.15)
        started = perf_counter()
        job = self.service.train(**self.request, epochs=epochs)
        return perf_counter() - started, job["metrics"]["loss"]

    def build_peers(self, case, epochs, names):
        request = {"case": case.settings, "data": str(self.data), "epochs": epochs}
        return {name: reply for name in names if (reply := self.peers[name].ask(**request))}

    def epoch_times(self, case, names, rounds):
        """Seconds per epoch and the last loss. Ours is the difference between two jobs."""
        self.load(case)
        runs = {name: [] for name in ("chainrule", *self.build_peers(case, 1, names))}
        total, short = 1 + rounds * case.epochs, []
        for _ in range(rounds):
            # Both jobs of a pair find the dataset in memory, as the peers do.
            short.append(min(self.job(1)[0] for _ in range(2)))
            runs["chainrule"].append(self.job(total))
            for name in list(runs)[1:]:
                reply = self.peers[name].ask(epochs=case.epochs)
                runs[name].append((reply["fit"] / case.epochs, reply["loss"]))
        results = {name: (median_low(each)[0], each[-1][1]) for name, each in runs.items()}
        # Subtracting round by round would let a slow one-epoch job pass for fast epochs.
        seconds, loss = results["chainrule"]
        return results | {"chainrule": ((seconds - min(short)) / (total - 1), loss)}

    def whole_job(self, case):
        seconds, _ = self.job(case.epochs)
        started = perf_counter()
        checked(self.service.post("models/bench/predict", {"instances": case.x[:1].tolist()}))
        return seconds + perf_counter() - started

    def prediction_times(self, case, names, count=50):
        """The median seconds for one row. Ours is an NPY request on an open connection."""
        self.load(case)
        version = self.service.train(**self.request, epochs=1)["version"]
        path = f"/api/v1/models/bench/predict?version={version}"
        runs = {name: [] for name in ("chainrule", *self.build_peers(case, 1, names))}
        np.save(body := io.BytesIO(), case.x[:1])
        content = body.getvalue()

        def ours():
            connection.request("POST", path, content)
            reply = connection.getresponse()
            assert reply.read() and reply.status == 200

        for _ in range(ROUNDS):
            sleep(0.15)
            with closing(HTTPConnection("127.0.0.1", self.service.port)) as connection:
                runs["chainrule"].append(median(timeit.repeat(ours, number=1, repeat=count)))
            for name in list(runs)[1:]:
                runs[name].append(self.peers[name].ask(predictions=count)["predict"])
        return {name: median(each) for name, each in runs.items()}

    def queued_jobs(self, case, count):
        started, request = perf_counter(), self.request | {"epochs": case.epochs}
        ids = [checked(self.service.post("jobs", request))["id"] for _ in range(count)]
        for each in ids:
            assert checked(self.service.get(f"jobs/{each}?wait=60"))["status"] == "succeeded"
        return (perf_counter() - started) / count


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def report_epochs(bench, some_cases, names, rounds=ROUNDS):
    header("Seconds per epoch (loss)", "chainrule", *names, "Best library ÷ ours", "JAX ÷ ours")
    for case in some_cases:
        results = bench.epoch_times(case, names, rounds)
        cells = [
            "{:.3f} ({:.3f})".format(*results[n]) if n in results else ""
            for n in ("chainrule", *names)
        ]
        best = min(results[name][0] for name in results.keys() - {"chainrule", JAX_EPOCH})
        rivals = best, results.get(JAX_EPOCH, [None])[0]
        row(
            case.name, *cells, *(f"{t / results['chainrule'][0]:.2f}×" if t else "" for t in rivals)
        )


def report_predictions(bench, names):
    header("Milliseconds", "chainrule, through HTTP", *names, "Best library ÷ ours")
    for case in graph_cases.predictions():
        ours, *others = bench.prediction_times(case, names).values()
        row(case.name, *(f"{1000 * t:.2f}" for t in (ours, *others)), f"{min(others) / ours:.2f}×")


def report_products(case):
    """The matrix products of one epoch alone, by NumPy's BLAS."""
    size = case.settings["batch_size"]
    widths = [case.x.shape[1], *(each["config"]["units"] for each in case.settings["layers"])]
    products = []
    for index, (inputs, units) in enumerate(pairwise(widths)):
        x, kernel, z = (
            np.ones(s, np.float32) for s in ((size, inputs), (inputs, units), (size, units))
        )
        products += [(x, kernel, z.copy()), (x.T, z, kernel.copy())]
        products += [(z, kernel.T, x.copy())] if index else []
    times = []
    for _ in range(ROUNDS):
        started = perf_counter()
        for left, right, out in products * (len(case.x) // size):
            np.dot(left, right, out)
        times.append(perf_counter() - started)
    print(f"\nThe bare matrix products of {case.name}: {median(times):.3f} s per epoch.")


def report_jobs(bench, names):
    header("Seconds to a first prediction", "chainrule", *names, "Best library ÷ ours")
    for case in cases.whole_jobs():
        bench.load(case)
        ours = median(bench.whole_job(case) for _ in range(5))
        # Keras spends minutes on thousands of one-step epochs, so it is never the one to beat.
        able = [name for name in names if case.epochs < 1000 or "Keras" not in name]
        times = {n: r["whole"] for n, r in bench.build_peers(case, case.epochs, able).items()}
        cells = [f"{times[name]:.3f}" if name in times else "" for name in names]
        row(case.name, f"{ours:.3f}", *cells, f"{min(times.values()) / ours:.2f}×")
        if case.epochs == 100:
            each = bench.queued_jobs(case, 200)
            row(
                "The same, 200 queued, each",
                f"{each:.3f}",
                *cells,
                f"{min(times.values()) / each:.2f}×",
            )


def report_start():
    started = perf_counter()
    with Service():
        ready = perf_counter() - started
    started = perf_counter()
    subprocess.run([PEER_PYTHON, "-c", "import keras"], check=True, capture_output=True)
    print(f"\nReady in {ready:.2f} s. Importing Keras takes {perf_counter() - started:.2f} s.")


def main(parts):
    with ExitStack() as stack:
        peers = {name: Peer(*setup) for name, setup in PEERS.items()}
        for peer in peers.values():
            stack.enter_context(peer.process)
        service = stack.enter_context(Service())
        bench = Bench(service, peers, stack.enter_context(tempfile.TemporaryDirectory()))
        libraries = [name for name in PEERS if name != JAX_EPOCH]
        # Until every peer has imported its library, the machine is not quiet.
        bench.load(warm_up := next(cases.workloads()))
        bench.build_peers(warm_up, 1, PEERS)
        if "epochs" in parts:
            report_epochs(bench, [*cases.workloads(), *cases.in_bfloat16()], list(PEERS))
            report_products([*cases.workloads()][-1])
        if "convnet" in parts:
            report_epochs(bench, cases.convnet(), libraries[:-1], rounds=3)
        if "jobs" in parts:
            report_jobs(bench, libraries)
            report_start()
        for part in ("graphs", "odd_graphs"):
            if part in parts:
                report_epochs(bench, getattr(graph_cases, part)(), libraries[1:-1], rounds=3)
        if "predictions" in parts:
            report_predictions(bench, libraries[1:-1])
        if "variety" in parts:
            report_epochs(bench, cases.variety(), list(PEERS)[1:], rounds=3)
        if "rarities" in parts:
            report_epochs(bench, cases.rarities(), libraries[1:], rounds=3)


if __name__ == "__main__":
    main(sys.argv[1:] or ["epochs", "convnet", "jobs"])

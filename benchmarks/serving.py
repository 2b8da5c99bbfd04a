"""Predictions per second beside MLServer, LitServe and BentoML.

All serve the same 30-64-32-1 network, pinned to one core, while wrk loads them from another.
It needs Linux, wrk, uv, and an environment for each peer:

    pins=benchmarks/requirements-serving.txt
    for peer in mlserver litserve bentoml; do
        uv venv .venv-serving-$peer
        uv pip install -p .venv-serving-$peer -c $pins $peer numpy uvloop httptools
    done
    uv pip install -p .venv-serving-mlserver -c $pins mlserver-sklearn
"""

import argparse
import io
import json
import os
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import requests

from benchmarks import serving_peers
from tests.support.servers import wait_until
from tests.support.service import Service, checked, dense_architecture

SIZES = (30, 64, 32, 1)
LAYERS = ((64, "relu"), (32, "relu"), (1, "sigmoid"))
ROUTES = {
    "own route": "/api/v1/models/network/predict",
    "TF Serving": "/v1/models/network:predict",
    "Open Inference": "/v2/models/network/infer",
}
SERVER_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
ON_SERVER_CORE = ("taskset", "-c", SERVER_CORE)
WRK_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("body", "rb"):read("*a")
function done(summary, latency)
    local e = summary.errors
    print(summary.requests / summary.duration * 1e6, latency:percentile(50),
        latency:percentile(99), e.status + e.connect + e.read + e.write + e.timeout)
end
"""

random = np.random.default_rng(0)
WEIGHTS = [
    random.normal(0, inputs**-0.5, shape).astype(np.float32)
    for inputs, units in pairwise(SIZES)
    for shape in ((inputs, units), (units,))
]
X = random.normal(size=(256, SIZES[0])).astype(np.float32)


class Result(NamedTuple):
    rate: float
    median_us: float
    p99_us: float


class Load(NamedTuple):
    folder: Path
    seconds: int

    def measure(self, url, body, connections, headers=None):
        """One run, after a warm-up. One failed request ends the benchmark."""
        headers = {"Content-Type": "application/json", **(headers or {})}
        for _ in range(20):
            requests.post(url, body, headers=headers, timeout=60).raise_for_status()
        (self.folder / "body").write_bytes(body)
        (self.folder / "wrk.lua").write_text(WRK_SCRIPT)
        command = f"taskset -c {LOAD_CORE} wrk -t1 -c{connections} -d{self.seconds} -s wrk.lua"
        options = ["--timeout=30s", *(f"--header={name}: {text}" for name, text in headers.items())]
        output = subprocess.check_output([*command.split(), *options, url], cwd=self.folder)
        *figures, failures = map(float, output.splitlines()[-1].split())
        assert not failures, output.decode()
        return Result(*figures)

    def json_cases(self, url, headers=None, cases=((1, 16), (1, 1), (256, 4))):
        check_answer(url, headers)
        return {
            (rows, connections): self.measure(url, json_body(url, X[:rows]), connections, headers)
            for rows, connections in cases
        }


def tensor(x, **fields):
    return {"inputs": [{"name": "input", "shape": x.shape, "datatype": "FP32", **fields}]}


def json_body(url, x):
    request = tensor(x, data=x.ravel().tolist()) if "/v2/" in url else {"instances": x.tolist()}
    return json.dumps(request).encode()


def check_answer(url, headers):
    w1, b1, w2, b2, w3, b3 = WEIGHTS
    logits = np.maximum(np.maximum(X @ w1 + b1, 0) @ w2 + b2, 0) @ w3 + b3
    headers = {"Content-Type": "application/json", **(headers or {})}
    reply = checked(requests.post(url, json_body(url, X), headers=headers, timeout=60))
    answer = reply["outputs"][0]["data"] if "/v2/" in url else reply["predictions"]
    np.testing.assert_allclose(np.ravel(answer), 1 / (1 + np.exp(-logits.ravel())), atol=1e-5)


def binary_cases(service, load):
    request = tensor(X, parameters={"binary_data_size": X.nbytes})
    header = json.dumps(request | {"parameters": {"binary_data_output": True}}).encode()
    length = {"Inference-Header-Content-Length": str(len(header))}
    np.save(npy := io.BytesIO(), X)
    cases = {
        "Open Inference": (header + X.tobytes(), 4, length),
        "own route": (npy.getvalue(), 4, {"Accept": "application/x-npy"}),
    }
    return {name: load.measure(service.url + ROUTES[name], *case) for name, case in cases.items()}


def table_case(service, load):
    """Thirty columns, a third of them categories, in front of the same layers."""
    rows = [
        {f"number_{index}": float(value) for index, value in enumerate(row[:20])}
        | {f"kind_{index}": "abc"[int(abs(value) * 9) % 3] for index, value in enumerate(row[20:])}
        for row in X
    ]
    service.upload("table", [row | {"label": int(row["number_0"] > 0)} for row in rows])
    architecture = dense_architecture(None, *LAYERS)
    del architecture["config"]["layers"][0]["config"]["input_dim"]
    service.train(model="table", dataset="table", target="label", architecture=architecture)
    body = json.dumps({"instances": rows[:1]}).encode()
    return load.measure(f"{service.api}/models/table/predict", body, 16)


def training_case(service, load):
    """The worker shares the server's one core."""
    x = random.normal(size=(5000, SIZES[0]))
    service.upload("arrays", {"x": x.tolist(), "y": (x[:, 0] > 0).astype(int).tolist()})
    request = {"model": "busy", "dataset": "arrays", "epochs": 1_000_000}
    request["architecture"] = dense_architecture(SIZES[0], *LAYERS)
    job = f"jobs/{checked(service.post('jobs', request))['id']}"
    wait_until(lambda: checked(service.get(job))["epoch"], "the job to train", 120)
    url = service.url + ROUTES["own route"]
    result = load.measure(url, json_body(url, X[:1]), 1)
    assert checked(service.get(job))["status"] == "running"
    checked(service.post(f"{job}/cancel"))
    return result


def add_network(service):
    architecture = dense_architecture(SIZES[0], *LAYERS)
    checked(service.post("models", {"name": "network", "architecture": architecture}))
    checked(service.post("models/network/versions", {"weights": [w.tolist() for w in WEIGHTS]}))


def measure_ours(load):
    with Service(prefix=ON_SERVER_CORE) as service:
        add_network(service)
        plain = {name: load.json_cases(service.url + path) for name, path in ROUTES.items()}
        others = [case(service, load) for case in (binary_cases, table_case, training_case)]
    with Service(prefix=ON_SERVER_CORE, env={"CHAINRULE_API_KEY": "benchmark-" * 4}) as service:
        add_network(service)
        key = {"Authorization": f"Bearer {service.key}"}
        keyed = {
            name: load.json_cases(service.url + path, key, [(1, 16)])[1, 16]
            for name, path in ROUTES.items()
        }
    return plain, keyed, *others


def report_peers(usual, tuned):
    print("| Peer | 1 row, 16 connections (/s) | 1 row, 1 connection (µs) | 256 rows (/s) |")
    print("|---|---|---|---|")
    for name, cases in (usual | {f"{name}, tuned": one for name, one in tuned.items()}).items():
        figures = (cases[1, 16].rate, cases[1, 1].median_us, cases[256, 4].rate)
        print(f"| {name} | " + " | ".join(f"{figure:,.0f}" for figure in figures) + " |")


def report_ours(usual, tuned, plain, keyed, binary):
    print("\n| Case | Ours | ÷ best peer | Target | ÷ best tuned peer |\n|---|---|---|---|---|")

    def line(text, ours, case, target):
        figure, best = ("median_us", min) if case == (1, 1) else ("rate", max)
        value = getattr(ours, figure)
        first, second = (
            value / best(getattr(cases[case], figure) for cases in peers.values())
            for peers in (usual, tuned)
        )
        print(f"| {text} | {value:,.0f} | {first:.2f} | {target} | {second:.2f} |")

    for name, cases in plain.items():
        line(f"{name}: 1 row, 16 connections (/s)", cases[1, 16], (1, 16), "≥ 3")
        line(f"{name}: the same with an API key (/s)", keyed[name], (1, 16), "≥ 3")
        line(f"{name}: 1 row, 1 connection, median (µs)", cases[1, 1], (1, 1), "≤ 0.5")
        line(f"{name}: 256 rows as JSON (/s)", cases[256, 4], (256, 4), "≥ 1.5")
        if name in binary:
            line(f"{name}: 256 rows as binary (/s)", binary[name], (256, 4), "≥ 4")


def report_against_ourselves(own, table, training):
    print("\n| Case | Figure | Against | Ratio | Target |\n|---|---|---|---|---|")
    for text, value, against, target in (
        ("Table model against array model (/s)", table.rate, own[1, 16].rate, "≥ 0.5"),
        ("99th percentile, training against idle (µs)", training.p99_us, own[1, 1].p99_us, "≤ 3"),
    ):
        print(f"| {text} | {value:,.0f} | {against:,.0f} | {value / against:.2f} | {target} |")


def measure_peer(peer, tuned, load):
    with serving_peers.running(peer, tuned, load.folder, ON_SERVER_CORE) as url:
        return load.json_cases(url)


def measure_all(load):
    usual = {peer: measure_peer(peer, False, load) for peer in serving_peers.USUAL}
    tuned = {peer: measure_peer(peer, True, load) for peer in serving_peers.TUNED}
    return dict(enumerate([usual, tuned, *measure_ours(load)]))


def medians(rounds):
    """The machine's speed drifts, so the servers take turns and each figure is a median."""
    if isinstance(rounds[0], Result):
        return Result(*np.median(rounds, axis=0))
    return {key: medians([each[key] for each in rounds]) for key in rounds[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    quick = parser.parse_args().quick
    with tempfile.TemporaryDirectory() as scratch:
        load = Load(Path(scratch), seconds=1 if quick else 2)
        np.savez(load.folder / "weights.npz", *WEIGHTS)
        rounds = [measure_all(load) for _ in range(1 if quick else 5)]
    usual, tuned, plain, keyed, binary, table, training = medians(rounds).values()
    report_peers(usual, tuned)
    report_ours(usual, tuned, plain, keyed, binary)
    report_against_ourselves(plain["own route"], table, training)


if __name__ == "__main__":
    main()

"""One peer in a process of its own. It answers each JSON line on its input with one line."""

import importlib
import json
import os
import sys
import warnings
from time import perf_counter

import numpy as np

from benchmarks.training_peers import UnsupportedError


def main() -> None:
    warnings.simplefilter("ignore")
    replies, sys.stdout = os.fdopen(os.dup(1), "w", buffering=1), sys.stderr
    peer = importlib.import_module(f"benchmarks.training_peers.{sys.argv[1]}")
    for line in sys.stdin:
        request = json.loads(line)
        if case := request.get("case"):
            with np.load(request["data"]) as data:
                x, y = data["x"], data["y"]
        started = perf_counter()
        try:
            fitter = peer.build(case, x, y) if case else fitter  # noqa: F821
        except UnsupportedError:
            print("null", file=replies)
            continue
        built = perf_counter()
        loss = fitter.fit(request["epochs"])
        fitted = perf_counter()
        if case:
            fitter.predict()
        times = {"fit": fitted - built, "whole": perf_counter() - started}
        print(json.dumps({"loss": float(loss), **times}), file=replies)


main()

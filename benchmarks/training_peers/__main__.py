"""One peer in a process of its own. It answers each JSON line on its input with one line."""

import importlib
import json
import os
import sys
import timeit
import warnings
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks.training_peers import UnsupportedError


def main() -> None:
    warnings.simplefilter("ignore")
    replies, sys.stdout = os.fdopen(os.dup(1), "w", buffering=1), sys.stderr
    peer = importlib.import_module(f"benchmarks.training_peers.{sys.argv[1]}")
    fitter = None
    for line in sys.stdin:
        request = json.loads(line)
        if case := request.get("case"):
            with np.load(request["data"]) as data:
                named = {key[2:]: data[key] for key in data if key.startswith("x.")}
                x, y = named or data["x"], data["y"]
        elif count := request.get("predictions"):
            seconds = median(timeit.repeat(fitter.predict, number=1, repeat=count))
            print(json.dumps({"predict": seconds}), file=replies)
            continue
        started = perf_counter()
        try:
            fitter = peer.build(case, x, y) if case else fitter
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

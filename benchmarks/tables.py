"""The default network on eight public tables, through HTTP, beside three peers' defaults.

Every fifth row is the test set. The error is log loss for classification and RMSE for regression.
Our time runs from submitting the job to its end, and a peer's covers `fit`. The tables come from
the folder that CHAINRULE_TEST_DATA names, and the peers run in .venv-peers.
"""

import argparse
import csv
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from tests.support.service import XOR, Service, checked

PEERS = (".venv-peers/bin/python", str(Path(__file__).with_name("tables_peers.py")))


class Case(NamedTuple):
    file: str
    task: str
    # A file with no header has its target last.
    target: str | None = None
    ignore: str | None = None
    # RealMLP takes most of a minute on these, and far longer on the large tables.
    with_realmlp: bool = False


CASES = {
    "adult": Case("adult-train.csv", "classification"),
    "phoneme": Case("phoneme.csv", "classification", with_realmlp=True),
    "german": Case("german.csv", "classification"),
    "titanic": Case("titanic.csv", "classification", "survived", "alive"),
    "wine": Case("winequality-white.csv", "regression", with_realmlp=True),
    "abalone": Case("abalone.csv", "regression", with_realmlp=True),
    "diamonds": Case("diamonds.csv", "regression", "price"),
    "mpg": Case("mpg.csv", "regression", "mpg", "name"),
}


def write_parts(case, folder, most_rows):
    """A training file and a test file, each with a header and the target last."""
    with Path(os.environ["CHAINRULE_TEST_DATA"], "tables", case.file).open() as file:
        rows = [row for row in csv.reader(file, skipinitialspace=True) if row]
    names = rows.pop(0) if case.target else [f"column_{i + 1}" for i in range(len(rows[0]))]
    target = case.target or names[-1]
    kept = [name for name in names if name not in (target, case.ignore)] + [target]
    rows = [[row[names.index(name)] for name in kept] for row in rows[:most_rows]]
    paths = Path(folder, "train.csv"), Path(folder, "test.csv")
    for is_test, path in enumerate(paths):
        with path.open("w", newline="") as file:
            part = [row for i, row in enumerate(rows) if (i % 5 == 4) == is_test]
            csv.writer(file).writerows([kept, *part])
    return target, paths


def run_ours(service, name, case, target, paths):
    for path in paths:
        service.upload(f"{name}-{path.stem}", path.read_bytes())
    started = time.perf_counter()
    service.train(model=name, dataset=f"{name}-train", target=target, task=case.task)
    seconds = time.perf_counter() - started
    reply = checked(service.post(f"models/{name}/evaluate", {"dataset": f"{name}-test"}), 200)
    error = reply["metrics"]["log_loss" if case.task == "classification" else "rmse"]
    return {"error": error, "seconds": seconds}


def run_peer(peer, case, paths):
    done = subprocess.run([*PEERS, peer, case.task, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def cell(result):
    return f"{result['error']:.4g} in {result['seconds']:.1f} s" if result else "not run"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="200 rows of two tables")
    quick = parser.parse_args().quick
    print(
        "| Table | chainrule | HistGradientBoosting | scikit-learn MLP | RealMLP "
        "| Error ÷ boosting's | Time ÷ MLP's | Time ÷ RealMLP's |\n" + "|---" * 8 + "|"
    )
    ratios = []
    with Service() as service, tempfile.TemporaryDirectory() as folder:
        service.train(model="warm-up", dataset=service.upload("warm-up", XOR)["id"])
        for name in ("titanic", "abalone") if quick else CASES:
            case = CASES[name]
            target, paths = write_parts(case, folder, 200 if quick else None)
            ours = run_ours(service, name, case, target, paths)
            boosting, mlp = run_peer("boosting", case, paths), run_peer("mlp", case, paths)
            realmlp = run_peer("realmlp", case, paths) if case.with_realmlp else None
            ratios.append(ours["error"] / boosting["error"])
            times = [f"{ours['seconds'] / p['seconds']:.2f}" if p else "" for p in (mlp, realmlp)]
            cells = [name, *map(cell, (ours, boosting, mlp, realmlp)), f"{ratios[-1]:.3f}", *times]
            print(f"| {' | '.join(cells)} |", flush=True)
    print(f"| Geometric mean | | | | | {geometric_mean(ratios):.3f} | | |")


if __name__ == "__main__":
    main()

"""The default network on public tables, through HTTP, beside CatBoost on its defaults.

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


# Repeated rows are dropped from these.
TEN = {
    "bank": Case("bank.csv", "classification", "deposit"),
    "blood": Case("blood.csv", "classification", "Class"),
    "credit": Case("credit.csv", "classification", "default"),
    "employee": Case("employee.csv", "classification", "left"),
    "telescope": Case("telescope.csv", "classification", "Class"),
    "satellite": Case("satellite.csv", "classification", "Class"),
    "concrete": Case("concrete.csv", "regression", "strength"),
    "diamond-prices": Case("diamond-prices.csv", "regression", "Price"),
    "energy": Case("energy.csv", "regression", "Heating Load", "Cooling Load"),
    "house": Case("house.csv", "regression", "SalePrice"),
}
EIGHT = {
    "adult": Case("adult-train.csv", "classification"),
    "phoneme": Case("phoneme.csv", "classification"),
    "german": Case("german.csv", "classification"),
    "titanic": Case("titanic.csv", "classification", "survived", "alive"),
    "wine": Case("winequality-white.csv", "regression"),
    "abalone": Case("abalone.csv", "regression"),
    "diamonds": Case("diamonds.csv", "regression", "price"),
    "mpg": Case("mpg.csv", "regression", "mpg", "name"),
}


def write_parts(case, folder, most_rows=None, first_test_row=4):
    """A training file and a test file, each with a header and the target last."""
    with Path(os.environ["CHAINRULE_TEST_DATA"], "tables", case.file).open(
        encoding="utf-8-sig"
    ) as file:
        rows = [row for row in csv.reader(file, skipinitialspace=True) if row]
    names = rows.pop(0) if case.target else [f"column_{i + 1}" for i in range(len(rows[0]))]
    rows = list(dict.fromkeys(map(tuple, rows))) if case in TEN.values() else rows
    target = case.target or names[-1]
    kept = [name for name in names if name not in (target, case.ignore)] + [target]
    rows = [[row[names.index(name)] for name in kept] for row in rows[:most_rows]]
    paths = Path(folder, "train.csv"), Path(folder, "test.csv")
    for is_test, path in enumerate(paths):
        with path.open("w", newline="") as file:
            part = [row for i, row in enumerate(rows) if (i % 5 == first_test_row) == is_test]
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
    return f"{result['error']:.4g} in {result['seconds']:.1f} s"


def compare(service, cases, peer, most_rows):
    print(f"\n| Table | chainrule | {peer} | Error ÷ the peer's |\n" + "|---" * 4 + "|")
    ratios, our_seconds, their_seconds = [], 0, 0
    for name, case in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            target, paths = write_parts(case, folder, most_rows)
            ours, theirs = run_ours(service, name, case, target, paths), run_peer(peer, case, paths)
        ratios.append(ours["error"] / theirs["error"])
        our_seconds, their_seconds = (
            our_seconds + ours["seconds"],
            their_seconds + theirs["seconds"],
        )
        print(f"| {name} | {cell(ours)} | {cell(theirs)} | {ratios[-1]:.3f} |", flush=True)
    print(f"| All | {our_seconds:.1f} s | {their_seconds:.1f} s | {geometric_mean(ratios):.3f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="200 rows of two tables")
    parser.add_argument("--peer", default="catboost", help="or boosting, mlp or realmlp")
    options = parser.parse_args()
    quick = [{name: EIGHT[name] for name in ("titanic", "abalone")}]
    with Service() as service:
        service.train(model="warm-up", dataset=service.upload("warm-up", XOR)["id"])
        for cases in quick if options.quick else (TEN, EIGHT):
            compare(service, cases, options.peer, 200 if options.quick else None)


if __name__ == "__main__":
    main()

"""What a default job reports, beside what new rows then show, through HTTP.

Tables whose rows are tied together come with truly new rows. For the public tables, repeated rows
are dropped and every fifth row is the test set. The standard error is that of the difference
between the two scores, from the spread of the test rows' errors. The files come from the folder
that CHAINRULE_TEST_DATA names.
"""

import argparse
import csv
import io
import math
import os
from pathlib import Path

import numpy as np

from tests.support.dependent_rows import CASES
from tests.support.service import Service, checked
from tests.support.uploads import csv_of

DATA = Path(os.environ.get("CHAINRULE_TEST_DATA", "."))
TIED = {
    "Each row four times": ("dups.csv", "panel_new_customers.csv", "Churn"),
    "Eight rows a customer": ("panel.csv", "panel_new_customers.csv", "Churn"),
    "Hourly air quality": ("pm25_past.csv", "pm25_future.csv", "pm2.5"),
}
# A file with no header has its target's position here.
PUBLIC = {
    "abalone": -1,
    "adult-train": -1,
    "bank": "deposit",
    "blood": "Class",
    "concrete": "strength",
    "credit": "default",
    "diamond-prices": "Price",
    "diamonds": "price",
    "employee": "left",
    "energy": "Heating Load",
    "german": -1,
    "horse-colic": 23,
    "house": "SalePrice",
    "mpg": "mpg",
    "penguins": "species",
    "phoneme": -1,
    "pima-indians-diabetes": -1,
    "satellite": "Class",
    "telescope": "Class",
    "titanic": "survived",
    "winequality-white": -1,
}
# These give the target away.
IGNORED = {"titanic": ["alive"], "energy": ["Cooling Load"]}


def reported_and_found(service, name, past, new, target, **job):
    for part, content in (("past", past), ("new", new)):
        service.upload(f"{name}-{part}", content)
    service.train(model=name, dataset=f"{name}-past", target=target, **job)
    report = checked(service.get(f"models/{name}/versions/1"))["report"]
    return report, checked(service.post(f"models/{name}/evaluate", {"dataset": f"{name}-new"}))


def tied_rows(service, seed):
    folder = DATA / "faults" / "scores"
    cases = {
        name: ((folder / past).read_bytes(), (folder / new).read_bytes(), target)
        for name, (past, new, target) in TIED.items()
    }
    for make in CASES:
        case = make(np.random.default_rng(seed))
        cases[make.__name__] = csv_of(case.past), csv_of(case.new), "y"
    print("| Case | Held out by | Score | Reported | New rows | Split at random | Its new rows |")
    print("|---" * 7 + "|")
    for name, case in cases.items():
        ours = reported_and_found(service, name, *case, seed=seed)
        plain = reported_and_found(service, f"{name}-random", *case, seed=seed, split_by="random")
        score = "r2" if "r2" in ours[0]["metrics"] else "accuracy"
        figures = " | ".join(f"{each['metrics'][score]:.3f}" for each in (*ours, *plain))
        method = ours[0]["held_out"]["split_by"]["method"]
        print(f"| {name} | {method} | {score} | {figures} |", flush=True)


def public_parts(name, target):
    with (DATA / "tables" / f"{name}.csv").open(encoding="utf-8-sig") as file:
        rows = [tuple(row) for row in csv.reader(file, skipinitialspace=True) if row]
    has_header = isinstance(target, str)
    names = rows.pop(0) if has_header else [f"column_{i + 1}" for i in range(len(rows[0]))]
    target = next(n.strip() for n in names if n.startswith(target)) if has_header else names[target]
    rows, parts = list(dict.fromkeys(rows)), []
    for is_test in (False, True):
        part = [row for i, row in enumerate(rows) if (i % 5 == 4) == is_test]
        csv.writer(text := io.StringIO()).writerows([names, *part])
        parts.append(text.getvalue().encode())
    position = [n.strip() for n in names].index(target)
    return parts, target, [row[position] for row in rows[4::5]]


def spread_of_errors(service, name, found, truth):
    """The standard deviation of one row's part in the accuracy or the RMSE."""
    if "accuracy" in found["metrics"]:
        # Two rows of doubt, so that a perfect score has an error too.
        accuracy = (found["metrics"]["accuracy"] * len(truth) + 1) / (len(truth) + 2)
        return math.sqrt(accuracy * (1 - accuracy))
    reply = checked(service.post(f"models/{name}/predict", {"dataset": f"{name}-new"}))
    squares = (np.ravel(reply["predictions"]) - np.array(truth, float)) ** 2
    return squares.std() / (2 * found["metrics"]["rmse"])


def independent_rows(service, seed):
    print("\n| Table | Held out by | Score | Reported | Test set | Standard errors apart |")
    print("|---" * 6 + "|")
    for name, target in PUBLIC.items():
        parts, target, truth = public_parts(name, target)
        job = {"seed": seed, "ignore": IGNORED.get(name)}
        report, found = reported_and_found(service, name, *parts, target, **job)
        score = "rmse" if "rmse" in found["metrics"] else "accuracy"
        ours, theirs = report["metrics"][score], found["metrics"][score]
        error = spread_of_errors(service, name, found, truth)
        error *= math.sqrt(1 / found["rows"] + 1 / report["held_out"]["rows"])
        method = report["held_out"]["split_by"]["method"]
        cells = f"{ours:.4g} | {theirs:.4g} | {abs(ours - theirs) / error:.1f}"
        print(f"| {name} | {method} | {score} | {cells} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    seed = parser.parse_args().seed
    with Service() as service:
        tied_rows(service, seed)
        independent_rows(service, seed)


if __name__ == "__main__":
    main()

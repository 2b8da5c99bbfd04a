"""How often a challenger takes an alias, when it is known to be equal, worse or clearly better.

Each contest has new synthetic rows, a holder trained on 600 of them, and a promotion dataset. An
equal challenger has the holder's recipe and rows, and another seed. A worse one has a third of the
rows. Against the clearly better one, the holder lacks the most telling column.
Either of the first two can come out truly better by luck, so each winner is also compared with its
holder on 30,000 further rows. A win is false if it is not ahead there. All through HTTP.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from tests.support.dependent_rows import people, taken, visits
from tests.support.service import Service, checked
from tests.support.uploads import csv_of

# Each with its rows, the column that tells most, and what its jobs ask for.
TABLES = {
    "Classes, 300 rows": (lambda random, rows: people(random, rows or 300), "a", None),
    "Classes, 3,000 rows": (lambda random, rows: people(random, rows or 3_000), "a", None),
    "Classes by ROC AUC, 1,000 rows": (lambda r, rows: people(r, rows or 1_000), "a", "roc_auc"),
    "Visits of 200 patients": (
        lambda random, rows: visits(random, (rows or 1_200) // 6),
        "dose",
        None,
    ),
}
CHALLENGERS = ("equal", "worse", "better")


def contest(service, table, number):
    """Whether each challenger won, and how many of the wins were false."""
    make, telling, metric = TABLES[table]
    random, name = np.random.default_rng(number), f"{table}-{number}"
    past = make(random, 600)
    datasets = {"all": past, "third": taken(past, slice(200)), "new": make(random, None)}
    for part, columns in datasets.items():
        service.upload(f"{name}-{part}", csv_of(columns))
    job = {"model": name, "dataset": f"{name}-all", "target": "y"}
    holders = {
        "full": service.train(**job, seed=number)["version"],
        "lacking": service.train(**job, seed=number, ignore=[telling])["version"],
    }
    wins, false_wins = [], 0
    for challenger in CHALLENGERS:
        holder = holders["lacking" if challenger == "better" else "full"]
        checked(service.put(f"models/{name}/aliases/production", {"version": holder}))
        promote = {"alias": "production", "dataset": f"{name}-new", "metric": metric}
        rows = {"dataset": f"{name}-third"} if challenger == "worse" else {}
        trained = service.train(**job | rows, seed=10_000 + number, promote=promote)
        wins.append(trained["promotion"]["promoted"])
        if wins[-1]:
            request = {"dataset": table, "versions": [holder, trained["version"]], "metric": metric}
            false_wins += checked(service.post(f"models/{name}/compare", request))["best"] == holder
    return [*wins, false_wins]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contests", type=int, default=100)
    count = parser.parse_args().contests
    print("| Promotion dataset | Equal wins | Worse wins | Clearly better wins | False wins |")
    print("|---" * 5 + "|")
    with Service() as service, ThreadPoolExecutor(2) as pool:
        for table, (make, *_) in TABLES.items():
            service.upload(table, csv_of(make(np.random.default_rng(count), 30_000)))
            wins = np.sum(list(pool.map(partial(contest, service, table), range(count))), axis=0)
            print(f"| {table} | {' | '.join(map(str, wins))} |", flush=True)


if __name__ == "__main__":
    main()

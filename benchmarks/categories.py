"""A default job on a column with up to millions of categories: its time, memory and accuracy.

Each category has four rows on average, and an effect of its own on the target. Memory is the
largest resident size of any one server process, with the pages of mapped files.
"""

import argparse
import io
import time

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.uploads import MB, largest_process
from tests.support.service import Service, checked


def table(categories, rows, seed):
    effects, chance = np.random.default_rng(0).normal(size=categories), np.random.default_rng(seed)
    shop, size = chance.integers(categories, size=rows), chance.normal(size=rows).round(2)
    y = (effects[shop] + size + chance.normal(0, 0.3, rows)).round(2)
    columns = {"shop": np.char.add("s", shop.astype(str)), "size": size, "y": y}
    pa.csv.write_csv(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def measure(categories):
    with Service() as service:
        service.upload("train", table(categories, 4 * categories, 1))
        service.upload("test", table(categories, 20_000, 2))
        started, peak = time.perf_counter(), 0
        job = checked(service.post("jobs", {"model": "m", "dataset": "train", "target": "y"}), 202)
        while job["status"] in ("queued", "running"):
            time.sleep(0.1)
            job, peak = (
                checked(service.get(f"jobs/{job['id']}")),
                max(peak, largest_process(service)),
            )
        seconds = time.perf_counter() - started
        scores = checked(service.post("models/m/evaluate?wait=60", {"dataset": "test"}))["metrics"]
    return f"{4 * categories:,}", f"{seconds:.0f}", f"{peak / MB:,.0f}", f"{scores['rmse']:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("categories", nargs="*", type=int, default=[20_000, 200_000, 2_000_000])
    print("| Categories | Rows | Seconds | Peak MB | RMSE on new rows |\n" + "|---" * 5 + "|")
    for categories in parser.parse_args().categories:
        print(f"| {categories:,} | {' | '.join(measure(categories))} |", flush=True)


if __name__ == "__main__":
    main()

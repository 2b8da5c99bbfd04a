"""Scoring a large table with its keys, through HTTP, beside pandas with onnxruntime.

Both run the default network of a made-up churn table, from a file to a file of the same form.
Our time has the upload, the job and the download. Then one row is explained.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import requests
from pyarrow import csv, parquet

from benchmarks.measuring import peak_memory
from chainrule.serving.results import MEDIA_TYPES
from tests.support.service import Service, checked

PEER = (".venv-peers/bin/python", str(Path(__file__).with_name("scoring_peer.py")))
WRITERS = {"parquet": parquet.ParquetWriter, "csv": csv.CSVWriter}


def customers(first, rows):
    random = np.random.default_rng(first)
    numbers = {f"number_{i}": random.normal(50, 10, rows).round(2) for i in range(8)}
    kinds = {f"kind_{i}": random.integers(3 + 2 * i, size=rows) for i in range(4)}
    risk = (numbers["number_0"] - numbers["number_1"]) / 10 + (kinds["kind_0"] == 1)
    names = pa.array([f"plan {letter}" for letter in "abcdefghi"])
    return pa.table(
        {"id": np.arange(first, first + rows), **numbers}
        | {name: names.take(values) for name, values in kinds.items()}
        | {"churned": pa.array(["no", "yes"]).take((risk > random.logistic(size=rows)).astype(int))}
    )


def write(path, form, rows):
    with WRITERS[form](str(path), customers(1, 1).drop_columns("churned").schema) as writer:
        for first in range(1, rows + 1, 500_000):
            writer.write_table(
                customers(first, min(500_000, rows + 1 - first)).drop_columns("churned")
            )


def run_ours(service, source, form):
    started = time.perf_counter()
    with peak_memory(service) as peak, source.open("rb") as file:
        dataset = service.upload("rows", file)["id"]
        uploaded = time.perf_counter()
        path, request = (
            "models/churn/predict?keep=id&wait=3600",
            {"dataset": dataset, "background": True},
        )
        job = checked(service.post(path, request, headers={"Accept": MEDIA_TYPES[form]}))
        with source.with_name("ours").open("wb") as result:
            shutil.copyfileobj(service.get(job["result"]["download"], stream=True).raw, result)
    ended = time.perf_counter()
    checked(service.delete(f"jobs/{job['id']}"))
    checked(service.delete(f"datasets/{dataset}"))
    return ended - started, ended - uploaded, peak.bytes / 2**30


def milliseconds_to_explain(service):
    body = json.dumps({"instances": customers(7, 1).drop_columns("id").to_pylist()})
    with requests.Session() as session:
        session.trust_env = False
        url = f"{service.api}/models/churn/predict?explain=true"
        return 1000 * median(session.post(url, body).elapsed.total_seconds() for _ in range(300))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--forms", nargs="*", default=list(WRITERS))
    options = parser.parse_args()
    with Service() as service, tempfile.TemporaryDirectory() as folder:
        csv.write_csv(customers(0, 20_000), source := Path(folder, "rows"))
        service.upload("history", source.read_bytes())
        service.train(model="churn", dataset="history", target="churned", ignore=["id"], seed=0)
        (model := Path(folder, "model.onnx")).write_bytes(
            service.get("models/churn/versions/1/model.onnx").content
        )
        print(f"One row is explained in {milliseconds_to_explain(service):.1f} ms.\n")
        print(
            "| Form | chainrule | Without the upload | Memory | pandas | Memory | Its time ÷ ours "
            "|\n" + "|---" * 7 + "|"
        )
        for form in options.forms:
            write(source, form, options.rows)
            whole, stored, memory = run_ours(service, source, form)
            theirs = json.loads(subprocess.check_output([*PEER, model, source, form]))
            print(
                f"| {form} | {whole:.1f} s | {stored:.1f} s | {memory:.2f} GB | "
                f"{theirs['seconds']:.1f} s "
                f"| {theirs['memory']:.2f} GB | {theirs['seconds'] / whole:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

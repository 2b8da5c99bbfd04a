"""Uploading every format with curl, at a usual size and ten times that, and CSV beside pandas.

    python -m benchmarks.uploads [--quick]

pandas runs in `.venv-peers`. Memory is the largest resident size of any one server process,
sampled during the upload; it includes the idle process and the pages of mapped files.
"""

import argparse
import gzip
import json
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import orjson
import psutil
import pyarrow as pa
import pyarrow.csv

from tests.support import uploads
from tests.support.service import Service

MB = 1e6
PEERS_PYTHON = Path(__file__).parent.parent / ".venv-peers/bin/python"
TIME_PANDAS = """
import sys, time, pandas
start = time.perf_counter()
pandas.read_csv(sys.argv[1])
print(time.perf_counter() - start)
"""


def mixed_table(rows):
    chance = np.random.default_rng(0)
    columns = {f"measure_{n}": chance.normal(size=rows).round(4) for n in range(8)}
    columns["measure_0"] = pa.array(columns["measure_0"], mask=chance.random(rows) < 0.02)
    return pa.table(
        columns
        | {
            "count": chance.integers(0, 1000, rows),
            "age": chance.integers(18, 90, rows),
            "colour": chance.choice(["red", "green", "blue", "violet"], rows),
            "city": chance.choice([f"city {n}" for n in range(200)], rows),
            "member": chance.random(rows) < 0.5,
            "day": (np.datetime64("2020-01-01") + chance.integers(0, 1000, rows)).astype(str),
        }
    )


def number_table(rows):
    numbers = np.random.default_rng(0).normal(size=(20, rows)).round(6)
    return pa.table({f"measure_{n}": column for n, column in enumerate(numbers)})


def images(rows):
    chance = np.random.default_rng(0)
    pixels = chance.integers(0, 256, (rows, 28, 28), np.uint8)
    pixels[:, :14] = 0
    return {"x": pixels, "y": chance.integers(0, 10, rows, np.uint8)}


def pixel_table(rows):
    pixels = images(rows)["x"].reshape(rows, -1).T
    return pa.table({f"pixel_{n}": column for n, column in enumerate(pixels)})


def csv(table, times):
    """The rows repeat, since writing a gigabyte afresh takes longer than reading it."""
    sink = pa.BufferOutputStream()
    pa.csv.write_csv(table, sink)
    header, _, body = sink.getvalue().to_pybytes().partition(b"\n")
    return [header + b"\n", *[body] * times]


def gzipped(chunks):
    packed = {chunk: gzip.compress(chunk, 1) for chunk in set(chunks)}
    return [packed[chunk] for chunk in chunks]


def json_lines(rows, times):
    return [b"".join(orjson.dumps(row) + b"\n" for row in mixed_table(rows).to_pylist())] * times


def workbook(rows):
    table = mixed_table(rows)
    return [uploads.xlsx(Data=[table.column_names, *(list(r.values()) for r in table.to_pylist())])]


def json_arrays(rows):
    chance = np.random.default_rng(0)
    arrays = {"x": chance.normal(size=(rows, 30)).round(4), "y": chance.integers(0, 2, rows)}
    return [orjson.dumps(arrays, option=orjson.OPT_SERIALIZE_NUMPY)]


def parts(encode, rows):
    return {name: [encode(array)] for name, array in images(rows).items()}


# The usual number of rows, and what makes the upload: a body's chunks, or each part's.
FORMATS = {
    "CSV, mixed": (1_000_000, lambda rows, times: csv(mixed_table(rows), times)),
    "CSV, numbers": (535_000, lambda rows, times: csv(number_table(rows), times)),
    "CSV, 784 pixels": (46_000, lambda rows, times: csv(pixel_table(rows), times)),
    "Gzipped CSV": (200_000, lambda rows, times: gzipped(csv(mixed_table(rows), times))),
    "Parquet": (200_000, lambda rows, times: [uploads.parquet(mixed_table(rows * times))]),
    "JSON Lines": (50_000, json_lines),
    "JSON records": (
        20_000,
        lambda rows, times: [orjson.dumps(mixed_table(rows * times).to_pylist())],
    ),
    "xlsx": (5_000, lambda rows, times: workbook(rows * times)),
    "JSON arrays": (20_000, lambda rows, times: json_arrays(rows * times)),
    "NPZ": (60_000, lambda rows, times: [uploads.npz(**images(rows * times))]),
    "HDF5": (60_000, lambda rows, times: [uploads.hdf5(**images(rows * times))]),
    "NPY parts": (60_000, lambda rows, times: parts(uploads.npy, rows * times)),
    "Gzipped IDX parts": (
        60_000,
        lambda rows, times: parts(lambda array: gzip.compress(uploads.idx(array), 1), rows * times),
    ),
}


def save(content, folder):
    """The files, and the arguments with which curl streams them."""
    files, arguments = [], []
    for name, chunks in content.items() if isinstance(content, dict) else [("body", content)]:
        files.append(folder / name)
        with files[-1].open("wb") as file:
            file.writelines(chunks)
            # Or the upload would wait for the disk to take this file too.
            file.flush()
            os.fsync(file.fileno())
        arguments += ["-T", files[-1]] if name == "body" else ["-F", f"{name}=@{files[-1]}"]
    return files, arguments


def largest_process(service):
    sizes = [0]
    for process in [psutil.Process(service.process.pid), *service.descendants()]:
        with suppress(psutil.NoSuchProcess):
            sizes.append(process.memory_info().rss)
    return max(sizes)


def upload(service, arguments, rows, folder):
    """Seconds by curl's clock, and peak memory."""
    command = ["curl", "-sS", "--noproxy", "*", "-X", "POST", "-o", folder / "reply"]
    command += ["-w", "%{time_total}", *arguments, f"{service.api}/datasets"]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as curl:
        while curl.poll() is None:
            peak = max(peak, largest_process(service))
            time.sleep(0.05)
        seconds = float(curl.stdout.read())
    dataset = json.loads((folder / "reply").read_bytes())
    assert dataset.get("rows") == rows, dataset
    service.delete(f"datasets/{dataset['id']}")
    return seconds, peak


def pandas_seconds(path):
    return float(subprocess.check_output([PEERS_PYTHON, "-c", TIME_PANDAS, path]))


def measure(name, rows, make, rounds):
    with Service() as service, tempfile.TemporaryDirectory() as scratch:
        folder, cells, seconds = Path(scratch), [name], {}
        for times in (1, 10):
            files, arguments = save(make(rows, times), folder)
            size = sum(file.stat().st_size for file in files)
            runs, theirs = [], []
            for _ in range(rounds):
                runs.append(upload(service, arguments, rows * times, folder))
                if times == 1 and name.startswith("CSV"):
                    theirs.append(pandas_seconds(files[0]))
            seconds[times], peak = min(run[0] for run in runs), max(run[1] for run in runs)
            cells += [f"{size / MB:,.0f}", f"{seconds[times]:.2f}"]
            if times == 1:
                cells.append(f"{seconds[1] / min(theirs):.2f}" if theirs else "")
        return [
            *cells,
            f"{seconds[10] / seconds[1]:.1f}",
            f"{peak / MB:,.0f}",
            f"{peak / size:.1f}",
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny files, to check the script")
    parser.add_argument("formats", nargs="*", help="only those whose names start so")
    options = parser.parse_args()
    print(
        "| Format | MB | Seconds | ÷ pandas | MB ×10 | Seconds | Growth | Peak MB | Peak ÷ file |"
    )
    print("|---" * 9 + "|")
    for name, (rows, make) in FORMATS.items():
        if name.startswith(tuple(options.formats or [""])):
            cells = (
                measure(name, rows // 200, make, 1)
                if options.quick
                else measure(name, rows, make, 4)
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

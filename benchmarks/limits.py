"""The largest request that each limit allows, and one past it, beside one-row predictions.

    python -m benchmarks.limits [WORD]

Memory is what the API's processes together hold beyond their idle size, without mapped files.
"""

import gzip
import io
import json
import re
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import openpyxl
import psutil

from benchmarks.contention import latencies
from chainrule import limits
from chainrule.limits import MB
from tests.operations.support import xor_job
from tests.support import uploads
from tests.support.service import XOR, Service, checked, dense_architecture

GZIP = ("-H", "Content-Encoding: gzip")
# Its square is just under the limit on parameters.
SIDE = 14_000


def as_json(value):
    return json.dumps(value).encode()


def repeated(start, item, count, end):
    return start + (item + b",") * (count - 1) + item + end


def sheet(rows):
    """Written as XML, since openpyxl would take minutes. `rows` gives each one's cells."""
    openpyxl.Workbook().save(empty := io.BytesIO())
    lines = (
        b'<row r="%d">%s</row>' % (number, b"<c><v>%d.5</v></c>" % (number % 997) * width)
        for number, width in rows
    )
    with ZipFile(empty) as source, ZipFile(file := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("sheet1.xml"):
                content = re.sub(
                    rb"<sheetData.*?/(sheetData)?>", b"<sheetData>@</sheetData>", content
                )
                content = content.replace(b"@", b"".join(lines))
            archive.writestr(name, content)
    return file.getvalue()


def seeded(*layers, **config):
    architecture = dense_architecture(*layers)
    architecture["config"]["layers"][0]["config"] |= config
    return as_json({"seed": 1, "architecture": architecture})


def columns(rows, count):
    random = np.random.default_rng(0)
    return {f"c{n}": random.integers(0, 99, rows) for n in range(count)}


def cases(folder):
    """Each is a path, a function that gives the body, and options for curl. Order matters."""
    pixels, large = b"[" + b",".join([b"0.1234567"] * 784) + b"]", "models/large/versions/1"
    rows, table = limits.PREDICTION_FILE_ROWS, "models/table/predict"
    grid = {
        "job": {"model": "grid", "dataset": "wide", "target": "c0"},
        "grid": {"seed": [*range(100)]},
    }

    def instances(count):
        return repeated(b'{"instances":[', pixels, count, b"]}")

    return {
        "Predict: 20 million numbers as JSON": ("models/pixels/predict", lambda: instances(25_000)),
        "Predict: more than that": ("models/pixels/predict", lambda: instances(33_000)),
        "Predict: 30 bodies of 8 MB at once": (
            "models/pixels/predict",
            lambda: instances(1000),
            *("--parallel", "--parallel-immediate"),
        ),
        "Predict: 256 MB of NPY bytes": (
            "models/pixels/predict",
            lambda: uploads.npy(np.ones((340_000, 784), np.uint8)),
        ),
        "Predict: a reply of 50 million values": (
            "models/fan/predict",
            lambda: uploads.npy(np.ones((50_000, 1), np.float32)),
        ),
        "Predict: the same with TF Serving's protocol": (
            "/v1/models/fan:predict",
            lambda: as_json({"instances": [[1]] * 50_000}),
        ),
        "Predict: the same with the Open Inference Protocol": (
            "/v2/models/fan/infer",
            lambda: as_json(
                {
                    "inputs": [
                        {
                            "name": "x",
                            "shape": [50_000, 1],
                            "datatype": "FP32",
                            "data": [1] * 50_000,
                        }
                    ]
                }
            ),
        ),
        "Predict: 2 million rows of CSV": (table, lambda: uploads.csv_of(columns(rows, 25))),
        "Predict: 24 million rows of Parquet": (
            table,
            lambda: uploads.parquet({"c1": np.zeros(24_000_000)}),
        ),
        "Predict: 60 million rows of gzipped CSV": (
            table,
            lambda: gzip.compress(b"c1,c2\n" + b"1,2\n" * 60_000_000, 1),
        ),
        "Upload: 20 million numbers as JSON": (
            "datasets",
            lambda: repeated(b'{"x":[', pixels, 25_000, b"]}"),
        ),
        "Upload: 2 million JSON records": (
            "datasets",
            lambda: repeated(b"[", b'{"a":1.5,"b":"xyz"}', 2_000_000, b"]"),
        ),
        "Upload: a sheet of 10 million cells": (
            "datasets",
            lambda: sheet((n + 1, 20) for n in range(500_000)),
        ),
        "Upload: a sheet with a cell at T1048576": (
            "datasets",
            lambda: sheet([(1, 2), (1_048_576, 20)]),
        ),
        "Job: 60 MB of JSON, gzipped": (
            "jobs",
            lambda: gzip.compress(repeated(b"[", b"0", 30_000_000, b"]")),
            *GZIP,
        ),
        "Sweep: 100 trials on 1,000 columns": ("sweeps", lambda: as_json(grid)),
        "Version: 3,000 layers": ("models/deep/versions", lambda: seeded(4, *[(4, "tanh")] * 3000)),
        "Trace: 3,000 layers": ("models/deep/trace", lambda: as_json({"x": [1, 2, 3, 4]})),
        "Version: orthogonal 5,000 × 5,000": (
            "models/deep/versions",
            lambda: seeded(5000, (5000, "relu"), kernel_initializer="orthogonal"),
        ),
        "Version: 196 million weights": (
            "models/large/versions",
            lambda: seeded(SIDE, (SIDE, "relu")),
        ),
        "Predict: its first row": (
            "models/large/predict",
            lambda: as_json({"instances": [[1] * SIDE]}),
        ),
        **{
            f"Download: its {file}": (f"{large}/{file}", None)
            for file in ("weights.json", "weights.h5", "model.onnx", "model.keras")
        },
        "Import: that file": ("models/large/versions", None, "-F", f"file=@{folder}/last-reply"),
    }


def held_bytes(api):
    total = 0
    for process in api.descendants():
        with suppress(psutil.Error, OSError):
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
            total += sum(
                int(line.split()[1]) << 10 for line in lines if line.startswith("Pss_Anon")
            )
    return total


def measure(api, folder, path, body, *options):
    """The status, the seconds, the peak in bytes, and the slowest one-row prediction meanwhile."""
    if body:
        (folder / "body").write_bytes(body())
        options = *options, "--data-binary", f"@{folder}/body"
    url = api.url + path if path[0] == "/" else f"{api.api}/{path}"
    targets = ["-o", folder / "reply", url] * (30 if "--parallel" in options else 1)
    command = ["curl", "-s", "-w", "%{http_code} %{time_total}\n", *options, *targets]
    sizes, done = [], threading.Event()

    def watch():
        while not done.wait(0.1):
            sizes.append(held_bytes(api))

    with ThreadPoolExecutor(2) as pool:
        pool.submit(watch)
        waits = pool.submit(latencies, api, done.is_set)
        said = subprocess.run(command, capture_output=True, text=True)
        done.set()
    (folder / "reply").replace(folder / "last-reply")
    status, seconds = said.stdout.split()[-2:]
    return status, float(seconds), max(sizes, default=0), waits.result().max()


def main():
    with Service() as service:
        service.upload("xor", XOR)
        service.train(**xor_job())
        service.upload("table", uploads.csv_of(columns(500, 25)))
        service.train(model="table", dataset="table", target="c0", epochs=1)
        service.upload("wide", uploads.csv_of(columns(1000, 1000)))
        for name, ends in (
            ("pixels", (784, 10)),
            ("fan", (1, 1000)),
            ("deep", (1, 1)),
            ("large", (1, 1)),
        ):
            architecture = dense_architecture(ends[0], (ends[1], "softmax"))
            checked(service.post("models", {"name": name, "architecture": architecture}))
            if name in ("pixels", "fan"):
                checked(service.post(f"models/{name}/versions", {"seed": 1}))
    with Service("api", data_dir=service.data_dir) as api, tempfile.TemporaryDirectory() as folder:
        latencies(api, lambda: True)
        idle = held_bytes(api)
        print(
            "| Request | Status | Seconds | Memory (MB) | Slowest prediction (ms) "
            "|\n|---|---|---|---|---|"
        )
        for name, case in cases(folder).items():
            if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
                continue
            status, seconds, peak, wait = measure(api, Path(folder), *case)
            print(
                f"| {name} | {status} | {seconds:.1f} | {max(0, peak - idle) / MB:,.0f} | "
                f"{wait:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()

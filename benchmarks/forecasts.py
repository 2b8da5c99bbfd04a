"""Default forecasts of the monthly Tourism and M3 series, through HTTP, beside statsforecast.

Our time runs from submitting the job to having the forecast, and a peer's covers its `forecast` on
every core. Coverage is that of the 80% intervals. statsforecast needs an older pandas than the
other peers, and so an environment of its own:

    python3 -m venv .venv-forecasts
    .venv-forecasts/bin/pip install -r benchmarks/requirements-forecasts.txt
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np

from tests.support.samples import months, shops
from tests.support.service import Service, checked
from tests.support.uploads import csv_of

PEER = (".venv-forecasts/bin/python", str(Path(__file__).with_name("forecasts_peer.py")))


def from_peer(*arguments):
    return json.loads(subprocess.check_output([*PEER, *arguments]).splitlines()[-1])


def run_ours(service, name, series):
    columns = {
        "series": [f"s{number:05}" for number, (x, _) in enumerate(series) for _ in x],
        "month": [month for x, _ in series for month in months(len(x), "1980-01")],
        "value": [value for x, _ in series for value in x],
    }
    service.upload(name, csv_of(columns))
    started = time.perf_counter()
    service.train(model=name, dataset=name, forecast={"horizon": len(series[0][1])})
    rows = checked(service.post(f"models/{name}/forecast", {}))["forecast"]
    numbers = [[row["prediction"], *row["quantiles"].values()] for row in rows]
    return {"seconds": time.perf_counter() - started, "columns": np.transpose(numbers)}


def scores(found, series):
    truth = np.array([future for _, future in series])
    middle, low, high = np.reshape(found["columns"], (3, *truth.shape))
    units = [np.abs(np.subtract(x[12:], x[:-12])).mean() for x, _ in series]
    mase, covered = np.abs(middle - truth).mean(axis=1) / units, (low <= truth) & (truth <= high)
    return f"{mase.mean():.3f} | {covered.mean():.1%} | {found['seconds']:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", nargs="*", default=["AutoETS", "AutoTheta"])
    options = parser.parse_args()
    print("| Series | Method | MASE | Coverage | Seconds |\n" + "|---" * 5 + "|")
    with Service() as service:
        service.upload("warm-up", csv_of(shops()))
        service.train(model="warm-up", dataset="warm-up", forecast={"horizon": 12})
        for name in ("Tourism", "M3"):
            series = from_peer(name)
            print(
                f"| {name} | chainrule | {scores(run_ours(service, name, series), series)} |",
                flush=True,
            )
            for peer in options.peers:
                print(f"| {name} | {peer} | {scores(from_peer(name, peer), series)} |", flush=True)


if __name__ == "__main__":
    main()

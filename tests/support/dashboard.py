"""Small tables and steps that the dashboard's tests share."""

import subprocess
from pathlib import Path

import numpy as np

from tests.support.service import XOR, checked, dense_architecture

EXAMPLES = Path(__file__).parents[2] / "examples"


def houses(seed=0, rows=120):
    """The price follows the size. `tax` gives it away, and the rest is noise."""
    random = np.random.default_rng(seed)
    lines = ["size,town,age,tax,price"]
    for size in random.uniform(1, 9, rows).round(2):
        price = round(1e6 * size + random.normal(0, 3e5))
        town = random.choice(["Ayr", "Bath", "Cork"])
        lines.append(f"{size},{town},{random.integers(90)},{price / 100},{price}")
    return "\n".join(lines)


def train_houses(service, name, **more):
    service.upload(name, houses())
    request = {"model": name, "dataset": name, "target": "price", "ignore": ["tax"], "seed": 1}
    return service.train(**request | more)


def endless_job(service, name):
    service.upload(name, {"x": XOR["x"] * 2_000, "y": XOR["y"] * 2_000})
    architecture = dense_architecture(2, (8, "tanh"), (1, "sigmoid"))
    request = {"architecture": architecture, "epochs": 1_000_000, "batch_size": 1}
    return checked(service.post("jobs", {"model": name, "dataset": name, **request}))


def press(place, label):
    place.get_by_role("button", name=label, exact=True).click()


def pick(place, name, content):
    file = {"name": name, "mimeType": "text/csv", "buffer": content.encode()}
    place.locator("[type=file]").set_input_files(file)


def open_version(page, number):
    page.get_by_role("link", name=f"Open version {number}").click()
    page.wait_for_url(f"**/versions/{number}")


def shell(script, cwd=None):
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, cwd=cwd).stdout

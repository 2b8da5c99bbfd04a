"""The synthetic datasets in a fixture, and the rows that its models are asked about."""

import csv
import io
from datetime import date, timedelta

import numpy as np

from tests.support.uploads import npz


def as_csv(**columns):
    text = io.StringIO()
    csv.writer(text).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return text.getvalue()


def orders(random, rows=150):
    """A column of every type, with gaps."""
    items, days = random.integers(1, 7, rows), random.integers(0, 8, rows)
    region, member = random.integers(0, 3, rows), random.integers(0, 2, rows)
    worth = items + 1.5 * region + 2 * member + 0.2 * days + random.normal(0, 0.5, rows)

    def with_gaps(cells):
        return ["" if random.random() < 0.06 else cell for cell in cells]

    return as_csv(
        reference=[f"ORD-{number:04}" for number in range(rows)],
        weight=with_gaps(items * 0.75),
        placed=with_gaps(date(2024, 1, 5) + timedelta(45 * int(day)) for day in days),
        region=with_gaps(np.array(["north", "south", "Zürich"])[region]),
        member=with_gaps(np.array(["false", "true"])[member]),
        spend=(20 * worth).round(2),
        tier=np.array(["low", "middle", "top"])[np.digitize(worth, [5.5, 8])],
    )


def parts(random, rows):
    """Continuous values, so that no two rows have the same fingerprint."""
    length, width, depth = random.normal(size=(3, rows)).round(4)
    is_good = length + width - depth + random.normal(0, 0.5, rows) > -0.8
    return as_csv(length=length, width=width, depth=depth, grade=np.where(is_good, "good", "poor"))


def votes(random, rows=600):
    """Few inputs keep a designed network's checkpoint small."""
    age, district = random.integers(0, 3, (2, rows))
    agrees = age - district + random.normal(0, 0.8, rows) > 0
    districts = np.array(["east", "old", "west"])[district]
    return as_csv(age=20 * age + 25, district=districts, vote=np.where(agrees, "yes", "no"))


def upload_datasets(service):
    random = np.random.default_rng(1)
    service.upload("orders", orders(random).encode())
    first = parts(random, 120)
    service.upload("parts", first)
    service.upload("more-parts", first + parts(random, 40).partition("\n")[2])
    service.upload("votes", votes(random))

    # Eighths are exact in float32, so the recorded rows are short.
    x = (random.normal(size=(400, 4)) * 8).round().astype("float32") / 8
    y = (x @ random.normal(size=(4, 3)) + random.normal(0, 0.5, (400, 3))).argmax(axis=1)
    service.upload(
        "points", npz(x_train=x[:90], y_train=y[:90], x_test=x[90:120], y_test=y[90:120])
    )
    service.upload("many-points", npz(x=x, y=y))
    service.upload("tags", {"x": x[:60].tolist(), "y": (x[:60, :3] > 0).astype(int).tolist()})
    images = random.integers(0, 256, (24, 4, 4, 1), dtype="uint8")
    service.upload("images", npz(x=images, y=(images.mean(axis=(1, 2, 3)) > 128).astype(int)))


def instances_by_model():
    order = {"weight": 1.5, "placed": "2024-04-04", "region": "north", "member": False}
    some_orders = [
        order,
        {"weight": 4.5, "placed": "2024-10-01", "region": "Zürich", "member": True},
        {**order, "weight": 2.9, "region": "unheard of"},
        dict.fromkeys(order),
    ]
    some_parts = [[1.2, 0.4, -0.3], [-1.5, -0.9, 1.1], [0.1, 0.2, 0.3]]
    points = [[1, -0.5, 0.25, 2], [-1.5, 1, 0.5, -1], [0.3, 1.7, -2, 0.1]]
    groups = [
        (some_orders, "tier spend own-tier own-spend queued-designed"),
        (some_parts, "grade promoted continued contested swept searching weighted"),
        (points, "points own-points tags given seeded rolled cancelled-own interrupted"),
        ([[25, "west"], [65, "east"], [45, "old"]], "cancelled-designed"),
        ((np.arange(32).reshape(2, 4, 4, 1) * 8).tolist(), "imported"),
    ]
    return {model: instances for instances, models in groups for model in models.split()}

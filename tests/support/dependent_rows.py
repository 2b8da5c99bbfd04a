"""Synthetic tables whose rows are tied together in a known way, each with truly new rows."""

from typing import NamedTuple

import numpy as np

START = np.datetime64("2022-01-01")


class Case(NamedTuple):
    # Columns by name. The target is `y`.
    past: dict
    new: dict
    # The `method` by which rows should be held out.
    method: str


def taken(columns, rows):
    return {name: np.asarray(cells)[rows] for name, cells in columns.items()}


def cut(columns, first_new, method):
    return Case(taken(columns, slice(first_new)), taken(columns, slice(first_new, None)), method)


def people(random, count, rate=0.0):
    """Six measurements, of which two say something about a noisy outcome."""
    x = random.normal(size=(6, count)).round(2)
    happens = x[0] + 0.7 * x[1] + random.logistic(size=count) > rate
    return dict(zip("abcdef", x, strict=True)) | {"y": np.where(happens, "ill", "well")}


def independent(random):
    born = START - random.integers(7_000, 30_000, 3_000)
    return cut(people(random, 3_000) | {"date_of_birth": born.astype(str)}, 1_000, "random")


def coarse(random):
    """Few enough combinations that most people have a double."""
    x = random.integers(3, size=(5, 4_000))
    y = random.random(4_000) < random.random((3, 3, 3))[x[0], x[1], x[2]]
    answers = np.array(["low", "mid", "high"])[x]
    return cut(dict(zip("abcde", answers, strict=True)) | {"y": y}, 1_500, "random")


def copies_with_new_ids(random):
    rows = random.permutation(np.arange(600).repeat(3))
    past, new = taken(people(random, 600), rows), people(random, 2_000)
    return Case({"id": np.arange(1_800)} | past, {"id": np.arange(2_000)} | new, "copies")


def oversampled(random):
    """The rare class is repeated, and so it is in the new rows, to keep the classes' shares."""

    def balanced(count):
        columns = people(random, count, rate=2.2)
        rows = np.arange(count).repeat(np.where(columns["y"] == "ill", 5, 1))
        return taken(columns, random.permutation(rows))

    return Case(balanced(1_200), balanced(3_000), "copies")


def visits(random, patients, first=0):
    """Six visits each, in no order. The score is mostly a patient's own, and partly the dose's."""
    who = random.permutation(np.arange(patients).repeat(6))
    height, weight, own = random.normal(size=(3, patients)).round(2)
    dose = random.normal(size=len(who)).round(2)
    y = (height + 1.2 * own)[who] + dose + 0.3 * random.normal(size=len(who))
    fixed = {"height": height[who], "weight": weight[who]}
    return {"Patient No": first + who, **fixed, "dose": dose, "y": y.round(2)}


def patients(random):
    return Case(visits(random, 300), visits(random, 600, 300), "group")


def patients_with_dates(random):
    def dated(columns, first_day, days):
        when = START + first_day + random.integers(days, size=len(columns["y"]))
        return taken(columns | {"visited": when.astype(str)}, when.argsort())

    return Case(
        dated(visits(random, 500), 0, 700), dated(visits(random, 600, 500), 700, 90), "time"
    )


def customers_with_no_id(random):
    def months(count):
        rows = random.permutation(np.arange(count).repeat(5))
        return taken(people(random, count), rows) | {
            "spent": random.gamma(2, 20, len(rows)).round(2)
        }

    return Case(months(500), months(1_000), "group")


def readings(random, count=6_000):
    """A level that wanders about zero, which a network could memorise by the hour."""
    level = np.convolve(random.normal(size=count + 47), np.ones(48) / 48**0.5, "valid")
    load = random.normal(size=count).round(2)
    return {"load": load, "y": (1.2 * load + level + 0.2 * random.normal(size=count)).round(2)}


def hours_newest_first(random):
    when = START + np.arange(6_000).astype("m8[h]")
    case = cut({"read_at": when.astype("M8[s]").astype(str)} | readings(random), 4_000, "time")
    return case._replace(past=taken(case.past, slice(None, None, -1)))


def shuffled_timestamps(random):
    case = cut(
        {"timestamp": 1_700_000_000 + 600 * np.arange(6_000)} | readings(random), 4_000, "time"
    )
    return case._replace(past=taken(case.past, random.permutation(4_000)))


def stores_by_day(random):
    """The same stores every day, so that the file shows that they come again."""
    day, store = np.divmod(np.arange(30 * 200), 30)
    offer = random.random(len(day)) < 0.3
    y = random.normal(50, 10, 30)[store] + 0.05 * day + 8 * offer + 5 * (day % 7 > 4)
    names = {"store_id": np.char.add("S", store.astype(str)), "date": (START + day).astype(str)}
    y = (y + random.normal(0, 4, len(day))).round(1)
    return cut(names | {"offer": offer, "y": y}, 30 * 160, "time")


CASES = [
    independent,
    coarse,
    copies_with_new_ids,
    oversampled,
    patients,
    patients_with_dates,
    customers_with_no_id,
    hours_newest_first,
    shuffled_timestamps,
    stores_by_day,
]

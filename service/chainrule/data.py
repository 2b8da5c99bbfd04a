"""A stored dataset of either kind, and ways to take some of its rows."""

from dataclasses import replace

import numpy as np

from chainrule.errors import InvalidInput, quoted
from chainrule.formats.arrays import ArrayData
from chainrule.tabular.reading.photos import LABEL
from chainrule.tabular.table import Table, take_rows

Data = ArrayData | Table


def part_of(data: Data, split: str | None) -> tuple[Data, str]:
    """The part named `split`, and its name. The default is "test" if present, else "train"."""
    parts: dict[str, Data] = {"train": data}
    if isinstance(data, Table):
        parts |= data.parts
    elif data.x_test is not None:
        parts["test"] = ArrayData(data.x_test, data.y_test)
    split = split or ("test" if "test" in parts else "train")
    if split not in parts:
        choices = " or ".join(f'"{name}"' for name in parts)
        raise InvalidInput(
            f"This dataset has no part {quoted(split)}. Use {choices}.", field="split"
        )
    return parts[split], split


def has_test_part(data: Data) -> bool:
    """Whether the dataset has a test part with targets."""
    if isinstance(data, ArrayData):
        return data.y_test is not None
    return (
        "test" in data.parts
        and data.parts["test"].arrow[LABEL.name].null_count < data.parts["test"].rows
    )


def validation_for(draws_its_own: bool, data: Data, named: Data | None) -> Data | None:
    """The job's named validation set, or else the part "val" unless the job draws its own."""
    if named is not None or draws_its_own or not isinstance(data, Table):
        return named
    return data.parts.get("val")


def rows_of(data: Data, rows: np.ndarray) -> Data:
    """The dataset with only these rows, whose numbers must be sorted."""
    if isinstance(data, Table):
        return replace(data, arrow=take_rows(data.arrow, rows))
    y, weights = (None if part is None else part[rows] for part in (data.y, data.sample_weight))
    return ArrayData(data.x[rows], y, sample_weight=weights)


def sample_of(rows: np.ndarray, most: int) -> np.ndarray:
    """A sorted random sample of at most `most` rows, which is the same on every call."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def is_one_hot(y: np.ndarray) -> bool:
    if y.ndim != 2 or y.shape[1] < 2:
        return False
    sample = y[:: max(1, y.size // 100_000)]
    return bool((np.count_nonzero(sample, axis=1) == 1).all() and (sample.sum(axis=1) == 1).all())

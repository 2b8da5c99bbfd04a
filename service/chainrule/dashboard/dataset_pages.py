"""The pages about datasets."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import pyarrow.compute as pc
from flask import Blueprint, render_template
from sqlalchemy import Connection, Row, func, select

from chainrule import datasets, load
from chainrule.charts.series import MOST_SERIES, series_chart
from chainrule.dashboard.advice import Draft
from chainrule.dashboard.job_pages import RECENT_JOBS, job_table
from chainrule.dashboard.listing import ListQuery, Query, listing
from chainrule.errors import DamagedFile, InvalidInput, TooLarge
from chainrule.holdout.times import time_candidates
from chainrule.store import tables
from chainrule.tabular.reading.photos import FILE, LABEL
from chainrule.tabular.table import Table
from chainrule.training.forecasting.columns import find_series
from chainrule.training.request import ForecastRequest
from chainrule.web import current_store, here_or_in_helper, route

blueprint = Blueprint("dataset_pages", __name__)

_PREVIEW_ROWS = 8
_CLASSES_SHOWN, _PHOTOS_OF_A_CLASS = 10, 5
_MOST_ROWS_IN_PLACE, _MOST_ROWS_DRAWN = 20_000, 5_000_000


class DatasetQuery(Query):
    # Part of a column's name, and the column to draw over time.
    q: str = ""
    draw: str | None = None


@route(blueprint, "GET /datasets", query=ListQuery)
def dataset_list(query: ListQuery) -> str:
    columns = tables.datasets.c
    found = select(tables.datasets).where(query.matches(columns.name, columns.id))
    with current_store().read() as tx:
        rows, following, total = listing(tx, found, query.cursor, columns.details)
        listed = [
            {**datasets.describe_dataset(row), "is_newest": row.position == _newest(tx, row.name)}
            for row in rows
        ]
    return render_template("dashboard/datasets.html", datasets=listed, next=following, total=total)


def _newest(tx: Connection, name: str) -> int | None:
    """The position of the upload that this name stands for."""
    return tx.scalar(select(func.max(tables.datasets.c.position)).filter_by(name=name))


@route(blueprint, "GET /datasets/<reference>", query=DatasetQuery)
def dataset_page(reference: str, query: DatasetQuery) -> str:
    with current_store().read() as tx:
        row = datasets.find_dataset(tx, reference)
        its_jobs = job_table(tx, tables.jobs.c.dataset_id == row.id, size=RECENT_JOBS)
    try:
        contents = _contents(row, query.draw)
    except DamagedFile as error:
        contents = {"damage": error.as_json()}
    dataset = datasets.describe_dataset(row)
    wanted = query.q.strip().casefold()
    return render_template(
        "dashboard/dataset.html",
        dataset=dataset,
        matching=[each for each in dataset.get("columns", ()) if wanted in each["name"].casefold()],
        draft=Draft(dataset, {"model": row.name}),
        **contents,
        **its_jobs,
    )


def _contents(row: Row, drawn: str | None) -> dict[str, Any]:
    table = datasets.open_dataset(current_store(), row)
    if not isinstance(table, Table):
        return {}
    if table.photo_column:
        return {"photos": list(_some_photos(table))}
    times = {name for names, _ in time_candidates(table.columns) for name in names}
    numbers = [c.name for c in table.columns if c.type == "number" and c.name not in times]
    contents: dict[str, Any] = {"preview": table.records(0, _PREVIEW_ROWS), "numbers": numbers}
    if times and numbers and table.rows <= _MOST_ROWS_DRAWN:
        contents["series"] = _series(row.id, drawn if drawn in numbers else numbers[-1])
    return contents


def _some_photos(table: Table) -> Iterator[tuple[str | None, list[tuple[int, str]]]]:
    """The first classes, each with the rows and the file names of its first photos."""
    labels = table.arrow[LABEL.name]
    for label in pc.unique(labels)[:_CLASSES_SHOWN].to_pylist():
        is_its = labels.is_null() if label is None else pc.equal(labels, label)
        rows = pc.indices_nonzero(is_its)[:_PHOTOS_OF_A_CLASS].to_pylist()
        yield label, [(row, table.arrow[FILE.name][row].as_py()) for row in rows]


# A dataset never changes, and its page is drawn every second while a job runs on it.
@lru_cache(maxsize=32)
def _series(dataset_id: str, target: str) -> dict[str, Any] | None:
    return here_or_in_helper(partial(_draw_series, dataset_id, target))


def _draw_series(dataset_id: str, target: str) -> dict[str, Any] | None:
    """None unless the rows are series that a forecast could continue."""
    with current_store().read() as tx:
        row = datasets.find_dataset(tx, dataset_id)
    if row.rows > _MOST_ROWS_IN_PLACE:
        load.hand_off(load.LARGE)
    table = datasets.open_dataset(current_store(), row)
    assert isinstance(table, Table)
    try:
        window, series = find_series(table, target, ForecastRequest(horizon=1))
    except (InvalidInput, TooLarge):
        return None
    return {
        "chart": series_chart(window, series),
        "target": target,
        "step": str(window.frequency),
        "count": len(series.names),
        "drawn": min(len(series.names), MOST_SERIES),
    }

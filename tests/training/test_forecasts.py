import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chainrule.errors import InvalidInput
from chainrule.inputs.series import Series
from chainrule.inputs.window import Window, Windows
from chainrule.model.forecast_warnings import forecast_warnings
from chainrule.model.forecaster import Forecaster
from chainrule.model.trained import TrainedModel
from chainrule.serving.forecasts import forecast_rows
from chainrule.tabular.reading import read_table
from tests.support.samples import months, sales, shops
from tests.training.runs import codes, evaluated, layers, planned, table_of, trained

YEAR = {"horizon": 12}


def forecast(model, table=None):
    return forecast_rows(model, model.forecaster.windows(table))


def values(rows):
    return np.array([row["prediction"] for row in rows])


def window_of(table, graph=None, target=None, **asked):
    return Window.from_json(
        planned(table, graph, target=target, forecast={"horizon": 2} | asked).forecast.window
    )


def stamps(first, step, count=60):
    return [str(np.datetime64(first) + step * number) for number in range(count)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(table_of(tmp_path_factory.mktemp("shops"), **shops()), forecast=YEAR)


@pytest.mark.parametrize(
    ("times", "frequency", "season", "following"),
    [
        (months(60), "1 month", 12, "2020-01-01"),
        ([str(np.datetime64(each) - 1) for each in months(62)], "1 month", 12, "2020-02-29"),
        (months(60)[::3], "3 months", 4, "2020-01-01"),
        (months(240)[::12], "12 months", 1, "2035-01-01"),
        (stamps("2024-01-01", 1), "1 day", 7, "2024-03-01"),
        (stamps("2024-01-01", 7), "1 week", 52, "2025-02-24"),
        (stamps("2024-01-01", 28), "4 weeks", 1, "2028-08-07"),
        (
            [str(each) for each in np.busday_offset("2024-01-01", range(60))],
            "1 business day",
            5,
            "2024-03-25",
        ),
        (stamps("2024-01-01T00:00", 15), "15 minutes", 96, "2024-01-01T15:00:00"),
        ([each.replace("-", "") for each in stamps("2024-01-01", 1)], "1 day", 7, "2024-03-01"),
        (range(1_700_000_000, 1_700_216_000, 3600), "1 hour", 24, "2023-11-17T10:13:20"),
        (range(60), "1", 12, 60),
        ([*range(202440, 202453), *range(202501, 202548)], "1 week", 52, "2025-11-24"),
        (
            [f"{day} {hour:02}:00" for day in stamps("2024-01-01", 1, 28) for hour in range(9, 17)],
            "1 hour, 56 times a week",
            8,
            "2024-01-29T09:00:00",
        ),
        (
            [day for n, day in enumerate(stamps("2024-01-01", 1, 70)) if n % 7 < 6],
            "1 day, 6 times a week",
            6,
            "2024-03-11",
        ),
    ],
)
def test_the_frequency_is_found_despite_gaps_and_disorder(
    tmp_path, times, frequency, season, following
):
    rows = np.random.default_rng(0).permutation(np.delete(np.arange(len(times)), [3, 4, 9]))
    table = table_of(tmp_path, time=[times[row] for row in rows], y=sales(len(times))[rows])
    window = window_of(table)
    series = Series.of(window.observations(table), window.frequency, 2)
    assert (str(window.frequency), window.season, series.lengths[0]) == (
        frequency,
        season,
        len(times),
    )
    assert window.frequency.written(series.times_at(series.ends + 1)[0]) == following


@pytest.mark.parametrize(
    ("change", "code", "named"),
    [
        ({5: "2015-05-01"}, "repeated_time", "'2015-05-01' of the series 'shop 0'"),
        ({5: "2015-05-15"}, "repeated_time", "2015-05-15"),
        ({5: ""}, "invalid_value", "Row 5"),
    ],
)
def test_a_time_that_is_repeated_or_lacking_is_refused_by_name(tmp_path, change, code, named):
    columns = shops()
    columns["month"] = [change.get(row, each) for row, each in enumerate(columns["month"])]
    with pytest.raises(InvalidInput, match=named) as refusal:
        window_of(table_of(tmp_path, **columns))
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("columns", "time", "series", "frequency"),
    [
        ({"Year": np.repeat(range(2010, 2022), 4), "Quarter": [1, 2, 3, 4] * 12}, 2, 0, "3 months"),
        (
            {
                "day": np.repeat(stamps("2024-01-01", 1, 12), 4),
                "at": ["00:00", "06:00", "12:00", "18:00"] * 12,
            },
            2,
            0,
            "6 hours",
        ),
        (
            {
                "month": months(12) * 4,
                "shop": ["a"] * 24 + ["b"] * 24,
                "item": ([7] * 12 + [8] * 12) * 2,
            },
            1,
            2,
            "1 month",
        ),
    ],
)
def test_a_time_or_a_series_may_take_two_columns(tmp_path, columns, time, series, frequency):
    window = window_of(table_of(tmp_path, **columns, y=sales(48)), target="y")
    assert (len(window.time), len(window.series), str(window.frequency)) == (
        time,
        series,
        frequency,
    )


def test_a_spreadsheets_day_numbers_are_dates(tmp_path):
    days = (np.array(months(48), "M8[D]") - np.datetime64("1899-12-30")).astype(int)
    assert str(window_of(table_of(tmp_path, month=days, y=sales(48))).frequency) == "1 month"


def test_series_that_no_column_tells_apart_are_refused(tmp_path):
    with pytest.raises(InvalidInput, match="'2015-01-01' comes more than once"):
        window_of(table_of(tmp_path, month=months(24) * 2, y=sales(48)))


def test_times_that_drift_off_their_step_are_refused(tmp_path):
    days = [f"{month[:8]}{day}" for month in months(24) for day in ("01", "15")]
    with pytest.raises(InvalidInput, match="evenly spaced"):
        window_of(table_of(tmp_path, day=days, y=sales(48)))


def test_a_thin_or_mistaken_history_does_not_pass_in_silence(run, tmp_path):
    model = run.result().model

    def warned(table):
        return [
            each["code"]
            for each in forecast_warnings(model.forecaster, model.forecaster.windows(table), table)
        ]

    row = {"month": ["2023-01-01"], "sales": [190]}
    assert warned(table_of(tmp_path, shop=["Shop 0"], **row)) == []
    assert warned(table := table_of(tmp_path, shop=["new"], **row)) == [
        "unseen_series",
        "short_history",
    ]
    assert all(
        each["quantiles"]["0.9"] > 1.1 * each["prediction"] for each in forecast(model, table)
    )
    with pytest.raises(InvalidInput, match="no column 'sales'"):
        forecast(model, table_of(tmp_path, shop=["shop 0"], month=row["month"], sale=[500]))


def test_a_short_window_leaves_the_baseline_as_it_is(run, tmp_path):
    short = trained(table_of(tmp_path, **shops()), forecast=YEAR | {"window": 2}, epochs=1)
    assert short.result().report["baseline"] == run.result().report["baseline"]


def test_it_continues_each_series_better_than_the_last_season_does(run):
    model = TrainedModel.from_files(run.result().model.to_files().__getitem__)
    rows, truth = forecast(model), shops(steps=108)["sales"].reshape(4, 108)
    assert [(row["series"], row["time"]) for row in rows[11:13]] == [
        ("shop 0", "2023-12-01"),
        ("shop 1", "2023-01-01"),
    ]
    errors = np.abs(values(rows).reshape(4, 12) - truth[:, 96:])
    assert errors.mean() < 0.6 * np.abs(truth[:, 84:96] - truth[:, 96:]).mean()
    assert all(
        row["quantiles"]["0.1"] < row["prediction"] < row["quantiles"]["0.9"] for row in rows
    )


def test_the_baseline_is_the_seasonal_naive_forecast_of_the_last_horizon(run):
    y, report = shops()["sales"].reshape(4, 96), run.result().report
    errors, units = np.abs(y[:, 84:] - y[:, 72:84]), np.abs(y[:, 12:84] - y[:, :72]).mean(axis=1)
    assert report["baseline"]["mae"] == pytest.approx(errors.mean())
    assert report["baseline"]["mase"] == pytest.approx((errors.mean(axis=1) / units).mean())
    assert report["metrics"]["mase"] < report["baseline"]["mase"]
    assert (report["held_out"]["rows"], report["flags"]) == (48, [])


@pytest.fixture(scope="module")
def with_others(tmp_path_factory):
    random = np.random.default_rng(0)
    columns = shops(2, 60) | {
        "heat": random.normal(size=120).round(2),
        "offer": random.choice(["on", "off"], 120),
    }
    columns["sales"] = np.where(random.random(120) < 0.2, np.nan, columns["sales"])
    table, lstm = (
        table_of(tmp_path_factory.mktemp("others"), **columns),
        layers(("LSTM", {"units": 2}), ("Dense", {"units": 2})),
    )
    return table, [window_of(table, graph, "sales", known=["offer"]) for graph in (None, lstm)]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 110), st.integers(0, 1))
def test_nothing_from_the_future_reaches_a_window_or_its_scaling(with_others, origin, kind):
    table, window = with_others[0], with_others[1][kind]
    series, changed = (Series.of(window.observations(table), window.frequency, 2) for _ in range(2))
    origin = min(origin, series.ends[series.owners[origin]])
    is_other = series.owners != series.owners[origin]
    changed.values[origin + 1 :, :2] = 1e6
    changed.values[origin + 3 :, 2] = 1 - series.values[origin + 3 :, 2]
    changed.values[is_other] = 1
    forecaster = Forecaster(window, series.latest(1), share=0.5)
    first, second = (
        forecaster.encode(Windows(window, each), np.array([origin]))[0]
        for each in (series, changed)
    )
    assert np.isfinite(first).all()
    np.testing.assert_array_equal(first, second)


def test_the_backtest_learns_nothing_from_the_last_horizon(tmp_path):
    def tested(last):
        heat = np.random.default_rng(0).normal(size=48).round(2)
        columns = {"month": months(48), "sales": sales(48), "heat": heat}
        for name in ("sales", "heat"):
            columns[name][36:] *= last
        run = trained(table_of(tmp_path, **columns), target="sales", forecast=YEAR)
        return run.plan.forecast, run.history["loss"]

    assert tested(1) == tested(50)


def test_a_known_column_moves_the_forecast_and_must_be_given(tmp_path):
    random = np.random.default_rng(0)
    offers, days = random.random(707) < 0.3, stamps("2022-01-01", 1, 707)
    y = (50 + 30 * offers + random.normal(0, 2, 707)).round(1)
    table = table_of(tmp_path, day=days[:700], y=y[:700], offer=offers[:700].astype(int))
    model = trained(table, target="y", forecast={"horizon": 7, "known": ["offer"]}).result().model
    with pytest.raises(InvalidInput, match=f"'offer' has no value for '{days[700]}'"):
        forecast(model)
    future = table_of(tmp_path, day=days[700:], offer=offers[700:].astype(int))
    assert np.abs(values(forecast(model, future)) - y[700:]).mean() < 4


def test_newer_rows_continue_the_stored_ones_and_older_ones_see_nothing_later(run, tmp_path):
    model = run.result().model

    def rows(start, stop, shop="shop 0"):
        return table_of(
            tmp_path,
            shop=[shop] * (stop - start),
            month=months(stop)[start:],
            sales=sales(110)[start:stop],
        )

    assert forecast(model, rows(96, 99)) == forecast(model, rows(0, 99))
    assert forecast(model, rows(96, 99))[0]["time"] == "2023-04-01"
    np.testing.assert_array_equal(
        values(forecast(model, rows(0, 50))), values(forecast(model, rows(0, 50, "new")))
    )
    scores = evaluated(model, rows(96, 108))
    assert scores["metrics"]["mae"] == pytest.approx(
        np.abs(values(forecast(model))[:12] - sales(108)[96:]).mean()
    )


@pytest.mark.parametrize("steps", [4, 9, 20, 30])
@pytest.mark.parametrize("kind", ["walk", "season", "constant", "rare"])
def test_one_short_series_never_tests_worse_than_the_seasonal_naive_forecast(tmp_path, kind, steps):
    random = np.random.default_rng(steps)
    y = {
        "walk": random.normal(size=steps).cumsum().round(2),
        "season": np.resize(random.integers(100, size=12), steps),
        "constant": np.full(steps, 7),
        "rare": np.arange(steps) % 7 // 6,
    }[kind]
    model, _, report = trained(table_of(tmp_path, month=months(steps), y=y), forecast=YEAR).result()
    assert report["metrics"]["mae"] <= report["baseline"]["mae"]
    assert np.abs(values(forecast(model))).max() < 3 * np.abs(y).max() + 1


@pytest.mark.parametrize(
    "body",
    [
        [("LSTM", {"units": 16, "input_shape": [24, 1]})],
        [("Conv1D", {"filters": 8, "kernel_size": 3, "activation": "relu"}), ("Flatten", {})],
        [("Dense", {"units": 32, "activation": "relu"})],
        [("Dense", {"units": 32, "activation": "relu", "input_dim": 18})],
    ],
)
def test_the_users_network_gets_windows(tmp_path, body):
    graph = layers(*body, ("Dense", {"units": 12}))
    report = trained(table_of(tmp_path, **shops()), graph, forecast=YEAR, epochs=80).result().report
    assert report["metrics"]["mase"] < report["baseline"]["mase"]


def test_a_network_that_loses_to_the_seasonal_naive_forecast_is_flagged(tmp_path):
    still = {"class_name": "SGD", "config": {"learning_rate": 0}}
    run = trained(
        table_of(tmp_path, **shops()),
        layers(("Dense", {"units": 12})),
        forecast=YEAR,
        optimizer=still,
        epochs=1,
    )
    assert codes(run.warnings) == {("no_better_than_baseline", None)}


def test_intervals_cover_their_share_of_random_walks(tmp_path):
    y = np.random.default_rng(0).normal(size=(400, 46)).cumsum(axis=1).round(2)
    table = table_of(
        tmp_path,
        item=np.repeat([f"i{n:03}" for n in range(400)], 40),
        step=np.tile(range(40), 400),
        y=y[:, :40].ravel(),
    )
    rows = forecast(
        trained(table, forecast={"horizon": 6, "time": "step", "series": "item"}, epochs=3)
        .result()
        .model
    )
    low, high = np.array([list(row["quantiles"].values()) for row in rows]).T
    assert 0.74 < ((low <= y[:, 40:].ravel()) & (y[:, 40:].ravel() <= high)).mean() < 0.85


@pytest.mark.parametrize(
    "job",
    [
        {"validation_split": 0.2},
        {"folds": 3},
        {"loss": "mape"},
        {"promote": "production"},
        {"target": "shop"},
    ],
)
def test_settings_that_a_forecast_cannot_honour_are_refused(tmp_path, job):
    with pytest.raises(InvalidInput) as refusal:
        planned(table_of(tmp_path, **shops()), forecast=YEAR, **job)
    assert refusal.value.details[0]["field"] == next(iter(job))


@pytest.mark.parametrize(
    ("file", "target", "horizon"),
    [
        ("airline-passengers", None, 12),
        ("daily-min-temperatures", None, 14),
        ("pollution", "pm2.5", 24),
    ],
)
@pytest.mark.slow
def test_public_series_beat_the_seasonal_naive_forecast(tmp_path, test_data, file, target, horizon):
    table = read_table(test_data / f"series/{file}.csv", tmp_path / "table")
    report = trained(table, target=target, forecast={"horizon": horizon}).result().report
    scores = report.get("rolling", report)
    assert scores["metrics"]["mase"] < 0.9 * scores["baseline"]["mase"]

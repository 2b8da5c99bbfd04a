"""A column of dates, read as days since 1970, or of times, read as their share of the day."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from chainrule.inputs.base import Cells, Feature
from chainrule.inputs.number import Number
from chainrule.inputs.trends import Backtest
from chainrule.tabular.table import as_numbers

MILLISECONDS_A_DAY = 86_400_000
YEAR, WEEK, DAY = 365.2425, 7.0, 1.0

_EPOCH = datetime(1970, 1, 1)
# Dividing by this scale makes any date nearly zero, which turns off the trend input.
_NO_TREND_SCALE = 1e18


@dataclass(frozen=True, eq=False)
class Date(Number):
    kind = "date"

    @staticmethod
    def cycles_in(values: np.ndarray) -> list[float]:
        """The periods, in days, that these sorted dates span or resolve well enough to encode."""
        span, has_times = values[-1] - values[0], (values != np.floor(values)).any()
        shown = {YEAR: span >= YEAR / 2, WEEK: span >= WEEK, DAY: has_times}
        return [period for period, is_shown in shown.items() if is_shown]

    def read(self, value: Any) -> float:
        if (cell := self.cell(value)) is None:
            return math.nan
        moment = datetime.combine(_EPOCH, cell) if isinstance(cell, time) else cell
        return (moment - _EPOCH) / timedelta(days=1)

    def read_all(self, cells: Cells) -> np.ndarray:
        return as_numbers(cells) / MILLISECONDS_A_DAY

    def written(self, number: float) -> Any:
        moment = _EPOCH + timedelta(seconds=round(number * MILLISECONDS_A_DAY) // 1000)
        if self.column.type == "time":
            return moment.time().isoformat()
        zone = "Z" * (self.column.zone == "offsets")
        return f"{moment.isoformat()}{zone}".removesuffix("T00:00:00")

    def _expected(self) -> str:
        return "a time such as 08:15" if self.column.type == "time" else "a date such as 2024-01-31"


def with_times(
    features: list[Feature], times: Sequence[str], sample: pa.Table, y: np.ndarray, classes: bool
) -> list[Feature]:
    """Simplify the encoding of the columns in `times`, which order the rows.

    They lose their ramps, which would memorise dates that never come again. The first column keeps
    its daily and weekly cycles, but its trend and yearly cycle only if they help in a backtest. A
    trend that would be the only input always stays.
    """
    values = {f.name: f.read_all(sample[f.name]) for f in features if isinstance(f, Number)}
    first = values.pop(times[0], None)
    others = np.array(list(values.values())).reshape(-1, len(y)).T
    backtest = None if first is None else Backtest(first, others, y, classes)

    def as_time(feature: Number) -> Number:
        feature = replace(feature, edges=[], ramp_means=[])
        if feature.name != times[0] or not backtest:
            return feature
        periods = [each for each in feature.periods if each != YEAR or backtest.has_cycle(each)]
        drops_trend = len(features) + len(periods) > 1 and not backtest.has_trend
        return replace(
            feature, periods=periods, scale=_NO_TREND_SCALE if drops_trend else feature.scale
        )

    return [as_time(f) if isinstance(f, Number) and f.name in times else f for f in features]

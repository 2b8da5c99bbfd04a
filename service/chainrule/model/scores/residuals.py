"""The spread of target minus prediction over every output of every row, in bounded memory."""

import math

import numpy as np

# Past this many values, percentiles come from a random sample. The other figures stay exact.
MOST_KEPT = 2_000_000


class Residuals:
    def __init__(self) -> None:
        # Each chunk's size, mean, variance, minimum and maximum.
        self._chunks: list[tuple[float, ...]] = []
        self._kept: list[np.ndarray] = []
        self._kept_count, self._kept_share = 0, 1.0
        self._random = np.random.default_rng(0)

    def add(self, values: np.ndarray) -> None:
        self._chunks.append((values.size, values.mean(), values.var(), values.min(), values.max()))
        self._kept.append(self._sample(values.ravel(), self._kept_share))
        self._kept_count += len(self._kept[-1])
        while self._kept_count > MOST_KEPT:
            self._kept = [self._sample(np.concatenate(self._kept), 0.5)]
            self._kept_count, self._kept_share = len(self._kept[0]), self._kept_share / 2

    def _sample(self, values: np.ndarray, share: float) -> np.ndarray:
        return values if share == 1 else values[self._random.random(len(values)) < share]

    def summary(self) -> dict[str, float]:
        if not self._chunks:
            return {}
        sizes, means, variances, lows, highs = np.transpose(self._chunks)
        mean = np.average(means, weights=sizes)
        std = math.sqrt(np.average(variances + (means - mean) ** 2, weights=sizes))
        middle = np.quantile(np.concatenate(self._kept), [0.05, 0.5, 0.95], method="nearest")
        names = ("mean", "std", "min", "p05", "median", "p95", "max")
        figures = (mean, std, lows.min(), *middle, highs.max())
        return dict(zip(names, map(float, figures), strict=True))

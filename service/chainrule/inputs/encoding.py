"""From one number per feature to the network's inputs, in a few array operations for any table."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from chainrule.holdout.fingerprints import DIGEST_BITS
from chainrule.inputs.base import Feature, RichFeature
from chainrule.inputs.category import Category
from chainrule.inputs.number import Number

# Scaled values are softly clipped to this many standard deviations, so that no outlier dominates
# its row.
SOFT_LIMIT = 3.0
# Ramps are small beside the scaled value, since one feature has many of them.
RAMP_HEIGHT = 0.5


class Encoder:
    """Turns one number per feature into a row of network inputs.

    The row consists of these blocks, in order: the values, their piecewise-linear bins ("ramps"),
    sines and cosines of dates ("waves"), one-hot categories, missing-value flags, target
    statistics, padding and texts.
    """

    def __init__(self, features: Sequence[Feature], scaled: bool, padding: int = 0) -> None:
        self._features, self.is_scaled = features, scaled
        self.fills = np.array([feature.fill for feature in features])
        self.names: list[str] = []
        sources: list[int] = []

        def block(*members: tuple[int, str, float, float]) -> "Block":
            start = len(sources)
            sources.extend(member[0] for member in members)
            self.names.extend(features[source].name + suffix for source, suffix, _, _ in members)
            return Block(start, members)

        numbers = [(i, f) for i, f in enumerate(features) if isinstance(f, Number)]
        categories = [(i, f) for i, f in enumerate(features) if isinstance(f, Category)]
        values = [
            (i, "", f.center, 1 / f.scale) if scaled else (i, "", f.origin, 1) for i, f in numbers
        ]
        values += [(i, "", -f.first_number, 1) for i, f in categories if f.first_number is not None]
        self.values = block(*sorted(values))
        self.category_numbers = [sources.index(i) for i, f in categories if not f.is_one_hot]
        self.ramps = block(
            *(
                (i, f":ramp {step}", f.edges[step] + mean * length, RAMP_HEIGHT / length)
                for i, f in numbers
                for step, (mean, length) in enumerate(
                    zip(f.ramp_means, np.diff(f.edges), strict=True)
                )
            )
        )
        self.floors = -RAMP_HEIGHT * np.array([mean for _, f in numbers for mean in f.ramp_means])
        self.ceilings = self.floors + RAMP_HEIGHT
        self.waves = block(
            *(
                (i, f":{name} {period:g}", shift * period, 2 * np.pi / period)
                for i, f in numbers
                for period in f.periods
                for name, shift in (("sin", 0), ("cos", -0.25))
            )
        )
        self.categories = block(
            *(
                (i, f"={category}", position, 1)
                for i, f in categories
                for position, category in enumerate(f.categories if f.is_one_hot else ())
            )
        )
        self.flags = block(
            *((i, ":missing", 0, 1) for i, f in enumerate(features) if f.missing_flag)
        )
        self.tables = {i: f.statistics.table() for i, f in categories if f.statistics}
        # By feature: where its statistics lie among the inputs.
        self.target_encoded = {
            i: block(*((i, suffix, 0, 1) for suffix in f.statistics.input_names)).place
            for i, f in categories
            if f.statistics
        }
        self.names += ["padding"] * padding
        sources += [-1] * padding
        # The inputs up to here follow from the numbers. Each rich feature fills its own.
        self.plain_width = len(sources)
        self.rich = {
            i: block(*((i, suffix, 0, 1) for suffix in f.input_names)).place
            for i, f in enumerate(features)
            if isinstance(f, RichFeature)
        }
        # For each input, the position of the feature that it comes from, or -1 for padding.
        self.sources = np.array(sources)
        self.width = len(self.names)
        # The origin that is subtracted from each input, or None if no feature has one.
        origins = {sources.index(i): f.origin for i, f in numbers if f.origin}
        self.origins = [origins.get(i, 0.0) for i in range(self.width)] if origins else None

    def __call__(self, numbers: np.ndarray, complete: bool = False, width: int = 0) -> np.ndarray:
        """Encode the rows. `complete` says that nothing is missing, which skips a check."""
        x = np.zeros((len(numbers), width or self.width), np.float32)
        if not complete:
            missing = np.isnan(numbers)
            x[:, self.flags.place] = missing.take(self.flags.sources, axis=1)
            numbers = np.where(missing, self.fills, numbers)
        if self.is_scaled:
            deviations = self.values.rescale(numbers)
            x[:, self.values.place] = SOFT_LIMIT * deviations / np.hypot(deviations, SOFT_LIMIT)
        elif self.origins or self.category_numbers:
            x[:, self.values.place] = self.values.rescale(numbers)
            x[:, self.category_numbers] = x[:, self.category_numbers].clip(0)
        else:
            x[:, self.values.place] = numbers.take(self.values.sources, axis=1)
        if self.ramps.size:
            ramps = self.ramps.rescale(numbers)
            np.maximum(ramps, self.floors, out=ramps)
            np.minimum(ramps, self.ceilings, out=x[:, self.ramps.place])
        if self.waves.size:
            x[:, self.waves.place] = np.sin(self.waves.rescale(numbers))
        if self.categories.size:
            positions = numbers.take(self.categories.sources, axis=1)
            x[:, self.categories.place] = positions == self.categories.offsets
        for source, place in self.target_encoded.items():
            table = self.tables[source]
            x[:, place] = table[np.minimum(numbers[:, source], len(table) - 1).astype(np.intp)]
        return x

    @cached_property
    def average_row(self) -> np.ndarray:
        """Each number at its mean, each category at its share of the rows, and each text empty."""
        means = [each.center if isinstance(each, Number) else 0 for each in self._features]
        (x,) = self(np.array([means], float))
        for source, feature in enumerate(self._features):
            if isinstance(feature, Category) and feature.is_one_hot and feature.shares:
                own = self.categories.sources == source
                x[self.categories.place][own] = feature.shares[: len(feature.categories)]
        return x

    def identities(self, numbers: np.ndarray) -> np.ndarray:
        """The inputs in a form for fingerprinting rows, which further training does not change.

        A category's position replaces its target statistics, and a hash replaces a text or a photo.
        """
        x = self(numbers, width=self.plain_width + 2 * len(self.rich))
        if self.rich:
            halves = np.divmod(np.nan_to_num(numbers[:, list(self.rich)]), 2 ** (DIGEST_BITS // 2))
            x[:, self.plain_width :] = np.hstack(halves)
        for source, place in self.target_encoded.items():
            x[:, place] = numbers[:, source, None]
        return x


class Block:
    """Neighbouring inputs of one kind, each made from one feature, an offset and a factor."""

    def __init__(self, start: int, members: Sequence[tuple[int, str, float, float]]) -> None:
        self.size = len(members)
        self.place = slice(start, start + self.size)
        self.sources = np.array([member[0] for member in members], np.intp)
        self.offsets = np.array([member[2] for member in members], float)
        self.factors = np.array([member[3] for member in members], float)

    def rescale(self, numbers: np.ndarray) -> np.ndarray:
        values = numbers.take(self.sources, axis=1)
        values -= self.offsets
        values *= self.factors
        return values

"""Deciding how many rows a job holds out, how it chooses them, and whether it then refits."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from chainrule.data import Data, has_test_part
from chainrule.errors import InvalidInput, quoted, within
from chainrule.holdout.fingerprints import distinct
from chainrule.holdout.sample import Sample
from chainrule.holdout.split import Division, Split, held_out_count
from chainrule.holdout.structure import Structure, find_structure
from chainrule.tabular.table import TEXT_TYPES, Table
from chainrule.training.planning.designs import Design
from chainrule.training.planning.problem import Problem
from chainrule.training.request import JobRequest, SplitBy

DEFAULT_FRACTION = 0.2
# The share held out in a split by time. It is larger because neighbouring rows are alike, and the
# refit trains on them anyway.
_LATEST_FRACTION = 0.3
# A smaller dataset would give too few validation rows to choose an epoch by.
_FEWEST_ROWS_TO_SPLIT = 20
_FEWEST_ROWS_FOR_A_SWEEPS_TEST = 50
# The most default folds for rows that are split by time.
_MOST_TIME_FOLDS = 3


@dataclass(frozen=True)
class HoldingOut:
    request: JobRequest
    data: Data
    problem: Problem
    seed: int
    design: Design | None
    # Whether a validation dataset, or a part of this one, is given.
    is_validated: bool
    fits_threshold: bool
    # Whether a sweep will choose between this job and others.
    competes: bool
    # The columns whose values the user's network looks up in an Embedding.
    looked_up: Collection[str] = ()

    @property
    def designed(self) -> bool:
        return self.design is not None

    @property
    def wants_validation(self) -> bool:
        request = self.request
        callbacks = [request.early_stopping, request.reduce_lr_on_plateau]
        monitors = [
            callback.get("monitor", "val_loss") if isinstance(callback, dict) else "val_loss"
            for callback in callbacks
            if callback not in (None, False)
        ]
        monitors_validation = any(str(name).startswith("val_") for name in monitors)
        return self.designed or request.epochs is None or monitors_validation or self.fits_threshold

    @property
    def _promotion_needs_rows(self) -> bool:
        """Whether a promotion has no other rows to be judged on."""
        promote = self.request.promote
        return bool(promote and not promote.dataset and not has_test_part(self.data))

    def choose(self) -> tuple[Split, Division]:
        request = self.request
        shares = self._validation_shares()
        seed = self.seed if request.split_seed is None else request.split_seed
        split = Split(seed=seed, shuffle=request.shuffle, **shares)
        has_validation = bool(split.folds or split.fraction or self.is_validated)
        test_fraction = DEFAULT_FRACTION * self._needs_test_rows(split, has_validation)
        is_drawn = bool(split.folds or split.fraction or test_fraction)
        if isinstance(request.split_by, SplitBy) and not is_drawn:
            raise InvalidInput(
                "split_by says how to hold out the dataset's rows, and this job holds out none. "
                "Leave it out, or give a validation_split.",
                field="split_by",
            )
        # A designed network treats a time column with care whether or not it is split on.
        structure = self._structure if is_drawn or self.designed else Structure()
        if not is_drawn:
            structure = Structure(time=structure.time)
        split = split.model_copy(update={"test_fraction": test_fraction, "structure": structure})
        if structure.time and structure.group and request.split_by is None:
            # Too few groups may have late rows.
            with suppress(InvalidInput):
                return self._divided(split)
            split = split.model_copy(update={"structure": structure.without_time()})
        return self._divided(split)

    def _divided(self, split: Split) -> tuple[Split, Division]:
        split = self._fitted(split)
        if split.fraction and split.structure.time and self.refits(split):
            split = split.model_copy(update={"fraction": _LATEST_FRACTION})
        return split, split.divide(self.data, self.problem.y, self.problem.rows)

    def refits(self, split: Split) -> bool:
        """Whether to train again with the held-out rows, because the stored model needs them."""
        request, structure = self.request, split.structure
        is_our_choice = request.validation_split is None and request.fold is None
        if not (is_our_choice and (split.folds or split.fraction)):
            return False
        if self._promotion_needs_rows and not split.test_fraction:
            return False
        # Without a refit, the held-out groups would stay unknown to the model.
        if structure.known_groups == "expected" and (self.designed or len(structure.group) == 1):
            return True
        if self.design:
            # A trial gives up over a third of the rows, which costs more than tuning usually gains.
            needs_rows = self.competes or self.design.refits(split.networks)
            return bool(structure.time) or not split.shuffle or (needs_rows and not request.folds)
        only_for_the_report = request.split_by and not (
            self.wants_validation or self._has_shared_split
        )
        return bool(structure.time or (only_for_the_report and not split.folds))

    @property
    def _has_shared_split(self) -> bool:
        """Whether the job gives a `split_seed` in order to hold out the same rows as other jobs."""
        # A promotion inherits the split_seed of the alias's version, which is no reason to hold
        # rows out.
        return self.request.split_seed is not None and not self.request.promote

    def _validation_shares(self) -> dict[str, Any]:
        request, rows = self.request, len(self.problem.rows)
        if request.folds:
            if request.folds > rows:
                message = f"There are {rows} rows, too few for {request.folds} folds. Use fewer."
                raise InvalidInput(message, field="folds")
            used = tuple(range(request.folds)) if request.fold is None else (request.fold,)
            return {"folds": request.folds, "used_folds": used}
        if request.validation_split is not None:
            leaves_rows = held_out_count(rows, request.validation_split) < rows
            if not leaves_rows and rows >= _FEWEST_ROWS_TO_SPLIT:
                raise InvalidInput(
                    f"validation_split is the share to hold out, and {request.validation_split} "
                    f"leaves none of the {rows} rows to train on. Use a smaller one, such as 0.2.",
                    field="validation_split",
                )
            is_some = leaves_rows and held_out_count(rows, request.validation_split) > 0
            return {"fraction": request.validation_split * is_some}
        if self.is_validated or rows < _FEWEST_ROWS_TO_SPLIT:
            return {}
        if self.design and request.shuffle and not self._has_shared_split:
            width = len(self.data.columns) if isinstance(self.data, Table) else self.data.x[0].size
            folds, networks = self.design.folds(rows, width)
            return {"folds": folds, "used_folds": tuple(range(networks))}
        is_asked = (
            self._has_shared_split or self._promotion_needs_rows or request.split_by is not None
        )
        return {"fraction": DEFAULT_FRACTION * (is_asked or self.wants_validation)}

    def _needs_test_rows(self, split: Split, has_validation: bool) -> bool:
        """Whether to set test rows aside. Rows that chose an epoch or a winner score too well."""
        rows = len(self.problem.rows)
        if not self._promotion_needs_rows:
            has_rows = rows >= _FEWEST_ROWS_FOR_A_SWEEPS_TEST and not has_test_part(self.data)
            return self.competes and has_validation and has_rows
        needs = self.wants_validation or split.networks > 1
        if not has_validation or (needs and rows < _FEWEST_ROWS_TO_SPLIT):
            raise InvalidInput(
                "promote compares versions on rows that neither has used, and this job uses "
                "every row. Name a dataset to compare on, or give a validation_split.",
                field="promote.dataset",
            )
        return needs

    @cached_property
    def _structure(self) -> Structure:
        asked = self.request.split_by
        if asked == "random":
            return Structure(reason="Rows were held out at random, as split_by asks.")
        if isinstance(asked, SplitBy):
            with within("split_by"):
                return self._asked_structure(asked)
        problem = self.problem
        target = problem.target.column.name if problem.target else None
        sample = Sample(self.data, problem.y, problem.rows, target, bool(problem.classes))
        found = find_structure(sample)
        if found.group and not found.are_copies and set(found.group) <= set(self.looked_up):
            reason = (
                f"The network learns each {quoted(found.group[0])} by itself, so the held-out rows "
                "stand for more rows of those that it knows."
            )
            return Structure(time=found.time, reason=reason)
        if self.request.from_version is not None and found.known_groups == "expected":
            reason = (
                "The version that this job starts from may know the groups of rows already, so "
                "the held-out rows stand for more rows of those."
            )
            return Structure(time=found.time, reason=reason)
        if (
            self._promotion_needs_rows
            and found.known_groups == "expected"
            and len(found.group) == 1
        ):
            reason = (
                f"The model learns each {quoted(found.group[0])}, and would lack those that were "
                "set aside for the promotion. So the held-out rows stand for more rows of those "
                "that it knows."
            )
            return Structure(time=found.time, reason=reason)
        return found

    def _asked_structure(self, asked: SplitBy) -> Structure:
        table, target = self.data, self.problem.target
        if not (isinstance(table, Table) and target):
            raise InvalidInput(
                "split_by names a table's column, and this dataset holds arrays. For arrays in "
                "time order, set shuffle to false, which holds out the last rows."
            )
        time, group = (None if n is None else table.column(n) for n in (asked.time, asked.group))
        if target.column.name in (asked.time, asked.group):
            raise InvalidInput(f"{quoted(target.column.name)} is the target. Name another column.")
        if time and time.type not in ("date", "number"):
            raise InvalidInput(
                f"The column {quoted(time.name)} has the type {time.type}, which has no order. "
                "Name a column of dates or numbers, or change its type.",
                advice="An upload with from_dataset changes types.",
            )
        kept = f"The rows of each {quoted(asked.group)} were kept on one side. " if group else ""
        return Structure(
            time=(time.name,) if time else (),
            group=(group.name,) if group else (),
            hides_group=bool(group and (group.type in TEXT_TYPES or group.profile.get("whole"))),
            reason=f"{kept}That is what split_by asks for.",
        )

    def _fitted(self, split: Split) -> Split:
        """The default folds, cut down to what the groups or the times allow."""
        structure = split.structure
        if not split.folds or self.request.folds:
            return split
        if (keys := structure.group_keys(self.data)) is not None:
            count = len(distinct(keys[self.problem.rows]))
            folds = max(2, min(split.folds, count - held_out_count(count, split.test_fraction)))
        elif (times := structure.times(self.data)) is not None:
            moments = len(distinct(times[self.problem.rows]))
            folds = max(1, min(split.networks, _MOST_TIME_FOLDS, moments // 2))
        else:
            return split
        return split.model_copy(update={"folds": folds, "used_folds": split.used_folds[:folds]})

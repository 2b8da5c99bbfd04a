"""Fitting a table's features to the network that will take them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from chainrule.engine.graph import Graph
from chainrule.holdout.structure import Structure
from chainrule.inputs import Preprocessing, Target
from chainrule.inputs.base import RichFeature
from chainrule.inputs.fitting import candidate_columns, fit_preprocessing
from chainrule.tabular.table import Column, Table
from chainrule.training.planning import architecture, columns, texts
from chainrule.training.request import JobRequest


@dataclass(frozen=True)
class TableInputs:
    request: JobRequest
    table: Table
    target: Target
    # The user's own graph, or None for a designed network, and whether it already has weights.
    graph: Graph | None
    is_trained: bool

    @cached_property
    def _ignored(self) -> list[str]:
        return [*(self.request.ignore or ()), *filter(None, [self.request.sample_weight])]

    @cached_property
    def _candidates(self) -> list[Column]:
        return candidate_columns(self.table, self.target, self.request.features, self._ignored)

    @cached_property
    def texts(self) -> list[Column]:
        return texts.free_texts(self._candidates)

    @property
    def has_text_alone(self) -> bool:
        is_named = self.request.features is not None
        others = (each for each in self._candidates if each not in self.texts)
        return all(each.type == "identifier" and not is_named for each in others)

    @cached_property
    def by_input(self) -> list[str] | None:
        """The names of the columns, if each of the network's inputs takes one column."""
        is_named = self.request.features is not None
        if self.graph and (text := texts.sole_text(self.graph, self._candidates, is_named)):
            return [text.name]
        return columns.input_columns(self.graph, self.table, self.request)

    def fit(self, rows: np.ndarray, structure: Structure, earliest: np.ndarray) -> Preprocessing:
        """`rows` are the training rows, and `earliest` those that every network trains on."""
        graph, table = self.graph, self.table
        width = architecture.fixed_width(graph)

        def fitted(rich: list) -> Preprocessing:
            return fit_preprocessing(
                table,
                rows,
                self.target,
                features=self.by_input or self.request.features,
                ignore=self._ignored,
                scaled=graph is None,
                width=width,
                centred=bool(
                    graph and not self.is_trained and architecture.takes_any_origin(graph)
                ),
                may_encode_targets=not (graph and columns.takes_plain_columns(graph)),
                groups=structure.group if structure.hides_group else (),
                times=structure.time,
                independent=None if graph else structure.independent(table, earliest),
                rich=rich,
            )

        if graph is None:
            return fitted(texts.as_terms(self.texts, table, rows, len(self.target.classes or ())))
        if self.by_input:
            found = fitted(
                texts.as_words(graph, list(map(table.column, self.by_input)), table, rows)
            )
            unread = (each.name for each in self._candidates if each.name not in self.by_input)
            if not graph.inputs[1:]:
                found = replace(found, left_out=found.left_out | dict.fromkeys(unread, "no_input"))
        elif self.texts and not self.is_trained and not columns.takes_plain_columns(graph):
            # First fit with no inputs for the texts, to see how much of the width the other columns
            # take.
            others = fitted([_NoInputs(each) for each in self.texts]).encoder.width
            found = fitted(texts.as_multi_hot(self.texts, table, rows, width and width - others))
        else:
            found = fitted([])
        return columns.for_inputs(found, graph, table, rows)


class _NoInputs(RichFeature):
    @property
    def input_names(self) -> list[str]:
        return []

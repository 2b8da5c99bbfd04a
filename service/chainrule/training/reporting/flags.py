"""The faults that a report warns of."""

from collections.abc import Iterator
from typing import Any

from chainrule.data import rows_of, sample_of
from chainrule.errors import explained, quoted
from chainrule.model.examples import Examples
from chainrule.model.scores import ClassScores
from chainrule.model.task import class_positions
from chainrule.model.trained import TrainedModel
from chainrule.records import as_matrix
from chainrule.tabular.table import Table
from chainrule.training.reporting.importance import feature_inputs
from chainrule.training.reporting.leaks import leaking_columns
from chainrule.training.reporting.scoring import Scored

Flag = dict[str, Any]

# A version with one of these flags is never promoted over another.
DISQUALIFYING = {
    "constant_output": "It gives every row the same answer.",
    "no_better_than_baseline": "It is no better than guessing.",
}
_MOST_LEAK_ROWS = 2_000
_GUESSES = {
    "classification": "the classes' shares",
    "multilabel": "the labels' shares",
    "tagging": "the classes' shares",
    "regression": "the mean",
}


def disqualifying_fault(report: dict[str, Any]) -> str | None:
    return next(filter(None, (DISQUALIFYING.get(flag["code"]) for flag in report["flags"])), None)


def leak_flags(model: TrainedModel, examples: Examples) -> Iterator[Flag]:
    names, y = list(feature_inputs(examples)), examples.y
    is_named = examples.x.dtype.names and not model.preprocessing
    if len(names) < 2 or is_named or not (model.classifier or y.size == len(y)):
        return
    rows = sample_of(examples.rows, min(_MOST_LEAK_ROWS, max(200, 30_000 // len(names))))
    if model.preprocessing and isinstance(table := rows_of(examples.data, rows), Table):
        x = model.preprocessing.read_table(table)
    else:
        x = as_matrix(examples.x[rows])
    truth = class_positions(y[rows]) if model.classifier else y[rows].ravel()
    for position in leaking_columns(x, truth, bool(model.classifier)):
        cause = (
            f"{quoted(names[position])} alone gives the target away. If it is not known before "
            "the target is, the scores are too good: leave it out and train again."
        )
        words = explained(cause, advice="Name it in ignore." if model.preprocessing else "")
        yield {"code": "leaking_column", "column": names[position], **words}


def weakness_flags(model: TrainedModel, scored: Scored, learned: bool, rows: str) -> Iterator[Flag]:
    """Flag a model that is constant or no better than guessing. `rows` names the scored rows."""
    scores = scored.scores
    only = scores.only_class() if isinstance(scores, ClassScores) and scored.rows >= 10 else None
    if scored.is_constant and not learned:
        message = (
            f"The model gives the same output for all of {rows}. The job's diagnostics say why."
        )
        yield {"code": "constant_output", "message": message}
    elif only is not None and model.class_names:
        message = f"The model predicts {quoted(model.class_names[only])} for all of {rows}."
        if learned:
            message += " Its probabilities do tell the rows apart. Use those, or set a threshold."
            advice = 'Train with a threshold such as {"recall": 0.8}.'
            yield {"code": "one_class_predicted", **explained(message, advice=advice)}
        else:
            yield {"code": "constant_output", "message": message}
    if not learned:
        message = (
            f"On {rows}, the model is no better than always predicting {_GUESSES[model.task]}. The "
            "inputs may say little about the target, or the network may need more training."
        )
        yield {"code": "no_better_than_baseline", "message": message}


def threshold_flags(model: TrainedModel, reached: float | None) -> Iterator[Flag]:
    for goal, wanted in (model.decision.goal or {}).items():
        if reached is None:
            outcome = "The held-out rows lack the positive class or the others, so none was set."
        elif reached < wanted:
            outcome = f"The version has the one that comes nearest, with {reached:.3g}."
        else:
            continue
        message = f"No threshold gives a {goal} of {wanted:g} on the held-out rows. {outcome}"
        yield {"code": "threshold_not_reached", "message": message}

"""What a job's plan does that its user may not expect."""

from typing import Any

from chainrule.engine.graph import Graph
from chainrule.errors import explained, quoted
from chainrule.formats.keras.dialects import MASK_RULES_KEY, loses_masks
from chainrule.inputs import Preprocessing
from chainrule.training.planning.problem import Problem

_LEFT_OUT = {
    "constant": "it has one value in every training row",
    "identifier": "it looks like an identifier",
    "group": "it names the groups that are held out, and tells nothing about a new one",
    "text": "it holds free text, for which the network has no room",
    "no_input": "the network has no input for it",
    "unsuited": "a forecast learns from numbers and categories alone",
}
TOO_MANY_CLASSES = "too_many_classes"
_MANY_CLASSES, _FEWEST_EXAMPLES = 20, 3
_USABLE_ON_REQUEST = ("constant", "identifier", "group")


def left_out_warnings(left_out: dict[str, str]) -> list[dict[str, Any]]:
    warnings = []
    for name, why in [each for each in left_out.items() if each[1] in _LEFT_OUT][:100]:
        is_usable = why in _USABLE_ON_REQUEST
        words = explained(
            f"{quoted(name)} was left out, because {_LEFT_OUT[why]}.",
            advice="To use it, name it in features." * is_usable,
        )
        warnings.append({"code": "column_left_out", "column": name, "usable": is_usable, **words})
    return warnings


def plan_warnings(
    problem: Problem,
    graph: Graph,
    fitted: Preprocessing | None,
    frozen: list[str],
    is_too_small: bool,
) -> list[dict[str, Any]]:
    """`fitted` is preprocessing that this job chose, and `frozen` layers keep random weights."""
    warnings = left_out_warnings(fitted.left_out if fitted else {})
    if dropped := len(problem.y) - len(problem.rows):
        message = f"{dropped:,} row(s) have no target, and were dropped."
        warnings.append({"code": "rows_dropped", "rows": dropped, "message": message})
    if problem.target and problem.classes > max(
        _MANY_CLASSES, len(problem.rows) / _FEWEST_EXAMPLES
    ):
        message = (
            f"{quoted(problem.target.column.name)} has {problem.classes:,} different values in "
            f"{len(problem.rows):,} rows, too few examples of each to learn from. Predict another "
            "column, or merge the values into fewer classes."
        )
        warnings.append({"code": TOO_MANY_CLASSES, "message": message})
    if frozen:
        message = (
            f"The layers {quoted(frozen)} are frozen, so they keep their random first weights. "
            "To keep trained ones, name a version in from_version that has layers of the same "
            "names and shapes."
        )
        warnings.append({"code": "frozen_at_random", "layers": frozen, "message": message})
    if loses_masks(graph):
        message = (
            "As in Keras 3.16, this model's mask ends at a recurrent layer or a wrapper, so later "
            "layers, the loss and the scores take padding for data. To keep the mask, add "
            f'"{MASK_RULES_KEY}": "3.15" at the top level of the architecture.'
        )
        warnings.append({"code": "mask_lost", "message": message})
    if is_too_small:
        message = (
            f"{len(problem.rows)} rows are too few to split, so all of them train, and "
            "callbacks watch the training scores."
        )
        warnings.append({"code": "too_small_to_split", "message": message})
    return warnings

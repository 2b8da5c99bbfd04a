"""Which class a job calls positive, and how its version will choose a class."""

import numpy as np

from chainrule.errors import InvalidInput
from chainrule.model.classifier import Decision, label_text
from chainrule.model.trained import TrainedModel
from chainrule.training.planning.problem import Problem
from chainrule.training.request import JobRequest, ThresholdGoal

_YES = ("1", "true", "yes", "y", "t", "positive", "pos")
_NO = ("0", "-1", "false", "no", "n", "f", "negative", "neg")


def plan_decision(request: JobRequest, problem: Problem, start: TrainedModel | None) -> Decision:
    """The job's `Decision`. Settings that it leaves out come from its starting version."""
    if not problem.classes:
        for field in ("positive_class", "threshold"):
            if getattr(request, field) is not None:
                message = (
                    f"{field} needs one class for each row, and the task is {problem.task}. "
                    "Leave it out."
                )
                raise InvalidInput(message, field=field)
        return Decision()
    earlier = start.decision if start and start.class_names == problem.labels else Decision()
    positive = earlier.positive
    if request.positive_class is not None:
        positive = problem.position(label_text(request.positive_class), "positive_class")
    elif positive is None and problem.classes == 2:
        positive = _usual_positive(problem)
    # A threshold means nothing for another class.
    threshold, goal = (
        (earlier.threshold, earlier.goal) if positive == earlier.positive else (None,) * 2
    )
    if isinstance(request.threshold, ThresholdGoal):
        goal = request.threshold.model_dump(exclude_none=True)
    elif request.threshold is not None:
        threshold, goal = request.threshold, None
    if positive is None and request.threshold is not None:
        raise InvalidInput(
            f"There are {problem.classes} classes, so a threshold needs to know which one it is "
            "for. Name it in positive_class.",
            field="positive_class",
        )
    return Decision(
        positive=positive,
        threshold=None if goal else threshold,
        goal=goal,
        weights=None if request.class_weight else earlier.weights,
    )


def _usual_positive(problem: Problem) -> int:
    """The default positive class of two: the one with a label such as "yes", or else the rarer."""
    if not problem.target or problem.target.column.type == "boolean":
        return 1
    first, second = (label_text(label).casefold() for label in problem.labels)
    if first in _NO and second in _YES:
        return 1
    if first in _YES and second in _NO:
        return 0
    return int(np.mean(problem.y[problem.rows]) <= 0.5)

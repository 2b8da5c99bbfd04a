"""Scoring several versions on the same rows."""

from collections.abc import Generator, Sequence
from typing import TypeVar

from chainrule.engine.metrics import Metric, higher_is_better
from chainrule.errors import InvalidInput, quoted, suggest
from chainrule.training.model import TrainedModel

T = TypeVar("T")
# Work that yields the fraction done, so that a worker can report it and stop.
Steps = Generator[float, None, T]
Scores = dict[str, float]

# The first two mean the same whatever loss a version was trained with.
_DEFAULT_METRICS = ("log_loss", "rmse", "loss")


def as_share(steps: Steps[T], index: int, count: int) -> Steps[T]:
    """The same steps, as one of `count` equal parts of the work."""
    while True:
        try:
            yield (index + next(steps)) / count
        except StopIteration as end:
            return end.value


def shared_metric(wanted: str | None, scores: Sequence[Scores]) -> str:
    shared = [name for name in scores[0] if all(name in other for other in scores)]
    if wanted is None:
        return next(name for name in _DEFAULT_METRICS if name in shared)
    if wanted not in shared:
        raise InvalidInput(
            f"Not every version reports the metric {quoted(wanted)}. {suggest(wanted, shared)}",
            field="metric",
        )
    return wanted


def direction(metric: str, model: TrainedModel) -> int:
    """1 where a higher score is better, and otherwise -1."""
    own = (model.compile_config or {}).get("metrics") or ()
    return 1 if higher_is_better(metric, [Metric.from_keras(one) for one in own]) else -1


def require_same_question(questions: set[str]) -> None:
    """Scores for different targets, or for a class and an amount, cannot be ranked."""
    if len(questions) > 1:
        raise InvalidInput(
            f"The versions predict different things: {' and '.join(sorted(questions))}. "
            "Compare versions that share a target.",
            code="not_comparable",
        )


def question(model: TrainedModel) -> str:
    target = quoted(model.preprocessing.target.column.name) if model.preprocessing else "y"
    return f"the {'value' if model.class_names is None else 'class'} of {target}"

"""Which settings to try: every point of a grid, or Optuna's suggestions."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from chainrule.sweeps.request import Range, SweepRequest

Settings = dict[str, Any]
# Optuna's own form of a trial's settings: numbers, and the position of each choice.
Point = dict[str, int | float]

# Random draws per trial, before a space counts as used up.
_DRAWS_PER_TRIAL = 10


def next_round(
    request: SweepRequest,
    earlier: Sequence[dict[str, Any]],
    costs: Sequence[float],
    most: int,
) -> list[dict[str, Any]]:
    """At most `most` trials to follow the `earlier` ones, in stored form. Empty at the end."""
    count = min(request.round_size, most, request.budget - len(earlier))
    if not request.space or not count:
        return [{"settings": each} for each in grid_settings(request.grid)[len(earlier) :][:count]]
    tried = [(trial["point"], cost) for trial, cost in zip(earlier, costs, strict=True)]
    points = suggest_points(request, tried, count)
    return [{"settings": settings_at(request, point), "point": point} for point in points]


def grid_settings(grid: dict[str, list[Any]]) -> list[Settings]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def settings_at(request: SweepRequest, point: Point) -> Settings:
    return {
        path: point[path] if isinstance(values, Range) else values[int(point[path])]
        for path, values in request.space.items()
    }


def suggest_points(
    request: SweepRequest, tried: Sequence[tuple[Point, float]], count: int
) -> list[Point]:
    """Up to `count` new points, given earlier ones and their costs. Fewer if the space runs out."""
    seen = {tuple(point.items()) for point, _ in tried}
    points: list[Point] = []
    for point in _suggestions(request, tried, count):
        if tuple(point.items()) not in seen:
            seen.add(tuple(point.items()))
            points.append(point)
        if len(points) == count:
            break
    return points


def _suggestions(
    request: SweepRequest, tried: Sequence[tuple[Point, float]], count: int
) -> Iterator[Point]:
    """The study is rebuilt from the stored trials each time, so any worker can carry it on."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    seed = ((request.seed or 0) + len(tried)) % 2**32
    distributions = {path: _distribution(values) for path, values in request.space.items()}
    if request.search == "adaptive":
        sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=request.random_trials, constant_liar=True
        )
        study = optuna.create_study(sampler=sampler)
        for point, cost in tried:
            study.add_trial(
                optuna.create_trial(params=point, distributions=distributions, value=cost)
            )
        yield from (study.ask(distributions).params for _ in range(count))
    # Random draws serve a random search, and replace adaptive suggestions that repeat a trial.
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    yield from (
        study.ask(distributions).params for _ in range(_DRAWS_PER_TRIAL * (len(tried) + count))
    )


def _distribution(values: Range | list[Any]) -> Any:
    from optuna import distributions

    if not isinstance(values, Range):
        # Choices may be objects, such as whole optimizers, and Optuna takes only scalars.
        return distributions.CategoricalDistribution(range(len(values)))
    if isinstance(values.low, int) and isinstance(values.high, int):
        return distributions.IntDistribution(values.low, values.high, log=values.log)
    return distributions.FloatDistribution(values.low, values.high, log=values.log)

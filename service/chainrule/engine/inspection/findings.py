"""Why a network does not learn, in plain words, and what to change."""

from collections.abc import Callable, Mapping, Sequence

from chainrule.engine.inspection import causes, faults, fixes
from chainrule.engine.inspection.evidence import Evidence, Snapshot
from chainrule.engine.inspection.faults import Finding

_CHECK_THE_DATA = "Check the targets, and add inputs that bear on them."
_ONE_TARGET = {
    "code": "no_better_than_constant",
    "message": "All sampled training rows have the same target, so there is nothing to learn.",
    "fix": "Check the targets, and add rows with other values.",
}


def findings(
    snapshots: Sequence[Snapshot],
    history: Mapping[str, Sequence[float]],
    kept_epoch: int | None = None,
    *,
    diverged: bool = False,
    is_designed: bool = False,
) -> list[dict[str, str]]:
    """List a run's findings, root cause first. A `kept_epoch` of 0 means that it is not over."""
    if not snapshots:
        return []
    run = Evidence(snapshots, history, kept_epoch, diverged)
    if run.conditions.has_one_target and not diverged:
        # A constant is then perfect, so no comparison with it says anything about the network.
        return [dict(_ONE_TARGET)] if run.finished and run.failed else []
    found = {code: finding for code, check in _FAULTS.items() if (finding := check(run))}
    found = found or _first_cause(run)
    if is_designed and "no_better_than_constant" in found:
        found["no_better_than_constant"] = found["no_better_than_constant"][0], _CHECK_THE_DATA
    if "learning_rate_too_low" in found and (fading := causes.vanishing_gradients(run)):
        found["vanishing_gradients"] = fading
    listed = [{"code": code, "message": what, "fix": fix} for code, (what, fix) in found.items()]
    if listed:
        listed[0]["fix"] = _combined_fix(run, found)
    return listed


def _first_cause(run: Evidence) -> dict[str, tuple[str, str]]:
    return next(({code: finding} for code, check in _CAUSES.items() if (finding := check(run))), {})


def _combined_fix(run: Evidence, found: Mapping[str, tuple[str, str]]) -> str:
    """Join every change that the run needs, since people try the first finding's fix by itself."""
    first, *others = (fix for _, fix in found.values())
    if not found.keys() & {"overfitting", "uninformative_inputs", "no_better_than_constant"}:
        has_rate = any(code.startswith("learning_rate") for code in found)
        others += [
            fix for fix in fixes.further_fixes(run) if not (has_rate and "learning rate" in fix)
        ]
    more = [fix for fix in dict.fromkeys(others) if fix != first]
    return " ".join([first, *(f"Also {fix[0].lower()}{fix[1:]}" for fix in more)])


_Check = Callable[[Evidence], Finding]
# These faults exist before the first step, so a run can have several.
_FAULTS: dict[str, _Check] = {
    "unsuitable_output": faults.unsuitable_output,
    "unscaled_inputs": faults.unscaled_inputs,
    "unscaled_targets": faults.unscaled_targets,
    "identical_weights": faults.identical_weights,
    "exploding_gradients": faults.exploding_gradients,
    "vanishing_gradients": faults.saturated_units,
    "dead_relus": faults.dead_relus,
}
# Each cause can produce the symptoms of those after it, so only the first that fits is reported.
_CAUSES: dict[str, _Check] = {
    "learning_rate_too_high": causes.learning_rate_too_high,
    "too_much_regularization": causes.too_much_regularization,
    "learning_rate_too_low": causes.learning_rate_too_low,
    "vanishing_gradients": causes.vanishing_gradients,
    "dead_relus": causes.dead_relus,
    "unshuffled_rows": causes.unshuffled_rows,
    "too_few_steps": causes.too_few_steps,
    "linear_network": causes.linear_network,
    "uninformative_inputs": causes.uninformative_inputs,
    "overfitting": causes.overfitting,
    "no_better_than_constant": causes.no_better_than_constant,
}

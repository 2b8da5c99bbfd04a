"""The report of a network with several outputs: one for each, as if it were a model of its own."""

from dataclasses import replace
from typing import Any

from chainrule.errors import quoted
from chainrule.model.examples import Examples
from chainrule.model.graph_edits import rebuilt
from chainrule.model.scores.outputs import prefixed
from chainrule.model.trained import TrainedModel
from chainrule.steps import Pauses
from chainrule.training.reporting.flags import DISQUALIFYING, disqualifying_fault
from chainrule.training.reporting.held_out import HeldOut, Source
from chainrule.training.reporting.report import make_report
from chainrule.training.running.ensemble import Ensemble
from chainrule.training.running.job_rows import JobRows

_COMMON = ("training_rows", "dropped_rows", "kept_epochs", "held_out", "notes")


def report_outputs(
    rows: JobRows, model: TrainedModel, source: Source, ensemble: Ensemble
) -> Pauses[dict[str, Any]]:
    reports = {}
    for name in rows.plan.compile_config["loss"]:
        reports[name] = yield from _report_output(name, rows, model.heads[name], source, ensemble)
    report = {key: value for key, value in next(iter(reports.values())).items() if key in _COMMON}
    # One output that cannot be learnt does not rule out a version whose others can.
    is_useless = all(map(disqualifying_fault, reports.values()))
    flags = [
        flag
        | {"output": name}
        | {key: f"Output {quoted(name)}: {flag[key]}" for key in flag.keys() & {"message", "cause"}}
        | ({"code": "weak_output"} if flag["code"] in DISQUALIFYING and not is_useless else {})
        for name, own in reports.items()
        for flag in own.pop("flags")
    ]
    for key in ("metrics", "baseline") if report["held_out"] else ():
        report[key] = prefixed({name: own[key] for name, own in reports.items()})
    summaries = (f"{name}: {own['summary']}" for name, own in reports.items())
    outputs = {n: {k: v for k, v in own.items() if k not in _COMMON} for n, own in reports.items()}
    facts = {"summary": " ".join(summaries), "task": model.task}
    return facts | report | {"outputs": outputs, "importance": [], "flags": flags}


def _report_output(
    name: str, rows: JobRows, head: TrainedModel, source: Source, ensemble: Ensemble
) -> Pauses[dict[str, Any]]:
    def for_this_output(examples: Examples) -> Examples:
        return replace(examples, y=examples.y[name])

    sets = [
        HeldOut(
            rebuilt(each.network.graph.heads[name], each.network),
            for_this_output(each.examples),
            each.rows,
        )
        for each in source.sets
    ]
    members = [head.network] * len(rows.division.parts)
    plan, own = rows.plan.model_copy(update={"task": head.task}), for_this_output(rows.examples)
    rows = replace(rows, plan=plan, examples=own, by_part=[own] * len(members))
    return (yield from make_report(rows, head, source._replace(sets=sets), members, ensemble, None))

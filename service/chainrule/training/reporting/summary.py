"""A report in plain words: how good the model is, against what, and on which rows."""

from typing import Any

from chainrule.errors import quoted
from chainrule.number_text import amount, share


def summary(report: dict[str, Any], learned: bool) -> str:
    held_out = report["held_out"]
    if not held_out:
        verdict = "" if learned else " Even on its training rows it is no better than guessing."
        return f"No rows were held out, so nothing shows how it will do on new data.{verdict}"
    metrics, baseline = report["metrics"], report["baseline"]
    guess, own = _GUESSES[report["task"]], _result(report["task"], metrics)
    plain = amount(baseline["mae"]) if "mae" in baseline else share(baseline["accuracy"])
    sentences = [f"On {_rows(held_out)}, the model {own}, against {plain} for {guess}."]
    if not learned:
        sentences.append("It is no better than guessing.")
    elif "r2" in metrics and metrics["r2"] > 0:
        sentences.append(f"It explains {share(metrics['r2'])} of the target's variation.")
    elif report.get("positive_class") is not None and "recall" in metrics:
        found = (
            f"It finds {share(metrics['recall'])} of the rows of class "
            f"{quoted(report['positive_class'])}"
        )
        right = f", and is right about {share(metrics['precision'])} of those that it picks"
        sentences.append(f"{found}{right if metrics['recall'] else ''}.")
    if report.get("threshold") not in (None, 0.5):
        sentences.append(
            f"That is with a threshold: it answers {quoted(report['positive_class'])} from a "
            f"chance of {share(report['threshold'])} on."
        )
    if known := report.get("known_groups"):
        own = _result(report["task"], known["metrics"])
        sentences.append(f"On further rows of groups that it has seen, it {own}.")
    return " ".join(sentences)


_GUESSES = {
    "classification": "always giving the most common answer",
    "multilabel": "always giving the most common answers",
    "tagging": "always giving the most common answer",
    "regression": "always predicting the mean",
}


def _rows(held_out: dict[str, Any]) -> str:
    count, split_by = f"{held_out['rows']:,}", held_out["split_by"]
    rows = f"the latest {count} rows" if "time" in split_by else f"{count} rows"
    if isinstance(group := split_by.get("group"), str):
        return f"{rows} whose {quoted(group)} it had never seen"
    if split_by["method"] == "group":
        return f"{rows} from groups that it had never seen"
    return f"{rows} that it had not trained on"


def _result(task: str, metrics: dict[str, float]) -> str:
    if "mae" in metrics:
        return f"is off by {amount(metrics['mae'])} on average"
    if task in ("multilabel", "tagging"):
        return f"gets {share(metrics['accuracy'])} of the labels right"
    return f"is right {share(metrics['accuracy'])} of the time"

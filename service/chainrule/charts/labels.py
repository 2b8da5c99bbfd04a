"""Numbers, settings and the names of scores, as short text."""

from collections.abc import Mapping
from typing import Any

from chainrule.number_text import amount

METRIC_NAMES = {
    "accuracy": "Share right",
    "exact_match": "Share of rows wholly right",
    "log_loss": "Log loss",
    "roc_auc": "ROC AUC",
    "pr_auc": "Average precision",
    "precision": "Share of its picks that are right (precision)",
    "recall": "Share that it finds (recall)",
    "f1": "F1",
    "mae": "Average error",
    "rmse": "Root mean squared error",
    "mse": "Mean squared error",
    "mase": "Scaled error (MASE)",
    "r2": "Share of variation explained",
}


def metric_name(key: str) -> str:
    """`val_mae` as "Average error on held-out rows"."""
    own = key.removeprefix("val_")
    name = METRIC_NAMES.get(own) or own.replace("_", " ").capitalize()
    return name if own == key else f"{name} on held-out rows"


def brief(value: Any) -> str:
    """A JSON value as a person would write it, with a Keras object as a call."""
    if isinstance(value, float):
        return amount(value, 4)
    if isinstance(value, list | tuple):
        return ", ".join(map(_nested, value))
    if isinstance(value, Mapping):
        if "class_name" in value:
            config = brief(value.get("config") or {})
            return f"{value['class_name']}({config})" if config else str(value["class_name"])
        return ", ".join(f"{key}={_nested(v)}" for key, v in value.items() if v is not None)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _nested(value: Any) -> str:
    return f"[{brief(value)}]" if isinstance(value, list) else brief(value)


def trial_label(trial: Mapping[str, Any]) -> str:
    """A path is cut down to its last part, and a named choice stands for itself."""
    parts = [
        brief(value) if isinstance(value, str | dict) else f"{path.split('.')[-1]}={_nested(value)}"
        for path, value in trial["settings"].items()
    ]
    return f"#{trial['number']} {', '.join(parts)}"

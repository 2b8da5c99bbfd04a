"""Sweeps: many jobs that differ in a few settings, of which the best becomes a version."""

from chainrule.sweeps.advancing import advance_sweeps
from chainrule.sweeps.control import cancel_sweep, delete_sweep, wait_for_sweep
from chainrule.sweeps.records import (
    charted_metric,
    describe_sweep,
    find_sweep,
    list_sweeps,
    summarize_sweep,
    trial_curves,
)
from chainrule.sweeps.request import SweepRequest
from chainrule.sweeps.submission import submit_sweep

__all__ = [
    "SweepRequest",
    "advance_sweeps",
    "cancel_sweep",
    "charted_metric",
    "delete_sweep",
    "describe_sweep",
    "find_sweep",
    "list_sweeps",
    "submit_sweep",
    "summarize_sweep",
    "trial_curves",
    "wait_for_sweep",
]

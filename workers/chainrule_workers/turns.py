"""How long a running job has to go, and when it gives way to a shorter one."""

import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row

from chainrule_workers.leases import Lease
from chainrule_workers.queue import BRIEF_SECONDS, SHORTER, far_shorter, oldest_queued

Which = ColumnElement[bool]


class Turn:
    """Times one attempt at a job, and decides when a shorter job may pre-empt it.

    `hand_over` claims the shorter job to run after this attempt ends at a checkpoint. `lend` runs
    it while this job pauses in memory. A job with neither is itself running in such a pause, and
    goes back to the queue if it turns out to be long.
    """

    def __init__(
        self,
        job: Row,
        hand_over: Callable[[Lease, Which], bool] | None = None,
        lend: Callable[[Lease, Which], None] | None = None,
        undisturbed_seconds: float = 0,
    ) -> None:
        self._job, self._hand_over, self._lend = job, hand_over, lend
        self._undisturbed_seconds = undisturbed_seconds
        self._started = time.monotonic()
        self.lent_seconds = 0.0
        self.expected_seconds = job.expected_seconds
        self._fraction: float | None = None
        # The seconds and the fraction done when progress first rose, which is after the set-up.
        self._first_move: tuple[float, float] | None = None
        self._is_moving = False
        self._waiting: str | None = None
        self._is_wanted = False

    def _seconds(self) -> float:
        return time.monotonic() - self._started - self.lent_seconds

    def timed(self, progress: dict[str, Any]) -> dict[str, Any]:
        """The progress, with the time worked in this attempt and the earlier ones."""
        seconds = self._job.progress.get("seconds", 0) + self._seconds()
        return {**progress, "seconds": round(seconds, 3)}

    def paced(self, progress: dict[str, Any]) -> dict[str, Any]:
        """The progress, with the time left if the pace is known."""
        fraction, seconds = progress["fraction"], self._seconds()
        self._is_moving = self._fraction is not None and self._fraction < fraction < 1
        self._fraction = fraction
        if self._is_moving and not self._first_move:
            self._first_move = seconds, fraction
        # The pace gives only a bound, since early stopping can end a job at any time.
        self.expected_seconds = max(self._job.expected_seconds, SHORTER * seconds)
        since, fraction_then = self._first_move or (seconds, fraction)
        if fraction <= fraction_then:
            return progress
        left = (1 - fraction) * (seconds - since) / (fraction - fraction_then)
        self.expected_seconds = min(self.expected_seconds, left)
        return {**progress, "eta_seconds": round(left, 2)}

    def look_at_queue(self, tx: Connection) -> None:
        """Decide whether this job should give way.

        A shorter job must be seen waiting twice, so that an idle process can have it first.
        """
        self._is_wanted = (
            self.expected_seconds >= BRIEF_SECONDS and self._seconds() >= self._undisturbed_seconds
        )
        if self._hand_over:
            shorter = oldest_queued(tx, self._shorter()) if self._is_wanted else None
            self._is_wanted = bool(shorter and self._waiting)
            self._waiting = shorter.id if shorter else None

    def _shorter(self) -> Which:
        return far_shorter(self._job, self.expected_seconds)

    def gives_way(self, lease: Lease, checkpoint: Callable[[], bool]) -> bool:
        """Let a shorter job run if one should. Return True if this attempt is to end.

        A job that would lose much time by starting again pauses in memory instead.
        """
        if not self._is_wanted:
            return False
        self._is_wanted, self._waiting = False, None
        set_up = self._first_move[0] if self._first_move else 0
        # Resuming repeats the set-up, so end only after far more time than that. Half a second of
        # set-up is too little to matter.
        if self._is_moving and self._seconds() >= SHORTER * (set_up - 0.5) and checkpoint():
            return not self._hand_over or self._hand_over(lease, self._shorter())
        if self._lend:
            started = time.monotonic()
            self._lend(lease, self._shorter())
            self.lent_seconds += time.monotonic() - started
        return False

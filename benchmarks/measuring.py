"""What the benchmarks of text, photos and forecasts share."""

import threading
from contextlib import contextmanager, suppress
from statistics import median

import psutil


class Peak:
    bytes = 0

    def __str__(self):
        return f"at most {self.bytes / 2**30:.2f} GB resident in one process"


@contextmanager
def peak_memory(service):
    """Mapped files count too, though the system can take those back."""
    peak, done = Peak(), threading.Event()

    def watch():
        while not done.wait(0.1):
            for process in service.descendants():
                with suppress(psutil.NoSuchProcess):
                    peak.bytes = max(peak.bytes, process.memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        yield peak
    finally:
        done.set()


def medians(rounds):
    """Each round has a dict of figures for each side."""
    return [
        {key: median(each[key] for each in side) for key in side[0]}
        for side in zip(*rounds, strict=True)
    ]

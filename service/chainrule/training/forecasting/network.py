"""The network and settings that a forecast gets when its job brings no architecture.

One network serves all series, as in N-BEATS (Oreshkin and others, 2020): dense layers beside a
linear path. Its forecast is mixed with the Theta method's, which makes other mistakes and needs
no training.
"""

from typing import Any

import numpy as np

from chainrule.engine.graph import Graph
from chainrule.engine.graph.builder import Builder
from chainrule.inputs.window import Window
from chainrule.training.forecasting.origins import ENOUGH_HORIZONS
from chainrule.training.planning.default_network import scheduled

NETWORKS = 3
MOST_WINDOWS = 200_000

_MANY_WINDOWS = 5_000
_STEPS, _MOST_EPOCHS = 1_500, 30
# The network's share of the forecast approaches `_MOST_SHARE`, and is half of it at this many
# training windows.
_WINDOWS_FOR_HALF_SHARE, _MOST_SHARE = 1_000, 0.65


def designed_graph(window: Window, windows: int) -> Graph:
    net, (width,), horizon = Builder(), window.shape, window.horizon
    units = 128 if windows >= _MANY_WINDOWS else 64
    x = row = net.add("InputLayer", "input", shape=(width,))
    for number in (1, 2):
        x = net.add("Dense", f"hidden_{number}", x, units=units, activation="relu")
    from_zero = {"kernel_initializer": "zeros"}
    paths = [
        net.add("Dense", name, each, units=horizon, **from_zero)
        for name, each in (("deep", x), ("linear", row))
    ]
    if known := len(window.channels[1]):
        # Inputs that are known ahead go through one small network that all steps share.
        x = net.add("Reshape", "values", row, target_shape=(width, 1))
        x = net.part("known", x, width, width - horizon * known, width)
        x = net.add("Reshape", "known_by_step", x, target_shape=(horizon, known))
        x = net.add("Dense", "known_hidden", x, units=32, activation="relu")
        paths.append(
            net.add(
                "Flatten", "known_effect", net.add("Dense", "known_output", x, units=1, **from_zero)
            )
        )
    net.add("Add", "output", *paths)
    return net.graph("designed_for_forecasts")


def batch_size_for(windows: int) -> int:
    return 256 if windows >= _MANY_WINDOWS else 32


def epochs_for(windows: int, batch_size: int, series: int) -> int:
    """The windows of a few series overlap so much that fewer steps learn all there is."""
    steps = _STEPS if series >= ENOUGH_HORIZONS else _STEPS // 2
    return int(np.clip(round(steps * batch_size / windows), 2, _MOST_EPOCHS))


def optimizer_for(steps: int | None) -> dict[str, Any]:
    return scheduled(0.003, 1.0, steps)


def network_share(windows: int, window: Window) -> float:
    """The network's weight in the blend with the Theta method.

    Only the network sees the other columns, so its weight grows faster and further if there are
    any.
    """
    half, most = (
        (_WINDOWS_FOR_HALF_SHARE / 20, 1.0)
        if window.others
        else (_WINDOWS_FOR_HALF_SHARE, _MOST_SHARE)
    )
    return round(most * windows / (windows + half), 2)

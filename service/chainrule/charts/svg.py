"""SVG elements, scales and axes.

Charts carry no style sheet and no script, so they pass a strict Content-Security-Policy. Their
ink is `currentColor`, so they follow the light or dark page that they are placed in.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from chainrule.charts.labels import brief

WIDTH = 480
# The edges of a plot's area.
LEFT, RIGHT, TOP, BOTTOM = 64, WIDTH - 16, 10, 220
# Each of these can be told from the rest, on white and on near-black.
PALETTE = (
    "#5b6cf0", "#f08a24", "#14a37f", "#e0507a", "#25a5d9",
    "#a566e0", "#b8a114", "#8c6d5a", "#6fae3a", "#7d8799",
)  # fmt: skip

_NOT_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_CHARACTER_WIDTH = 7.5


def colour(index: int) -> str:
    return PALETTE[index % len(PALETTE)]


def element(tag: str, *children: str, **attributes: object) -> Markup:
    """Children and attributes are escaped, unless they are elements themselves."""
    written = Markup().join(
        Markup(' {}="{}"').format(
            name.replace("_", "-"), f"{value:.1f}" if isinstance(value, float) else value
        )
        for name, value in attributes.items()
        if value is not None
    )
    return Markup("<{0}{1}>{2}</{0}>").format(tag, written, Markup().join(children))


def shortened(value: object, longest: int) -> str:
    printable = _NOT_XML.sub(" ", str(value))
    return printable if len(printable) <= longest else printable[: longest - 1] + "…"


def text(x: float, y: float, value: object, longest: int = 60, **attributes: object) -> Markup:
    return element("text", shortened(value, longest), x=x, y=y, fill="currentColor", **attributes)


def note(x: float, y: float, value: object, anchor: str = "middle", longest: int = 60) -> Markup:
    return text(x, y, value, longest, text_anchor=anchor, opacity="0.65")


def tooltip(value: object) -> Markup:
    return element("title", shortened(value, 200))


def document(title: str, height: float, parts: Iterable[str], width: float = WIDTH) -> Markup:
    return element(
        "svg",
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {width:.0f} {height:.0f}",
        width=round(width),
        height=round(height),
        role="img",
        aria_label=shortened(title, 200),
        font_family="system-ui, Helvetica, Arial, sans-serif",
        font_size=12,
    )


def placeholder(message: str) -> Markup:
    return document(message, 120, [note(WIDTH / 2, 64, message)])


@dataclass(frozen=True)
class Scale:
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    logarithmic: bool = False

    def __call__(self, value: float) -> float:
        warp = math.log10 if self.logarithmic else float
        span = warp(self.high) - warp(self.low)
        share = (warp(value) - warp(self.low)) / span if span else 0.5
        return self.start + share * (self.end - self.start)

    def ticks(self, most: int = 6, smallest_step: float = 0) -> list[float]:
        if self.logarithmic:
            first, last = math.ceil(math.log10(self.low)), math.floor(math.log10(self.high))
            return [10.0**power for power in range(first, last + 1, (last - first) // most + 1)]
        rough = max((self.high - self.low) / most, smallest_step)
        if rough < 1e-300:
            return [self.low]
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
        first, last = math.ceil(self.low / step), math.floor(self.high / step)
        return [count * step for count in range(first, last + 1)]


def padded(low: float, high: float, share: float) -> tuple[float, float]:
    margin = (high - low) * share or abs(low) * share or 1.0
    return low - margin, high + margin


def tick_label(value: float) -> str:
    """Short enough for the margin."""
    return label if len(label := brief(value)) <= 9 else f"{value:.4g}"


def horizontal_axis(
    scale: Scale, y: float, ticks: Iterable[float], write: Callable[[float], str] = tick_label
) -> list[Markup]:
    return [_rule(scale, y, "0.3")] + [note(scale(tick), y + 17, write(tick)) for tick in ticks]


def vertical_axis(
    scale: Scale, across: Scale, write: Callable[[float], str] = tick_label
) -> list[Markup]:
    parts = []
    for tick in scale.ticks():
        label = note(across.start - 7, scale(tick) + 4, write(tick), "end")
        parts += [_rule(across, scale(tick), "0.1"), label]
    return parts


def coordinates(points: Iterable[Sequence[float]], across: Scale, up: Scale) -> str:
    return " ".join(f"{across(x):.1f},{up(y):.1f}" for x, y in points)


def polyline(
    points: Iterable[Sequence[float]], across: Scale, up: Scale, ink: str, width: int = 2
) -> Markup:
    path = coordinates(points, across, up)
    return element(
        "polyline",
        points=path,
        fill="none",
        stroke=ink,
        stroke_width=width,
        stroke_linejoin="round",
    )


def dashed_line(x1: float, y1: float, x2: float, y2: float) -> Markup:
    ends = {"x1": x1, "y1": y1, "x2": x2, "y2": y2}
    return element("line", stroke="currentColor", stroke_dasharray="4 4", opacity="0.5", **ends)


def _rule(across: Scale, y: float, opacity: str) -> Markup:
    return element(
        "line", x1=across.start, x2=across.end, y1=y, y2=y, stroke="currentColor", opacity=opacity
    )


def legend(labels: Sequence[object], top: float) -> tuple[list[Markup], float]:
    """Swatches in palette order, wrapped to the chart's width, and the height they end at."""
    parts, x, y = [], 12.0, top
    for index, label in enumerate(labels[: len(PALETTE)]):
        width = 30 + _CHARACTER_WIDTH * len(shortened(label, 58))
        if x > 12 and x + width > WIDTH:
            x, y = 12.0, y + 20
        swatch = element("rect", x=x, y=y, width=10, height=10, rx=3, fill=colour(index))
        parts += [swatch, text(x + 16, y + 9.5, label, 58)]
        x += width
    return parts, y + 18

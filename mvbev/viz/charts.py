"""The geometry of the report's bar charts, in percent of the plot, so that they fit any width."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mvbev.analysis.activity import SPEED_BIN_WIDTH
from mvbev.analysis.summary import Summary, Times
from mvbev.viz.text import format_time

DAY_S = 86_400
TIME_STEPS_S = (
    1,
    2,
    5,
    10,
    15,
    30,
    60,
    120,
    300,
    600,
    900,
    1800,
    3600,
    7200,
    10_800,
    21_600,
    43_200,
)
MAX_TICK_INTERVAL_COUNT = 4  # so that clock times fit a phone

Ticks = list[tuple[float, str]]  # each one's position and label


class Chart(NamedTuple):
    title: str
    layers: dict[str, str]  # SVG paths by legend entry, from the back to the front
    x_ticks: Ticks
    y_ticks: Ticks
    missing_spans: Sequence[tuple[float, float]] = ()  # left and width
    bins: tuple[float, float, int] | None = None  # the start, duration and number of time bins


def select_time_step(duration_s: float, max_count: int) -> float:
    steps_s = (x for x in TIME_STEPS_S if x * max_count >= duration_s)
    return next(steps_s, math.ceil(duration_s / max_count / DAY_S) * DAY_S)


def make_time_chart(
    summary: Summary, title: str, edges: Times, layers: Mapping[str, Float[np.ndarray, "bins"]]
) -> Chart:
    start_s, duration_s = edges[0], edges[-1] - edges[0]
    tick_step_s = select_time_step(duration_s, MAX_TICK_INTERVAL_COUNT)
    x_ticks = [
        (
            100 * (time - start_s) / duration_s,
            format_time(summary.site, time, tick_step_s, tick_step_s >= DAY_S),
        )
        for time in summary.site.make_bin_edges(start_s, edges[-1], tick_step_s)
        if start_s <= time <= edges[-1]
    ]
    gaps = summary.coverage.ranges_s.ravel()[1:-1].reshape(-1, 2)
    spans = [
        (left, right - left)
        for left, right in (100 * (gaps - start_s) / duration_s).round(2).tolist()
        if right - left > 0.05
    ]
    bins = float(start_s), float(edges[1] - start_s), len(edges) - 1
    return _make_chart(title, layers, x_ticks)._replace(missing_spans=spans, bins=bins)


def make_speed_chart(summary: Summary, unit: str, factor: float) -> Chart | None:
    """`factor` converts m/s to `unit`. The axis omits the fastest 0.5%."""
    histogram = summary.speed_histogram
    if not histogram.any():
        return None
    speeds = np.arange(len(histogram)) * SPEED_BIN_WIDTH * factor
    max_speed = speeds[histogram.cumsum().searchsorted(0.995 * histogram.sum())] * 1.001
    tick_step = round_up_nicely(max_speed / MAX_TICK_INTERVAL_COUNT)
    tick_count = math.ceil(max_speed / tick_step)
    counts = np.histogram(
        speeds + 1e-6, 5 * tick_count, (0, tick_count * tick_step), weights=histogram
    )[0]
    x_ticks = [(100 * i / tick_count, f"{i * tick_step:g}") for i in range(tick_count + 1)]
    title = f"Percent of the moving time, by speed in {unit}"
    return _make_chart(title, {"": 100 * counts / histogram.sum()}, x_ticks)


def round_up_nicely(value: float) -> float:
    """Returns the smallest of 1, 2 and 5 times a power of ten that is at least `value`."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value)


def _make_chart(
    title: str, layers: Mapping[str, Float[np.ndarray, "bins"]], x_ticks: Ticks
) -> Chart:
    maximum = max(np.nanmax([1, *values]) for values in layers.values())
    tick_step = max(round_up_nicely(maximum / 4), 1)
    tick_count = math.ceil(maximum / tick_step)
    paths = {}
    for name, values in layers.items():
        width = 100 / len(values)
        paths[name] = "".join(
            f"M{(index + 0.06) * width:.2f} 100v{-height:.1f}h{0.88 * width:.2f}V100z"
            for index, height in enumerate(100 * values / (tick_count * tick_step))
            if height > 0
        )
    y_ticks = [(100 * i / tick_count, f"{i * tick_step:,.0f}") for i in range(tick_count + 1)]
    return Chart(title, paths, x_ticks, y_ticks)

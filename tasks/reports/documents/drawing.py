"""Charts as inline SVG. Matplotlib is slow to import, so import this only to draw."""

import io
import re
import threading
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .charts import Bars, Bundle, Chart, Density, Line, Mark, Points, Rule

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#222222", "#cc79a7", "#e69f00", "#56b4e9")
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.5, 1, 1.5)), (0, (8, 2)))
MARKERS = "osD^v"
SHADES = LinearSegmentedColormap.from_list("density", ["#cfe3f1", "#3f93c6", "#06304d"])
WIDTH, PLOT_HEIGHT, BELOW, LEGEND_ROW = 4.3, 2.9, 0.48, 0.19  # inches
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "scoreband",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#66707a",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 9),
}
_one_at_a_time = threading.Lock()  # Matplotlib's settings are global, and tasks run in threads


def draw_svg(chart: Chart) -> str:
    """Draw `chart` as an <svg> element to put in a page."""
    with _one_at_a_time, matplotlib.rc_context(), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)  # pyright: ignore[reportArgumentType, reportCallIssue]
        text = io.StringIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        _build_figure(chart).savefig(text, format="svg", metadata=no_metadata, transparent=True)
    return _trim_svg(text.getvalue())


def _build_figure(chart: Chart) -> Figure:
    named = [mark for mark in chart.marks if not isinstance(mark, Density | Rule) and mark.label]
    is_binned = any(isinstance(mark, Density) for mark in chart.marks)
    height = PLOT_HEIGHT + LEGEND_ROW * ((len(named) + 1) // 2)
    figure = Figure(figsize=(WIDTH, height))
    # Fixed margins: a layout engine would draw everything twice.
    box = (0.15, BELOW / height, 0.69 if is_binned else 0.81, (PLOT_HEIGHT - BELOW - 0.1) / height)
    axes = figure.add_axes(box)
    series = [mark for mark in chart.marks if not isinstance(mark, Density | Rule)]
    handles = [
        _draw_series(axes, mark, n + is_binned) for n, mark in enumerate(series)
    ]  # bins are blue
    for mark in chart.marks:
        if isinstance(mark, Rule):
            _draw_rule(axes, mark)
        elif isinstance(mark, Density):
            _draw_density(axes, mark, figure.add_axes((0.86, box[1], 0.022, box[3])))
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, xlim=chart.x_range, ylim=chart.y_range)
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    axes.grid(axis="y", color="#e4e8ec", linewidth=0.6)
    if series and all(np.asarray(mark.x[:1]).dtype.kind in "iu" for mark in series):
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    if named:
        figure.legend(
            [handle for handle, mark in zip(handles, series, strict=True) if mark.label],
            [_shorten(mark.label or "", 26) for mark in named],
            loc="upper center",
            ncols=2,
            frameon=False,
            fontsize=8,
            borderaxespad=0,
            columnspacing=1,
        )
    return figure


def _shorten(text: str, width: int) -> str:
    ellipsis = "\N{HORIZONTAL ELLIPSIS}"
    return text if len(text) <= width else text[: width - 1].rstrip() + ellipsis


def _draw_series(axes: Axes, mark: Mark, number: int) -> Any:
    """Draw the chart's `number`th series, and return its handle for the legend."""
    colour = COLOURS[number % len(COLOURS)]
    match mark:
        case Line(x, y):
            style = {"linestyle": DASHES[number % len(DASHES)], "marker": "o" * (len(x) < 3)}
            return axes.plot(x, y, color=colour, linewidth=1.6, **style)[0]
        case Bundle(x, y):
            xs = x if np.ndim(x[0]) else [x] * len(y)
            lines = [np.column_stack(pair) for pair in zip(xs, y, strict=True)]
            alpha = float(np.clip(4 / np.sqrt(len(lines) + 1), 0.15, 0.8))
            bundle = LineCollection(lines, colors=colour, linewidths=0.7, alpha=alpha)
            axes.add_collection(bundle)
            return bundle
        case Points(x, y, error=error):
            marker = MARKERS[number % len(MARKERS)]
            style = {"markersize": 4, "alpha": 0.8, "elinewidth": 0.8, "markeredgewidth": 0}
            error = error if error is None else np.asarray(error)
            return axes.errorbar(
                np.asarray(x), np.asarray(y), error, fmt=marker, color=colour, **style
            )
        case Bars(x, y, width):
            return axes.bar(x, y, width, color=colour, alpha=0.75, linewidth=0)
    raise TypeError(type(mark).__name__)


def _draw_rule(axes: Axes, rule: Rule) -> None:
    line = {"color": "#66707a", "linewidth": 0.8, "linestyle": (0, (2, 2))}
    backing = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
    text = {"size": 7.5, "clip_on": True, "bbox": backing}
    label = _shorten(rule.label or "", 20)
    if rule.x is not None:
        axes.axvline(rule.x, **line)
        where = {"transform": axes.get_xaxis_transform(), "rotation": 90, "va": "top"}
        axes.text(rule.x, 0.99, label, ha="right", **text, **where)
    if rule.y is not None:
        axes.axhline(rule.y, **line)
        where = {"transform": axes.get_yaxis_transform(), "va": "bottom"}
        axes.text(1, rule.y, label, ha="right", **text, **where)


def _draw_density(axes: Axes, density: Density, key: Axes) -> None:
    counts = np.ma.masked_equal(np.asarray(density.counts).T, 0)
    decades = max(int(np.ceil(np.log10(max(np.max(density.counts), 1)))), 1)
    style = {"cmap": SHADES, "origin": "lower", "aspect": "auto", "interpolation": "none"}
    extent = (*density.x_range, *density.y_range)
    axes.imshow(counts, norm=LogNorm(1, 10**decades), extent=extent, zorder=1, **style)
    # Drawn as an image too: a colour bar on a log scale costs as much as the rest of the chart.
    key.imshow(np.linspace(0, 1, 32)[:, None], extent=(0, 1, 0, decades), **style)
    steps = ["1", "10", "100", "1k", "10k", "100k", "1M", "10M", "100M"][: decades + 1]
    key.set_yticks(range(len(steps)), steps, size=7)
    key.set_ylabel(f"{density.counted} per cell", size=7.5, labelpad=0)
    key.yaxis.set(ticks_position="right", label_position="right")
    key.tick_params(length=0, pad=2)
    key.set(xticks=[], frame_on=False)


def _trim_svg(text: str) -> str:
    """Drop the XML preamble, the ids that would repeat in a page, and needless digits."""

    def tidy(tag: re.Match[str]) -> str:
        return re.sub(r"(?<=\.\d\d)\d+(?=[\s\"])", "", re.sub(r"\s+", " ", tag[0]))

    text = re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :])
    text = re.sub(r"<style.*?</style>|(?<=>)\s+(?=<)", "", text, flags=re.DOTALL)
    return re.sub(r"<(?:path|use) [^>]*>", tidy, text)

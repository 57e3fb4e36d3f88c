"""What a chart shows, as plain values. `drawing` turns a `Panel` into SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Numbers = Any  # whatever np.asarray takes; NaN leaves a gap


@dataclass(frozen=True)
class Line:
    """Each line of a panel gets its own colour and dashes, so that it survives a grey print."""

    x: Numbers
    y: Numbers
    label: str | None = None


@dataclass(frozen=True)
class Bundle:
    """Many thin lines that need not be told apart. `y` has a row for each, and `x` may."""

    x: Numbers
    y: Numbers
    label: str | None = None


@dataclass(frozen=True)
class Points:
    """For items, raters and the like. Examinees are too many: use `Density`."""

    x: Numbers
    y: Numbers
    label: str | None = None
    error: Numbers = None  # half the length of each vertical error bar


@dataclass(frozen=True)
class Bars:
    x: Numbers  # the centres
    y: Numbers
    width: float = 0.8
    label: str | None = None


@dataclass(frozen=True)
class Density:
    """A binned scatter plot, from `summaries.density`."""

    counts: Numbers  # x bins by y bins
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    counted: str = "Examinees"


@dataclass(frozen=True)
class Rule:
    """A reference line: upright at `x`, or level at `y`."""

    x: float | None = None
    y: float | None = None
    label: str | None = None


Mark = Line | Bundle | Points | Bars | Density | Rule


@dataclass(frozen=True)
class Panel:
    """One pair of axes. Each label states its unit."""

    x_label: str
    y_label: str
    marks: Sequence[Mark]
    title: str | None = None
    x_range: tuple[float | None, float | None] = (None, None)
    y_range: tuple[float | None, float | None] = (None, None)

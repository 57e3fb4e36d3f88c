"""Numbers and lists as a reader sees them."""

import math
from collections.abc import Callable, Iterable
from functools import partial

ABSENT = "\N{EN DASH}"
HIDDEN = "*"
MINUS = "\N{MINUS SIGN}"


def number(value: float | None, places: int = 2) -> str:
    if value is None or math.isnan(value):
        return ABSENT
    text = "\N{INFINITY}" if math.isinf(value) else f"{abs(value):,.{places}f}"
    return MINUS + text if round(value, places) < 0 else text


def places(count: int) -> Callable[[float], str]:
    """`number` with this many decimals, for a table's column."""
    return partial(number, places=count)


def short(value: float) -> str:
    """A size or a category, which is usually whole."""
    return number(value, 2).rstrip("0").removesuffix(".")


def whole(value: float | None) -> str:
    return number(value, 0)


def percent(share: float | None, places: int = 1) -> str:
    return ABSENT if share is None or math.isnan(share) else f"{number(100 * share, places)}%"


def p_value(value: float | None) -> str:
    return "<0.001" if value is not None and value < 0.001 else number(value, 3)


def yes(value: bool) -> str:
    return "Yes" if value else ""


def span(values: Iterable[float | None], places: int = 2) -> str:
    """Lowest to highest, or one number where they print alike."""
    known = [value for value in values if value is not None]
    ends = (number(end(known, default=None), places) for end in (min, max))
    return (" to " if min(known, default=0) < 0 else "\N{EN DASH}").join(dict.fromkeys(ends))


def words(name: str) -> str:
    """A column name or code as a label."""
    return name[:1].upper() + name[1:].replace("_", " ")

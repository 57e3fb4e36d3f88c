"""The one D-study sum: each component divided by the number of its levels in a mean score."""

import math
from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Floats
from .design import PERSON, Design, Effect, as_design

Role = Literal["universe", "relative", "absolute", "constant"]


def role(effect: Effect, design: Design, fixed: frozenset[str]) -> Role:
    """Where an effect's variance goes. Relative error is part of absolute error too."""
    facets, person = design.effect(*effect), design.effect(PERSON)
    differs = bool(facets & person)
    if (facets - person if PERSON in facets else facets) <= fixed:
        return "universe" if differs else "constant"
    return "relative" if differs else "absolute"


def weight(effect: Effect, design: Design, sizes: Mapping[str, Floats]) -> Floats:
    """1 over the product of the sizes of an effect's facets and their nests."""
    facets = design.effect(*effect)
    one = np.ones_like(next(iter(sizes.values())))
    return 1 / math.prod((sizes[f] for f in design.conditions if f in facets), start=one)


def d_sum(terms: Iterable[tuple[Floats | float, Floats | float]]) -> Floats:
    """Add up (component, weight) pairs, over designs or over persons."""
    return np.asarray(sum(component * share for component, share in terms), dtype=float)


def projected_design(studied: Design, layout: Design, asked: Design | str | None) -> Design:
    """The design to project to, which may nest what the G study crossed but not the reverse."""
    if asked is None:
        return layout
    design = as_design(asked)
    if set(design.facets) != set(studied.facets):
        raise ValueError(f"{str(design)!r} must have the same facets as {str(studied)!r}.")
    for facet, nests in studied.nested_in.items():
        if lost := nests - design.nested_in[facet]:
            raise ValueError(
                f"The G study nests {facet} in {min(lost)}, so it cannot show what crossing "
                "them would do."
            )
    if design.nested_in[PERSON] != studied.nested_in[PERSON]:
        raise ValueError("A D study can nest facets in persons, but cannot nest persons anew.")
    return design


def checked_sizes(
    asked: Mapping[str, ArrayLike], design: Design, fixed: frozenset[str], actual: dict[str, float]
) -> dict[str, Floats]:
    """The sizes to try for each facet of the design. A facet that is not named keeps its own."""
    sizes = {facet: np.array([actual[facet]]) for facet in design.conditions}
    for facet, values in asked.items():
        if facet not in sizes:
            raise ValueError(f"{facet!r} cannot be resized: the facets are {', '.join(sizes)}.")
        tried = np.asarray(values, dtype=float).ravel()
        if not (tried.size and np.isfinite(tried).all() and (tried >= 1).all()):
            raise ValueError(f"Sizes of {facet!r} must be numbers of 1 or more, not {values}.")
        # Unequal levels have an effective number a little below their count.
        same = (tried > actual[facet] - 1e-6) & (tried <= math.ceil(actual[facet]))
        if (facet in fixed or facet in design.nested_in[PERSON]) and not same.all():
            kind = "fixed" if facet in fixed else "a group of persons"
            raise ValueError(f"{facet!r} is {kind}, so its size stays at {actual[facet]:g}.")
        sizes[facet] = tried
    return sizes

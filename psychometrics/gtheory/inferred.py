"""The design that data have, for a user who states none."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations

from numpy.typing import ArrayLike

from ..long import read_long
from .design import PERSON, Design, crossed_design


@dataclass(frozen=True)
class InferredDesign:
    design: Design
    left_out: dict[str, str | None]  # a facet -> the one it cannot be told from; None if constant


def infer_design(scores: ArrayLike, facets: Mapping[str, ArrayLike]) -> InferredDesign:
    """Cross everything, but nest a facet in another if each of its levels meets only one there."""
    data = read_long(scores, facets)

    def levels(*names: str) -> int:
        return int(data.groups(names).max()) + 1

    own = {facet: levels(facet) for facet in data.codes}
    left_out: dict[str, str | None] = {f: None for f, n in own.items() if n == 1 and f != PERSON}
    varied = [facet for facet in (PERSON, *(f for f in own if f != PERSON)) if own[facet] > 1]
    nested = [pair for pair in permutations(varied, 2) if levels(*pair) == own[pair[0]]]
    for inner, outer in nested:
        if own[inner] == own[outer] and varied.index(inner) > varied.index(outer):
            left_out.setdefault(inner, outer)
    if own.keys() - left_out.keys() == {PERSON}:
        raise ValueError("No facet varies within a person, so there is no error to estimate.")
    design = crossed_design(facet for facet in own if facet not in left_out)
    for inner, outer in nested:
        if not {inner, outer} & left_out.keys():
            design = design.nest(inner, [outer])
    return InferredDesign(design, left_out)

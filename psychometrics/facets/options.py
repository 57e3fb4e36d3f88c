"""What a many-facet model can be asked for. Every value is plain data that JSON can hold."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

COMMON_SCALE = "all"  # the name of the one rating scale, where there is no partial credit


@dataclass(frozen=True)
class FacetsOptions:
    """The keyword arguments of `fit_facets`. Anchors are in user units; labels match as text."""

    person: str | None = None  # the examinees' facet; by default the first
    positive: Collection[str] | None = None  # a higher measure means higher scores; default person
    noncentered: Collection[str] | None = None  # not centred on the origin; default person
    partial_credit: str | None = None  # each element of this facet has its own thresholds
    shared_scales: Mapping[Any, str] = field(default_factory=dict)  # its element -> a scale's name
    score_range: Sequence[int] | Mapping[Any, Sequence[int]] | None = None  # (low, high) by scale
    squeeze: bool | Collection[Any] = False  # renumber past unused categories, in these scales
    anchors: Mapping[str, Mapping[Any, float]] = field(default_factory=dict)  # facet, element
    # facet -> group -> element -> value; the group's mean measure is held at the mean value
    group_anchors: Mapping[str, Mapping[Any, Mapping[Any, float]]] = field(default_factory=dict)
    group_extremes: bool = True  # whether that mean counts extreme elements
    # category -> threshold, the lowest category with 0; or one such mapping for each scale
    thresholds: Mapping[Any, Any] = field(default_factory=dict)
    extreme_adjustment: float = 0.3  # score points
    origin: float = 0.0  # user units at zero logits
    units: float = 1.0  # user units per logit
    fair: str = "mean"  # fair averages put the other facets at their "mean" or at "zero"
    tolerance: float = 1e-6  # logits; the last Newton step is smaller than this
    max_iterations: int = 100

    def resolved(self, facets: Sequence[str]) -> "FacetsOptions":
        """The same options with defaults filled in and labels as text, or a ValueError."""
        if not facets:
            raise ValueError("give at least one facet")
        person = facets[0] if self.person is None else self.person
        ranges = self.score_range
        if isinstance(ranges, Mapping):
            ranges = {as_text(name): ends for name, ends in ranges.items()}
        options = replace(
            self,
            person=person,
            positive=_names(self.positive, person),
            noncentered=_names(self.noncentered, person),
            shared_scales={as_text(key): as_text(name) for key, name in self.shared_scales.items()},
            anchors={facet: _values(held) for facet, held in self.anchors.items() if held},
            group_anchors={
                facet: {as_text(name): _values(members) for name, members in groups.items()}
                for facet, groups in self.group_anchors.items()
                if groups
            },
            thresholds=self._thresholds_by_scale(),
            score_range=ranges,
        )
        options._check(facets)
        held = {*options.anchors, *options.group_anchors}
        if self.noncentered is None and person in held and not held.issuperset(facets):
            raise ValueError(
                f"{person} has anchors, so centring every other facet would distort the measures: "
                "name the facet that floats with `noncentered`"
            )
        return options

    def _thresholds_by_scale(self) -> dict[str, dict[int, float]]:
        scales = self.thresholds
        if not all(isinstance(steps, Mapping) for steps in scales.values()):
            scales = {COMMON_SCALE: scales}
        if scales and (self.partial_credit is None) != (set(scales) == {COMMON_SCALE}):
            raise ValueError(
                "the anchored thresholds are for another model: a rating scale takes one set, "
                "and partial credit one set for each element"
            )
        by_scale = {}
        for name, steps in scales.items():
            ordered = sorted((int(key), value) for key, value in _values(steps).items())
            if len(ordered) < 2 or ordered[0][1] != 0:
                raise ValueError(
                    f"the anchored thresholds of scale {name!r} must list every category, "
                    "the lowest with 0"
                )
            by_scale[as_text(name)] = dict(ordered)
        return by_scale

    def _check(self, facets: Sequence[str]) -> None:
        named = [self.person, self.partial_credit, *self.anchors, *self.group_anchors]
        for name in [*named, *(self.positive or ()), *(self.noncentered or ())]:
            if name is not None and name not in facets:
                raise ValueError(f"{name!r} is not a facet; the facets are {', '.join(facets)}")
        if self.shared_scales and self.partial_credit is None:
            raise ValueError("shared_scales needs partial_credit to name their facet")
        if not 0 < self.extreme_adjustment < 1:
            raise ValueError("extreme_adjustment must lie between 0 and 1 score point")
        if not (math.isfinite(self.origin) and 0 < self.units < math.inf):
            raise ValueError("origin must be finite, and units positive")
        if self.fair not in ("mean", "zero"):
            raise ValueError(f"fair must be 'mean' or 'zero', not {self.fair!r}")
        if not (self.tolerance > 0 and self.max_iterations >= 1):
            raise ValueError("tolerance and max_iterations must be positive")
        for facet, groups in self.group_anchors.items():
            held = [*self.anchors.get(facet, ()), *(e for group in groups.values() for e in group)]
            if len(set(held)) < len(held):
                raise ValueError(f"an element of {facet} has more than one anchor or group anchor")

    def range_of(self, scale: str) -> tuple[int, int] | None:
        """The declared lowest and highest score of one scale."""
        declared = self.score_range
        if isinstance(declared, Mapping):
            declared = declared.get(scale)
        if declared is None:
            return None
        if len(declared) != 2 or declared[0] >= declared[1] or any(end % 1 for end in declared):
            raise ValueError(f"score_range must be whole numbers (lowest, highest), not {declared}")
        return int(declared[0]), int(declared[1])

    def sign(self, facet: str) -> int:
        """1 where a higher measure means higher scores, else -1."""
        return 1 if facet in (self.positive or ()) else -1

    def squeezes(self, scale: str) -> bool:
        """Say whether this scale is renumbered past its unused categories."""
        if isinstance(self.squeeze, bool):
            return self.squeeze
        return scale in map(as_text, self.squeeze)


def as_text(label: Any) -> str:
    """A label's text, the same for 7, 7.0 and "7"."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def _names(names: Collection[str] | None, default: str) -> tuple[str, ...]:
    if names is None:
        return (default,)
    return (names,) if isinstance(names, str) else tuple(names)


def _values(values: Mapping[Any, float]) -> dict[str, float]:
    by_text = {as_text(label): float(value) for label, value in values.items()}
    if not all(map(math.isfinite, by_text.values())):
        raise ValueError("every anchor value must be a finite number")
    return by_text

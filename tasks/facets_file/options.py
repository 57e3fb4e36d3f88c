"""What a specification's anchors and scales mean as keyword arguments of `fit_facets`."""

from dataclasses import dataclass
from typing import Any

from ...psychometrics.facets import COMMON_SCALE
from .data import Observations
from .labels import Element, Facet
from .models import Model, Scale
from .settings import Settings
from .syntax import LineError, LineFaults


@dataclass(frozen=True)
class Column:
    """A facet that takes part in the model."""

    name: str
    number: int
    position: int
    facet: Facet
    elements: dict[int, tuple[str, Element]]


def origin_options(columns: list[Column], settings: Settings, faults: LineFaults) -> dict[str, Any]:
    anchors: dict[str, dict[str, float]] = {}
    groups: dict[str, dict[str, dict[str, float]]] = {}
    for column in columns:
        code = column.facet.anchoring
        for label, element in column.elements.values():
            value = settings.origin if code == "D" else element.value
            if value is not None and code in ("A", "D"):
                anchors.setdefault(column.name, {})[label] = value
            elif value is not None and code in ("G", "X"):
                group = groups.setdefault(column.name, {}).setdefault(str(element.group), {})
                group[label] = value
    grouped = {column.facet.anchoring: column.facet for column in columns if column.name in groups}
    if len(grouped) > 1:
        faults.note(grouped["X"].line, LineError("with an unsupported mix of G and X anchoring"))
    return {
        "positive": [column.name for column in columns if column.number in settings.positive],
        "noncentered": [column.name for column in columns if column.number in settings.noncentered],
        "anchors": anchors,
        "group_anchors": groups,
        "group_extremes": "X" not in grouped,
        "origin": settings.origin,
        "units": settings.units,
        "extreme_adjustment": settings.extreme_adjustment,
        "fair": settings.fair,
    }


def _scale_of_each_element(
    keys: list[tuple[Any, ...]], found: Observations, columns: list[Column], marked: set[int]
) -> tuple[Column, dict[int, tuple[Any, ...]]] | None:
    """A facet whose elements each have one scale: one marked # first, else the smallest."""
    for column in sorted(columns, key=lambda c: (c.position not in marked, len(c.elements))):
        pairs = set(zip((row[column.position] for row in found.elements), keys, strict=True))
        if len(scale_of := dict(sorted(pairs))) == len(pairs):
            return column, scale_of
    return None


def scale_options(
    found: Observations, models: list[Model], columns: list[Column], faults: LineFaults
) -> dict[str, Any]:
    scale_of_model = {index: scale for index in set(found.models) if (scale := models[index].scale)}
    keys = [
        (scale_of_model[index].name, *(row[position] for position in models[index].own_scale))
        for index, row in zip(found.models, found.elements, strict=True)
    ]
    scales: dict[tuple[Any, ...], Scale] = {}
    for key, index, score, line in zip(keys, found.models, found.scores, found.lines, strict=True):
        scale = scales.setdefault(key, scale_of_model[index])
        if scale.thresholds and score not in scale.thresholds:
            remedy = "List the category under Rating scale=, with its threshold."
            faults.note(line, LineError("with a score that has no anchored threshold", remedy))

    names, options = dict.fromkeys(scales, COMMON_SCALE), {}
    marked = {position for index in scale_of_model for position in models[index].own_scale}
    if len(scales) > 1 or marked:
        chosen = _scale_of_each_element(keys, found, columns, marked)
        if chosen is None:
            what = "with unsupported models whose scale depends on more than one facet"
            faults.note(models[max(scale_of_model)].line, LineError(what))
            return {}
        column, scale_of = chosen
        labels = {own: column.elements[own][0] for own in scale_of}
        # A scale is named after its first element, so no two names can clash.
        names = {key: labels[own] for own, key in reversed(scale_of.items())}
        shared = {labels[own]: names[key] for own, key in scale_of.items()}
        options = {
            "partial_credit": column.name,
            "shared_scales": {label: name for label, name in shared.items() if label != name},
        }
    return options | {
        "squeeze": [names[key] for key, scale in scales.items() if not scale.keep],
        "score_range": {names[key]: (0, 1) for key, scale in scales.items() if scale.binary},
        "thresholds": {names[key]: s.thresholds for key, s in scales.items() if s.thresholds},
    }

"""The anchors file: written by one run, and read as it is by a later study."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from ....psychometrics.facets import COMMON_SCALE, FacetsFit
from ....schemas import limits
from ....schemas.errors import STUDY, Problem, counted, raise_if_any
from ....schemas.study.source import TableSource
from ....schemas.tables.rating_inputs import ANCHORS
from ...cache import Stored, stage, store
from ...reading import read_table, typed
from ...reading.names import folded, one_spelling
from ...reading.other_columns import Scored, disagreements
from ...tables import table_of
from ..panel import ID, PERSON, known_names, shown

THRESHOLD = "threshold"  # in place of a facet, for the thresholds of the one rating scale
SETTINGS = ("origin", "units", "step", "positive")  # that the measures depend on
NOBODY = "none"


@dataclass(frozen=True)
class Anchors:
    name: str
    rows: Stored
    settings: dict[str, Any]  # those that the file states
    has_thresholds: bool
    partial_credit: str | None  # the facet whose elements have thresholds of their own


def anchors_table(fit: FacetsFit, step: float) -> Stored:
    held, options = fit.as_anchors(), fit.options
    rows: list[dict[str, Any]] = [
        {"facet": facet, "element": element, "measure": measure}
        for facet, own in held["anchors"].items()
        for element, measure in sorted(own.items())
    ]
    scale_of = {name: name for name in held["thresholds"]} | dict(options.shared_scales)
    for element, scale in scale_of.items():
        place = {"facet": options.partial_credit or THRESHOLD, "element": element}
        rows += [
            place | {"category": k * step, "measure": value, "squeezed": options.squeezes(scale)}
            for k, value in held["thresholds"].get(scale, {}).items()
        ]
    positive = ";".join(map(shown, options.positive or ())) or NOBODY
    same = {"origin": options.origin, "units": options.units, "step": step, "positive": positive}
    return table_of((row | same for row in rows), ANCHORS)


@stage("anchors")
def read_anchors(source: TableSource, wanted: tuple[str, ...] | None) -> Anchors:
    table = read_table(source, ANCHORS.columns, limits.ANCHOR_ROWS)
    frame = typed(table, ANCHORS)
    facets = frame["facet"].replace({name: _facet(name) for name in frame["facet"].unique()})
    frame = frame.with_columns(facet=one_spelling(facets))
    is_common = pl.col("facet").str.to_lowercase() == THRESHOLD
    is_threshold = pl.col("category").is_not_null()
    frame = frame.with_columns(
        facet=pl.when(is_common).then(pl.lit(THRESHOLD)).otherwise("facet"),
        element=pl.when(is_common).then(pl.lit(COMMON_SCALE)).otherwise("element"),
    )
    repeated = pl.struct("facet", "element", "category").is_duplicated()
    other_facet = pl.col("facet") != pl.col("facet").filter(is_threshold).first()
    faults = {
        ("with no element", "element"): pl.col("element").is_null(),
        ("with a threshold but no category", "category"): is_common & ~is_threshold,
        ("for the same anchor as another", "element"): repeated,
        ("with thresholds for a second facet", "facet"): is_threshold & other_facet,
    }
    for name in SETTINGS:
        differs = pl.col(name) != pl.col(name).first(ignore_nulls=True)
        faults[f"with another {name} than the first", name] = differs
    raise_if_any(
        Problem(
            table.name,
            f"{counted(len(rows), 'row')} {what}",
            "Correct or remove them.",
            table.places(rows, column),
        )
        for (what, column), faulty in faults.items()
        if len(rows := frame.select(faulty).to_series().arg_true())
    )
    others = [name for name in table.frame.columns if name not in ANCHORS.columns]
    raise_if_any(
        disagreements(table, others, lambda n: _scored(frame.row(n, named=True)), ANCHORS.columns)
    )
    settings = {name: own[0] for name in SETTINGS if len(own := frame[name].drop_nulls())}
    if wanted is not None:
        kind = frame.select(pl.when(is_threshold).then(pl.lit(THRESHOLD)).otherwise("facet"))
        kinds = kind.to_series()
        known = kinds.unique(maintain_order=True).to_list()
        chosen = known_names(map(_facet, wanted), known, "`anchored`")
        frame = frame.filter(kinds.is_in(chosen))
    by = frame.filter(is_threshold)["facet"].first()
    partial_credit = None if by in (None, THRESHOLD) else str(by)
    return Anchors(table.name, store(frame), settings, by is not None, partial_credit)


def _scored(row: dict[str, Any]) -> Scored:
    """A row is held at its measure, in a Rasch model without weights."""
    return {
        **dict.fromkeys(("a", "D", "d", "upper", "weight"), 1),
        **dict.fromkeys(("c", "zero"), 0),
        **dict.fromkeys(("anchor", "counts", "role"), True),
        **{name: row[name] for name in ("group", "origin", "units")},
        "b": row["measure"],
        "intercept": -row["measure"],
        "reverse": None,  # the orientation is `positive`
    }


def _facet(name: str) -> str:
    return PERSON if folded(name) == ID else name


def contradictions(anchors: Anchors, stated: dict[str, Any]) -> list[Problem]:
    """Measures mean something else under other settings, so none may differ."""
    theirs = dict(anchors.settings)
    if anchors.has_thresholds:
        theirs["partial_credit"] = anchors.partial_credit

    def plain(value: Any) -> Any:
        return sorted(map(folded, value.split(";"))) if isinstance(value, str) else value

    return [
        Problem(
            STUDY,
            f"`{name}` is {stated[name]}, but {anchors.name} was made with {value or NOBODY}",
            "Use the setting that the anchors were made with.",
        )
        for name, value in theirs.items()
        if stated.get(name) is not None and plain(stated[name]) != plain(value)
    ]

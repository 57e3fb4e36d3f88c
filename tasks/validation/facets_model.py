"""The many-facet model of a study: its settings, specification and anchors, checked together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from ...psychometrics.facets import COMMON_SCALE, FacetsFit, FacetsOptions
from ...schemas import limits
from ...schemas.errors import STUDY, Problem, counted, listed, raise_if_any, refusal
from ...schemas.study.ratings import FacetsModel
from ...schemas.study.source import TableSource
from ...schemas.tables.ratings import ANCHORS
from ..cache.store import StoredFile, store, store_json
from ..cache.task import cached_task
from ..files.names import Spellings, fold_name, nearest_hint, unify_spellings
from ..files.other_columns import ScoringValues, find_contradictions
from ..files.table import convert_table, read_table
from ..tables import store_rows
from .panel import (
    ID,
    PERSON,
    RatingPanel,
    convert_to_steps,
    is_between_steps,
    match_facets,
    name_facet,
)
from .ratings import CheckedRatings
from .ratings_file import LocatedRatings

THRESHOLD = "threshold"  # in place of a facet, for the thresholds of the one rating scale
SETTINGS = ("origin", "units", "step", "positive")  # that anchored measures depend on
NO_FACET = "none"  # the value of `positive` when no facet is

_CHOOSE = 'Choose what to take from the file in [mfrm], as in `anchored = ["rater"]`.'


@dataclass(frozen=True)
class Anchors:
    """A checked anchors file: measures and thresholds that a fit holds fixed."""

    name: str  # of the file
    rows: pl.LazyFrame
    settings: dict[str, Any]  # those that the file states
    has_thresholds: bool
    partial_credit: str | None  # the facet whose elements have thresholds of their own


def tabulate_anchors(fit: FacetsFit, step: float) -> pl.LazyFrame:
    """A fit's measures and thresholds as an anchors table, for a later study."""
    held, options = fit.as_anchors(), fit.options
    rows: list[dict[str, Any]] = [
        {"facet": facet, "element": element, "measure": measure}
        for facet, measures in held["anchors"].items()
        for element, measure in sorted(measures.items())
    ]
    scale_of = {name: name for name in held["thresholds"]} | dict(options.shared_scales)
    for element, scale in scale_of.items():
        place = {"facet": options.partial_credit or THRESHOLD, "element": element}
        rows += [
            place | {"category": k * step, "measure": value, "squeezed": options.squeezes(scale)}
            for k, value in held["thresholds"].get(scale, {}).items()
        ]
    positive = ";".join(map(name_facet, options.positive or ())) or NO_FACET
    settings = {
        "origin": options.origin,
        "units": options.units,
        "step": step,
        "positive": positive,
    }
    return store_rows((row | settings for row in rows), ANCHORS)


@cached_task("anchors")
def read_anchors(source: TableSource, wanted: tuple[str, ...] | None) -> Anchors:
    """Read and check an anchors file, keeping only the `wanted` facets if any are named.

    Raises InputError with every faulty row.
    """
    table = read_table(source, ANCHORS.columns, limits.ANCHOR_ROWS)
    frame = convert_table(table, ANCHORS)
    facets = frame["facet"].replace(
        {name: _normalise_facet(name) for name in frame["facet"].unique()}
    )
    frame = frame.with_columns(facet=unify_spellings(facets))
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
            places=table.places(rows, column),
        )
        for (what, column), faulty in faults.items()
        if len(rows := frame.select(faulty).to_series().arg_true())
    )
    others = [name for name in table.frame.columns if name not in ANCHORS.columns]
    raise_if_any(
        find_contradictions(
            table, others, lambda n: _describe_anchor(frame.row(n, named=True)), ANCHORS.columns
        )
    )
    settings = {name: values[0] for name in SETTINGS if len(values := frame[name].drop_nulls())}
    if wanted is not None:
        kind = frame.select(pl.when(is_threshold).then(pl.lit(THRESHOLD)).otherwise("facet"))
        kinds = kind.to_series()
        known = kinds.unique(maintain_order=True).to_list()
        chosen = match_facets(map(_normalise_facet, wanted), known, "`anchored`")
        frame = frame.filter(kinds.is_in(chosen))
    threshold_facet = frame.filter(is_threshold)["facet"].first()
    partial_credit = None if threshold_facet in (None, THRESHOLD) else str(threshold_facet)
    return Anchors(
        name=table.name,
        rows=store(frame),
        settings=settings,
        has_thresholds=threshold_facet is not None,
        partial_credit=partial_credit,
    )


def _describe_anchor(row: dict[str, Any]) -> ScoringValues:
    """How an anchor is used: fixed at its measure, in a Rasch model without weights."""
    return {
        **dict.fromkeys(("a", "D", "d", "upper", "weight"), 1),
        **dict.fromkeys(("c", "zero"), 0),
        **dict.fromkeys(("anchor", "counts", "role"), True),
        **{name: row[name] for name in ("group", "origin", "units")},
        "b": row["measure"],
        "intercept": -row["measure"],
        "reverse": None,  # the orientation is `positive`
    }


def _normalise_facet(name: str) -> str:
    return PERSON if fold_name(name) == ID else name


def find_anchor_conflicts(anchors: Anchors, stated: dict[str, Any]) -> list[Problem]:
    """A problem for each `stated` setting that the anchors were not made with."""
    of_anchors = dict(anchors.settings)
    if anchors.has_thresholds:
        of_anchors["partial_credit"] = anchors.partial_credit

    def normalise(value: Any) -> Any:
        return sorted(map(fold_name, value.split(";"))) if isinstance(value, str) else value

    return [
        Problem(
            STUDY,
            f"`{name}` is {stated[name]}, but {anchors.name} was made with {value or NO_FACET}",
            "Use the setting that the anchors were made with.",
        )
        for name, value in of_anchors.items()
        if stated.get(name) is not None and normalise(stated[name]) != normalise(value)
    ]


@dataclass(frozen=True)
class FacetsPlan:
    """The many-facet model to fit, and the diagnostics to report with it."""

    options: StoredFile  # JSON: keyword arguments of `fit_facets`
    bias: tuple[tuple[str, ...], ...]  # the facets of each bias analysis
    bias_adjustment: float  # for extreme scores in a bias analysis
    unexpected: float  # the standardised residual beyond which a rating is listed
    notes: tuple[str, ...]


@cached_task("model")
def plan_model(data: CheckedRatings, settings: FacetsModel, anchors: Anchors | None) -> FacetsPlan:
    """Combine [mfrm], any FACETS specification and the anchors into one model.

    Raises InputError if they conflict with each other or with the ratings.
    """
    panel, specified = data.panel, data.specified.read_json()
    options = {"person": ID, **specified["options"], **settings.stated}
    options |= {"tolerance": settings.tolerance, "max_iterations": settings.max_iterations}
    for name in settings.stated.keys() & {"positive", "noncentered"}:
        options[name] = panel.columns(options[name], f"`{name}`")
    if settings.partial_credit:
        (options["partial_credit"],) = panel.resolve_facets(
            [settings.partial_credit], "`partial_credit`"
        )
    notes = _add_anchors(options, anchors, panel, data.located()) if anchors else []
    _free_anchors(options, settings.recalibrate)
    try:
        FacetsOptions(**options).resolved([ID, *panel.facets])
    except ValueError as error:
        what = str(error).replace(ID, PERSON)
        raise refusal(STUDY, what, "Correct [mfrm] or the anchors.") from None
    if ID not in options.get("positive", [ID]):
        notes.append(
            "The examinees are not among the `positive` facets, so higher ratings give lower "
            "measures, scale scores and levels."
        )

    by_rater = [(panel.rater, f) for f in panel.facets if panel.rater and f != panel.rater]
    bias = specified.get("bias") or by_rater
    if settings.bias is not None:
        bias = [panel.columns(names, "`bias`") for names in settings.bias]
    return FacetsPlan(
        options=store_json(options),
        bias=tuple(map(tuple, bias)),
        bias_adjustment=specified.get("bias_adjustment", 0.5),
        unexpected=settings.unexpected,
        notes=tuple(notes),
    )


def name_anchors(anchors: Mapping[str, Iterable[Any]]) -> dict[tuple[str, Any], str]:
    """How the study names each facet's anchors: "R7", or "rater 7" if two facets have a 7."""
    uses = Counter(str(label) for labels in anchors.values() for label in labels)
    return {
        (facet, label): str(label) if uses[str(label)] == 1 else f"{name_facet(facet)} {label}"
        for facet, labels in anchors.items()
        for label in labels
    }


def _free_anchors(options: dict[str, Any], names: tuple[str, ...]) -> None:
    """Take the elements that [mfrm] recalibrate names out of the anchors in `options`."""
    anchors = options.get("anchors", {})
    known = {name: place for place, name in name_anchors(anchors).items()}
    known |= {f"{name_facet(facet)} {label}": (facet, label) for facet, label in known.values()}
    for name in names:
        if name not in known:
            hint = nearest_hint(name, list(known))
            what = f"[mfrm] recalibrate names {name!r}, which is not an anchor{hint}"
            raise refusal(STUDY, what, 'Spell it as the anchors do, or with its facet: "rater 7".')
        facet, label = known[name]
        anchors[facet].pop(label, None)
        if not anchors[facet]:
            what = f"[mfrm] recalibrate leaves {name_facet(facet)} with no anchor"
            raise refusal(STUDY, what, _CHOOSE)


def _add_anchors(
    options: dict[str, Any], anchors: Anchors, panel: RatingPanel, located: LocatedRatings
) -> list[str]:
    """Add the file's anchors and settings to `options`. Returns notes on free elements."""
    stated = options | {"step": panel.step}
    if "positive" in options:
        stated["positive"] = ";".join(map(name_facet, options["positive"])) or NO_FACET
    raise_if_any(find_anchor_conflicts(anchors, stated))
    options |= {k: v for k, v in anchors.settings.items() if k in ("origin", "units")}
    if positive := anchors.settings.get("positive"):
        names = [] if positive == NO_FACET else positive.split(";")
        options["positive"] = panel.columns(names, f"`positive` in {anchors.name}")
    rows, notes, problems = anchors.rows.collect(), [], []
    measures = rows.filter(pl.col("category").is_null())
    for (name,), of_facet in measures.group_by("facet", maintain_order=True):
        (facet,) = panel.columns([str(name)], anchors.name)
        labels = located.ratings[facet].unique(maintain_order=True)
        # Examinees and raters must match exactly; other labels may be spelt differently.
        elements = of_facet["element"]
        if facet not in (ID, panel.rater):
            elements = Spellings(labels).respell(elements)
            problems += _find_spelt_twice(anchors, elements, elements.is_duplicated())
        for element, measure, group in zip(
            elements, of_facet["measure"], of_facet["group"], strict=True
        ):
            held = options.setdefault("group_anchors" if group else "anchors", {})
            held = held.setdefault(facet, {})
            (held.setdefault(group, {}) if group else held)[element] = measure
        free = labels.filter(~labels.is_in(elements.implode()))
        if len(free) == len(labels):
            what = (
                f"no {name_facet(facet)} that it anchors is in the ratings, so nothing links them"
            )
            problems.append(Problem(anchors.name, what, f"Check the labels. {_CHOOSE}"))
        elif len(free) and facet != ID:
            notes.append(f"Not anchored, so estimated from these ratings: {facet} {listed(free)}.")
    held = {*options.get("anchors", ()), *options.get("group_anchors", ())}
    if ID not in held and held >= set(options.get("noncentered", [ID])):
        # Every noncentred facet is anchored, so the examinees' mean must be left free.
        options["noncentered"] = [*options["noncentered"], ID]
    if anchors.has_thresholds:
        problems += _add_thresholds(options, anchors, panel, located)
    raise_if_any(problems)
    return notes


def _find_spelt_twice(anchors: Anchors, elements: pl.Series, twice: pl.Series) -> list[Problem]:
    names = elements.filter(twice).unique(maintain_order=True)
    what = f"{listed(names)} is anchored twice, under different spellings"
    return [Problem(anchors.name, what, "Remove one.")] if len(names) else []


def _add_thresholds(
    options: dict[str, Any], anchors: Anchors, panel: RatingPanel, located: LocatedRatings
) -> list[Problem]:
    """Add anchored thresholds to `options`. Returns problems with scores that have none."""
    rows = anchors.rows.collect().drop_nulls("category")
    labels = pl.repeat(COMMON_SCALE, located.ratings.height, eager=True)
    if anchors.partial_credit:
        (options["partial_credit"],) = panel.resolve_facets([anchors.partial_credit], anchors.name)
        labels = located.ratings[options["partial_credit"]]
    scales = Spellings(labels.unique()).respell(rows["element"])
    categories = convert_to_steps(rows["category"], panel.step).cast(pl.Int64)
    between = rows["category"].filter(is_between_steps(rows["category"], panel.step))
    if len(between):
        what = f"some categories are off the steps of {panel.step:g}: {listed(between)}"
        raise refusal(anchors.name, what, "Correct them, or `step` in [ratings].")
    twice = rows.select(scales, categories).is_duplicated()
    raise_if_any(_find_spelt_twice(anchors, scales, twice))
    thresholds: dict[str, dict[int, float]] = defaultdict(dict)
    for scale, category, measure in zip(scales, categories, rows["measure"], strict=True):
        thresholds[scale][category] = measure
    options["thresholds"] = options.get("thresholds", {}) | thresholds
    squeezed = scales.filter(rows["squeezed"].fill_null(False)).unique().sort().to_list()
    options["squeeze"] = [s for s in options.get("squeeze", ()) if s not in thresholds] + squeezed
    steps = convert_to_steps(located.ratings["score"], panel.step).cast(pl.Int64)
    unanchored = pl.repeat(False, len(steps), eager=True)
    for scale, by_category in thresholds.items():
        unanchored |= (labels == scale) & ~steps.is_in(list(by_category))
    remedy = f"Correct each, or leave {THRESHOLD!r} out of the anchors. {_CHOOSE}"
    return located.where(
        unanchored, f"in a category that has no threshold in {anchors.name}", remedy
    )

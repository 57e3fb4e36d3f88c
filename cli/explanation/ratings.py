"""A rated assessment's measure, step by step."""

import math
from typing import Any

import polars as pl

from ...schemas.errors import counted
from ...tasks.formats import ABSENT, words
from ...tasks.release.runs import FITTED, MODEL, RATINGS, Run
from ...tasks.reports.documents.document import Block, Section, Subheading, Table, Text
from ...tasks.validation.panel import match_facets
from .steps import (
    Examinee,
    Working,
    explain_band,
    explain_calibrated_band,
    explain_personal_error,
    explain_reporting,
    figure,
    is_calibrated,
    plain,
)

Rating = dict[str, Any]
FittedRatings = list[tuple[Rating, dict[str, float]]]  # the ratings that count, each with its fit
Parts = dict[str, dict[str, FittedRatings]]  # by facet and element
_UNSCORED = {
    "not_rated": "The examinee has no rating",
    "not_measurable": "None of the examinee's ratings can be set against other examinees'",
}


def explain_examinee(run: Run, examinee: Examinee) -> tuple[list[Section], list[Working]]:
    """Explain a rated assessment's result. Returns the sections, and the score's working."""
    table = run.scan(RATINGS)
    facets = [name for name in table.collect_schema() if name not in ("person_id", "score")]
    is_own = pl.col("person_id") == examinee.details["person_id"]
    rows = table.select(is_own.arg_true()).collect().to_series()
    ratings = _take_rows(table, rows)
    if not run.released:
        return [Section("Ratings as read", [_rating_table(ratings, facets, {})])], []
    working = Working(examinee.scores)
    working.check("n_ratings", len(ratings))
    if (status := examinee.scores["status"]) != "scored":
        why = Text(
            f"{_UNSCORED[status]}, so there is no score. That is not the same as a low score."
        )
        tables = [_rating_table(ratings, facets, {})] if ratings else []
        return [Section("The working", [*tables, why])], [working]

    fits = _take_rows(run.scan(FITTED), rows)
    used = [
        (rating, fit)
        for rating, fit in zip(ratings, fits, strict=True)
        if fit["residual"] is not None
    ]
    elements = run.scan("elements").filter(pl.col("facet").is_in(facets)).collect()
    measures = {(row["facet"], row["element"]): row["measure"] for row in elements.to_dicts()}
    parts = _group_by_part(run, facets, used)
    _explain_measure(working, run, ratings, used, parts)
    blocks: list[Block] = [_rating_table(ratings, facets, measures, fits), *_part_table(parts)]
    blocks += [Subheading("From the ratings to the score"), *working.blocks]
    return [Section("The working", blocks)], [working]


def _take_rows(table: pl.LazyFrame, rows: pl.Series) -> list[Rating]:
    """The rows with these ascending numbers, reading only the stretch that holds them."""
    if rows.is_empty():
        return []
    return table.slice(rows[0], rows[-1] - rows[0] + 1).collect()[rows - rows[0]].to_dicts()


def _group_by_part(run: Run, facets: list[str], used: FittedRatings) -> Parts:
    """Group the ratings by element, for each facet that divides an examinee's work into parts."""
    named = run.settings["scoring"]["parts"]
    parts: Parts = {}
    for facet in facets if named is None else match_facets(named, facets, "`parts`"):
        for pair in used:
            parts.setdefault(facet, {}).setdefault(pair[0][facet], []).append(pair)
    return {facet: elements for facet, elements in parts.items() if len(elements) > 1}


def _sum_residuals(used: FittedRatings) -> float:
    return sum(fit["residual"] for _, fit in used)


def _explain_measure(
    working: Working, run: Run, ratings: list[Rating], used: FittedRatings, parts: Parts
) -> None:
    """Add the steps from the ratings to the reported score."""
    row, model = working.row, run.read_json(MODEL)
    mean = sum(rating["score"] for rating in ratings) / len(ratings)
    total = sum(rating["score"] for rating, _ in used)
    working.check("mean_score", mean)
    working.check("n_used", len(used))
    working.check("raw_score", total if used else None)
    text = f"The mean of the {counted(len(ratings), 'rating')} is {figure(mean)}."
    text += f" The {len(used)} that count add up" if len(used) < len(ratings) else " They add up"
    working.step("Ratings", f"{text} to {plain(total)}.")

    measure, model_sem = row["measure"], math.sqrt(sum(fit["variance"] for _, fit in used))
    points_per_unit = run.settings["ratings"]["step"] * model.get("units", 1.0)
    se = points_per_unit / model_sem if model_sem else math.nan
    working.check("se_measure", se)
    text = _describe_measure(row, model, total - _sum_residuals(used))
    if used:
        text += f" By the model, its standard error is {figure(se)}."
    if row["fair_average"] is not None:
        text += (
            " With raters and tasks of standard severity, it stands for a mean rating of "
            f"{figure(row['fair_average'])}: the fair average."
        )
    working.step("Measure", text)
    if not used:
        return

    by_facet = {
        facet: math.hypot(*map(_sum_residuals, elements.values()))
        for facet, elements in parts.items()
    }
    facet = row["psem_facet"]
    by_rating = math.hypot(*(fit["residual"] for _, fit in used))
    sems = (model_sem, by_rating, max(by_facet.values(), default=math.nan))
    personal = explain_personal_error(
        working, se, sems, "rating", f"{facet}, the facet where they are largest"
    )
    open_ends = math.isinf(row["theta_lower"]), math.isinf(row["theta_upper"])
    working.check("extreme", any(open_ends))
    if is_calibrated(run):
        limits = explain_calibrated_band(working, run, None)
    else:
        limits = explain_band(working, run, measure, (se, personal), open_ends)
    explain_reporting(working, run, measure, limits)
    if row["csem_absolute"] is not None:
        working.step(
            "For comparison",
            f"Generalizability theory gives this examinee's score of {figure(row['g_score'])} an "
            f"absolute error of {figure(row['csem_absolute'])}. The band does not rest on it.",
        )


def _describe_measure(row: dict[str, Any], model: dict[str, Any], expected: float) -> str:
    measure = figure(row["measure"])
    if row["person_id"] in model.get("anchors", {}).get("person_id", ()):
        return (
            f"The study's anchors fix it at {measure}, where the expected ratings add up to "
            f"{figure(expected)}."
        )
    if row["extreme"]:
        return (
            "Every rating is at the same end of the scale, which no measure fits best. So by "
            f"rule the total is moved a little inward, to {figure(expected)}, which gives a "
            f"measure of {measure}."
        )
    return (
        f"Allowing for how severe each rater is and how hard each task, a measure of {measure} "
        f"makes the expected ratings add up to {figure(expected)}."
    )


def _rating_table(
    ratings: list[Rating],
    facets: list[str],
    measures: dict[tuple[str, str], float | None],
    fits: list[dict[str, Any]] | None = None,
) -> Table:
    def element(facet: str, name: str) -> str:
        measure = measures.get((facet, name))
        return name if measure is None else f"{name} ({figure(measure)})"

    rows = [
        [*(element(f, rating[f]) for f in facets), plain(rating["score"])] for rating in ratings
    ]
    headings, note = [*map(words, facets), "Rating"], ""
    if fits:
        for cells, rating, fit in zip(rows, ratings, fits, strict=True):
            residual = fit["residual"]
            if residual is None:
                cells += ["not counted", ABSENT]
            else:
                cells += [figure(rating["score"] - residual), figure(residual)]
        headings += ["Expected", "Residual"]
        note = (
            "In brackets is each element's own measure, such as a rater's severity. Expected is "
            "the model's average rating at the examinee's measure, and the residual is the rating "
            "minus that."
        )
        if any(fit["residual"] is None for fit in fits):
            note += (
                " A rating is not counted when its rater or task has only the lowest or only the "
                "highest scores."
            )
    return Table("Ratings", headings, rows, note=note, text_columns=range(len(facets)))


def _part_table(parts: Parts) -> list[Table]:
    rows = []
    for facet, elements in parts.items():
        for name, used in elements.items():
            total, residual = sum(rating["score"] for rating, _ in used), _sum_residuals(used)
            rows.append(
                [facet, name, plain(total), *map(figure, (total - residual, residual, residual**2))]
            )
    headings = ["Facet", "Part", "Total", "Expected", "Residual", "Squared"]
    return [Table("Parts", headings, rows, text_columns=(0, 1))] if rows else []

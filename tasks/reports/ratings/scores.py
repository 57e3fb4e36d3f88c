"""The examinees as a whole, and how this run's numbers were made."""

import polars as pl

from ...formats import number, percent, short, whole
from ...scoring.ratings import COHORT_MEAN
from ..documents.charts import Chart
from ..documents.document import Column, Figure, Section, Table, Terms
from ..sections import (
    account_for_examinees,
    describe_distribution,
    tabulate_accuracy,
    tabulate_flags,
)
from .report import METHODS, RatingReport, name_facet, name_unit, plot_examinees


def describe_data(report: RatingReport) -> Section:
    """The section on who was scored, which ratings were used, and the size of each facet."""
    details, blocks = report.details, [account_for_examinees(report.result)]
    ratings = details.panel.ratings.collect()
    counts = {
        "Rated": ratings.height,
        **{f"Left out: {reason}": n for reason, n in details.left_out.items()},
    }
    if report.record.ratings_used not in (None, ratings.height):
        counts["Of those rated, in the joint estimation"] = report.record.ratings_used or 0
    rows = [[name, whole(n)] for name, n in counts.items()]
    blocks.append(Table("What became of each rating", ["", "Ratings"], rows))
    rows = []
    for facet in details.panel.facets:
        per_examinee = ratings.group_by("person_id").agg(ratings_levels=pl.n_unique(facet))
        sizes = [per_examinee["ratings_levels"].quantile(share) or 0 for share in (0, 0.5, 1)]
        rows.append([name_facet(facet), whole(ratings[facet].n_unique()), *map(short, sizes)])
    headings = ["Facet", "Levels", "Fewest for one examinee", "Median", "Most"]
    return Section("Data", [*blocks, Table("The facets", headings, rows)])


def describe_scores(report: RatingReport) -> Section:
    """The distribution of scores, and the measures against the mean ratings."""

    def chart_against_mean_rating() -> list[Chart]:
        means = plot_examinees(report.scored, "mean_score", "measure")
        return [Chart("Mean rating (points)", report.measure_label, [means])]

    reading = "Where one mean rating leads to several measures, the raters or tasks differed."
    unscaled, bins = (
        ("measure", "Measure", report.measure_label),
        min(36, max(8, report.n_scored // 3)),
    )
    return describe_distribution(
        report, report.ruler, unscaled, reading, chart_against_mean_rating, bins
    )


def describe_personal_sems(report: RatingReport) -> Section:
    """The section on personal standard errors, with the count of each flag."""
    title, scored = "Personal errors and flags", report.scored
    if not report.can_summarise:
        return Section(title, [])
    unit = name_unit(report.record)
    flags = tabulate_flags("Counts of the flags", scored.lazy(), report.result)
    charts = [
        Chart(
            x,
            f"Personal SE ({unit})",
            [plot_examinees(scored, key, "se_personal")],
            y_range=(0, None),
        )
        for key, x in (
            ("measure", report.measure_label),
            ("csem_absolute", "G-theory CSEM (points)"),
        )
        if scored[key].count()
    ]
    reading = "The lower edge is the model's SE. Examinees above it have uneven ratings."
    figure = Figure("The personal standard error", reading, charts)
    return Section(title, [figure, flags])


def describe_cuts(report: RatingReport) -> Section:
    """The section on how many bands contain each cut by each method, and on accuracy."""
    title, table = "Cuts under each method", report.table("cuts")
    if table is None or not report.can_summarise:
        return Section(title, [])
    rows = []
    for cut in report.details.cuts:
        by_method = {
            row["method"]: row for row in table.filter(pl.col("cut") == cut.name).to_dicts()
        }
        rows.append(
            {"cut": cut.name, "rating": cut.rating, "measure": cut.measure}
            | {"g_score": cut.g_score if report.details.summed else None}
            | {
                method: f"{whole(row['containing'])} of {whole(row['with_band'])}"
                for method, row in by_method.items()
                if row["with_band"]
            }
        )
    columns = [
        Column("cut", "Cut"),
        Column("rating", "As a mean rating", number),
        Column("measure", "As a measure", number),
        Column("g_score", "As a G-study score", number),
        *(Column(method, name, str) for method, name in METHODS.items()),
    ]
    note = "The roster lists them, method by method."
    if rows[0]["cut"] == COHORT_MEAN:
        note += " The study sets no cut, so each scale's mean stands in for one."
    level = percent(report.setup.scoring.level, 0)
    blocks = [Table.of(f"Examinees whose {level} band contains the cut", rows, columns, note)]
    if (table := report.table("classification")) is not None:
        name = "Classification accuracy and consistency of the Rasch measures"
        blocks.append(tabulate_accuracy(name, table, "By Rudner's method."))
    return Section(title, blocks)


def describe_methods(report: RatingReport) -> Section:
    """The section that states the model, units, band and SEMs that this run used."""
    record, setup, facets = report.record, report.setup, report.details.panel.facets
    scales = (
        f"Partial credit by {record.partial_credit}" if record.partial_credit else "Rating scale"
    )
    parts = facets if setup.scoring.parts is None else setup.scoring.parts
    error = "the model's standard error"
    if setup.scoring.band == "personal":
        error += (
            ", multiplied by PSEM / model SEM where that is above 1. PSEM is the largest of the "
            f"personal SEMs over single ratings{''.join(f', over {facet}' for facet in parts)}"
        )
    band = f"the measure plus and minus a normal quantile times {error}"
    if setup.scoring.band == "calibrated":
        band = (
            "the calibrated band, which is scoreband's own method and not a published one. It is a "
            "posterior interval that allows for variation between tasks and raters and for erratic "
            "ratings, widened where needed to hold the reported measure"
        )
    terms = {
        "Rasch model": f"{scales}, with the facets {', '.join(facets)}. Joint maximum likelihood "
        "without bias correction. Each SE takes the other measures as known.",
        "Units": f"Measure = {record.origin:g} + {record.units:g} \N{MULTIPLICATION SIGN} logit.",
        "Band": f"{percent(setup.scoring.level, 0)}: {band}. "
        "The band of a lowest or highest possible score is open on its outer side.",
        "General SEM": "The SD times the root of one minus the reliability.",
        "G-theory CSEM": f"From each examinee's own variance components, by {setup.csem.upper()}. "
        "At a cut, a CSEM of 0 gives way to the study's absolute SEM.",
        "Cuts": "The fair average carries a cut between measures and mean ratings.",
        "Missing ratings": "Left out, and never counted as low.",
        "Privacy": f"No examinee is named. Summaries of fewer than {report.minimum} are hidden.",
        "Sources": "Huebner and Skar (2021), Practical Assessment, Research & Evaluation 26(14); "
        "Lohman and Al-Mahrazi, Personal Standard Errors of Measurement.",
    }
    return Section("Methods", [Terms(terms)] if "scores" in report.tables else [])

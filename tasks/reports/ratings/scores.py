"""The examinees as a whole, and how this run's numbers were made."""

import polars as pl

from ...formats import number, percent, short, whole, words
from ...release.review import RATING_FLAGS, flag_counts
from ...scoring.cuts import COHORT_MEAN
from ..documents.charts import Chart, Rule, histogram
from ..documents.document import Column, Figure, Section, Table, Terms
from ..listing import MUCH_WIDER
from ..sections import accounting, accuracy_table, group_table, too_few
from .subject import METHODS, RatingReport, label, scatter, unit_of

STATUSES = {
    "scored": "Has a measure and a band",
    "not_rated": "Has no rating with a score",
    "not_measurable": "Was rated only where another element, such as the rater, has no measure",
}


def describe_data(subject: RatingReport) -> Section:
    results, scores = subject.results, subject.tables.get("scores")
    blocks = [accounting(scores, results.examinees, STATUSES)]
    ratings = results.panel.ratings.read()
    counts = {"Rated": ratings.height, **{f"Left out: {k}": n for k, n in results.left_out.items()}}
    if subject.record.ratings_used not in (None, ratings.height):
        counts["Of those rated, in the joint estimation"] = subject.record.ratings_used or 0
    rows = [[name, whole(n)] for name, n in counts.items()]
    blocks.append(Table("What became of each rating", ["", "Ratings"], rows))
    rows = []
    for facet in results.panel.facets:
        each = ratings.group_by("person_id").agg(ratings_levels=pl.n_unique(facet))
        sizes = [each["ratings_levels"].quantile(share) or 0 for share in (0, 0.5, 1)]
        rows.append([label(facet), whole(ratings[facet].n_unique()), *map(short, sizes)])
    headings = ["Facet", "Levels", "Fewest for one examinee", "Median", "Most"]
    return Section("Data", [*blocks, Table("The facets", headings, rows)])


def describe_scores(subject: RatingReport) -> Section:
    table, scale = subject.scored.lazy(), subject.setup.scale
    if "scores" not in subject.tables:
        return Section("Scores", [])
    if not subject.can_summarise:
        return Section("Scores", [too_few(subject.scored.height, subject.minimum)])
    bins, ruler = min(36, max(8, subject.scored.height // 3)), subject.ruler
    if scale:
        score, title = "scale_score", "Scale score"
        cuts = [Rule(x=cut, label=name) for name, cut in ruler.cuts.items()]
        bars = histogram(table, score, 10**-scale.decimals, bins)
        first = Chart("Scale score (points)", "Examinees (%)", [bars, *cuts])
    else:
        score, title = "measure", "Measure"
        first = Chart(subject.measure, "Examinees (%)", [histogram(table, score, bins=bins)])
    means = [scatter(subject.scored, "mean_score", "measure")]
    reading = "Where one mean rating leads to several measures, the raters or tasks differed."
    panels = [first, Chart("Mean rating (points)", subject.measure, means)]
    groups = group_table(table, subject.setup.grouping, score, title, ruler.levels)
    return Section("Scores", [Figure("Distribution of scores", reading, panels), groups])


def describe_personal_sems(subject: RatingReport) -> Section:
    title, scored = "Personal errors and flags", subject.scored
    if not subject.can_summarise:
        return Section(title, [])
    rate, unit = subject.setup.scoring.false_alarm_rate, unit_of(subject.record)
    raised = dict.fromkeys(RATING_FLAGS, 0) | flag_counts(scored.lazy())
    wide = (scored["se_personal"] / scored["se_theta"] >= MUCH_WIDER).sum()
    rows = [[words(flag), RATING_FLAGS[flag], n, percent(rate)] for flag, n in raised.items()]
    rows += [
        ["Large personal error", f"At least {MUCH_WIDER} times the model's", wide, ""],
        ["Extreme", "Lowest or highest possible score", scored["extreme"].sum(), ""],
    ]
    flags = Table(
        "Counts of the flags",
        ["Flag", "Meaning", "Examinees", "Share", "Expected by chance"],
        [[a, b, whole(n), percent(n / scored.height), c] for a, b, n, c in rows],
        "The roster names the flagged examinees. A flag describes the ratings, not their cause.",
        (0, 1),
    )
    panels = [
        Chart(x, f"Personal SE ({unit})", [scatter(scored, key, "se_personal")], y_range=(0, None))
        for key, x in (("measure", subject.measure), ("csem_absolute", "G-theory CSEM (points)"))
        if scored[key].count()
    ]
    reading = "The lower edge is the model's SE. Examinees above it have uneven ratings."
    figure = Figure("The personal standard error", reading, panels)
    return Section(title, [figure, flags])


def describe_cuts(subject: RatingReport) -> Section:
    title, table = "Cuts under each method", subject.table("cuts")
    if table is None or not subject.can_summarise:
        return Section(title, [])
    rows = []
    for cut in subject.results.cuts:
        own = {row["method"]: row for row in table.filter(pl.col("cut") == cut.name).to_dicts()}
        rows.append(
            {"cut": cut.name, "rating": cut.rating, "measure": cut.measure}
            | {"g_score": cut.g_score if subject.results.summed else None}
            | {
                method: f"{whole(row['containing'])} of {whole(row['with_band'])}"
                for method, row in own.items()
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
    level = percent(subject.setup.scoring.level, 0)
    blocks = [Table.of(f"Examinees whose {level} band contains the cut", rows, columns, note)]
    if (table := subject.table("classification")) is not None:
        name = "Classification accuracy and consistency of the Rasch measures"
        blocks.append(accuracy_table(name, table, "By Rudner's method."))
    return Section(title, blocks)


def describe_methods(subject: RatingReport) -> Section:
    record, setup, facets = subject.record, subject.setup, subject.results.panel.facets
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
        "Privacy": f"No examinee is named. Summaries of fewer than {subject.minimum} are hidden.",
        "Sources": "Huebner and Skar (2021), Practical Assessment, Research & Evaluation 26(14); "
        "Lohman and Al-Mahrazi, Personal Standard Errors of Measurement.",
    }
    return Section("Methods", [Terms(terms)] if "scores" in subject.tables else [])

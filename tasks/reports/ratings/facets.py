"""Many-facet results: Huebner & Skar's Tables 2 to 5, Figures 1 and 3, and the scales."""

import numpy as np
import polars as pl

from ....schemas.errors import counted, listed
from ...cache.store import count_rows
from ...formats import number, p_value, percent, places, short, whole, words
from ...release.review import MISFIT, drop_examinees
from ...validation.panel import PERSON
from ..documents.charts import Chart, Line, Rule
from ..documents.document import Block, Column, Figure, Marked, Section, Table, Text
from .subject import FIT, RatingReport, bar, label, name_unit, scatter

ROWS = 26
MOST_NAMED = 20  # elements of a facet; more are drawn as bars

ELEMENTS_SHOWN = 60
WORST_SHOWN = 20  # of more elements than that
SCALES_SHOWN = 12
BIASES_SHOWN = 20


def draw_variable_map(subject: RatingReport) -> Table:
    facets = [*([PERSON] if subject.can_summarise else []), *subject.details.panel.facets]
    elements = {facet: subject.elements(facet).drop_nulls("measure") for facet in facets}
    # A few far-out elements would squeeze everyone else into a row or two.
    ends = [
        np.quantile(own["measure"].to_numpy(), [0.002, 0.998], method="nearest")
        for own in elements.values()
        if own.height
    ]
    low, high = np.min(ends), np.max(ends)
    rough = max(high - low, subject.record.units) / ROWS
    step = min(s for m in (1, 2, 2.5, 5, 10) if (s := m * 10 ** np.floor(np.log10(rough))) >= rough)
    rungs = np.arange(round(high / step), round(low / step) - 1, -1)

    headings, columns = ["Measure"], [[number(r * step, 2 if step % 1 else 0) for r in rungs]]
    for facet, own in elements.items():
        rung = np.clip((own["measure"].to_numpy() / step).round(), rungs[-1], rungs[0])
        members = [own["element"].filter(pl.Series(rung == each)) for each in rungs]
        most = max(map(len, members))
        named = facet != PERSON and own.height <= MOST_NAMED
        columns.append([listed(m) if named else bar(len(m) / most, min(most, 16)) for m in members])
        sign = "+" if facet in subject.record.positive else "\N{MINUS SIGN}"
        headings.append(f"{sign}{label(facet)}")
    if (curve := subject.details.calibration.fair_curve) is not None:
        expected = np.interp(rungs * step, curve.collect()["measure"], curve.collect()["rating"])
        headings.append("Fair average")
        columns.append([number(value, 1) for value in expected])
    note = (
        f"Units: {name_unit(subject.record)}. "
        "Higher up, a + facet gets higher ratings and a \N{MINUS SIGN} facet is harder or more "
        "severe. Bars are in proportion to counts. The last column is what an examinee there "
        "would average with typical raters and tasks."
    )
    rows = list(zip(*columns, strict=True))
    return Table("Variable map", headings, rows, note, range(1, len(facets) + 1))


def describe_measures(subject: RatingReport) -> Section:
    title, record = "Many-facet Rasch measurement", subject.record
    if "elements" not in subject.tables:
        return Section(title, [])
    blocks: list[Block] = []
    if not record.converged:
        blocks.append(Text("The fit did not converge. These figures are for diagnosis only."))
    shares = {2: record.share_beyond_2, 3: record.share_beyond_3}
    if record.ratings_used:
        blocks.append(
            Text(
                f"Of {whole(record.ratings_used)} standardised residuals, {percent(shares[2], 2)} "
                f"lie beyond 2 and {percent(shares[3], 2)} beyond 3. Up to 5% and 1% are expected."
            )
        )
    if (separation := subject.table("separation")) is not None:
        blocks += [draw_variable_map(subject), _separation(subject, separation)]
    if subject.can_summarise:
        blocks += _examinees(subject)
    for facet in subject.details.panel.facets:
        own = subject.elements(facet)
        blocks.append(_elements(subject, facet, own))
    return Section(title, blocks)


def _separation(subject: RatingReport, table: pl.DataFrame) -> Table:
    table = table.filter(pl.col("variance") == "sample", pl.col("with_extremes"))
    rows = [
        row | {"facet": label(row["facet"])}
        for row in table.to_dicts()
        if row["facet"] != PERSON or subject.can_summarise
    ]
    figures = {"mean": "Mean", "sd": "SD", "mse": "MSE", "adjusted_variance": "SA\u00b2"}
    figures |= {"reliability": "R", "separation": "G", "strata": "H"}
    columns = [
        Column("facet", "Facet"),
        Column("n", "Elements", whole),
        *(Column(key, name, number) for key, name in figures.items()),
        Column("chi_square", "Chi-square", places(1)),
        Column("df", "df", whole),
        Column("p", "p", p_value),
    ]
    note = (
        "SA\u00b2 is the variance of the measures less their mean squared error. A high "
        "reliability R is wanted for examinees; for raters it means unequal severity. G is the "
        "separation and H the number of strata. The chi-square tests that all elements are alike."
    )
    return Table.of("Separation statistics", rows, columns, note)


def _examinees(subject: RatingReport) -> list[Block]:
    people, unit = subject.elements(PERSON).drop_nulls("measure"), name_unit(subject.record)
    rows = _mean_and_sd(people)
    table = Table.of("Results for examinees", rows, _columns(""), "The roster has each examinee's.")
    ordinary, error = people.filter(pl.col("extreme").is_null()), f"Model SE ({unit})"
    if ordinary.is_empty():
        return [table]
    precision = [
        Chart(subject.measure, y, [scatter(ordinary, "measure", key)])
        for key, y in (("information", "Information (per squared logit)"), ("se", error))
    ]
    fit = [
        Chart(f"{words(key)} (mean square)", error, [scatter(ordinary, key, "se"), Rule(x=1)])
        for key in ("infit", "outfit")
    ]
    return [
        table,
        Figure(
            "Test information and SEM for examinees",
            "The SE is low where information is high. Extreme scores are not drawn.",
            precision,
        ),
        Figure(
            "Fit and SEM",
            "A small model SE does not mean that the ratings fit: it ignores their spread.",
            fit,
        ),
    ]


def _mean_and_sd(own: pl.DataFrame) -> list[dict[str, str]]:
    """As text, so that an SD of fit statistics is not marked as misfit."""
    figures = own.select("observed_average", "fair_average", "measure", "se", "infit", "outfit")
    return [
        {"element": name} | {column.name: number(column[0]) for column in found}
        for name, found in (("Mean of all", figures.mean()), ("SD of all", figures.std()))
    ]


def _columns(first: str) -> list[Column]:
    return [
        Column("element", first),
        Column("n", "Ratings", whole),
        Column("observed_average", "Observed average", number),
        Column("fair_average", "Fair average", number),
        Column("measure", "Measure", number),
        Column("se", "SE", number),
        *FIT,
        Column("infit_z", "Infit z", places(1)),
        Column("extreme", "Extreme"),
        Column("anchor", "Anchor"),
        Column("displacement", "Displacement", number),
    ]


def _elements(subject: RatingReport, facet: str, own: pl.DataFrame) -> Table:
    direction = "higher" if facet in subject.record.positive else "lower"
    note = f"A higher measure goes with {direction} ratings."
    if own.select(~pl.col("infit").is_between(*MISFIT)).to_series().any():
        note += f" Marked: outside {MISFIT[0]} to {MISFIT[1]}."
    if own.height <= ELEMENTS_SHOWN:
        rows = own.to_dicts()
    else:
        worst = own.sort("infit_z", descending=True, nulls_last=True, maintain_order=True)
        rows = worst.head(WORST_SHOWN).to_dicts()
        note += f" The {len(rows)} with the highest infit z; elements.csv has all {own.height:,}."
    if own.height > 1:
        rows += _mean_and_sd(own)
    return Table.of(f"Results for {facet}", rows, _columns(label(facet)), note)


def describe_categories(subject: RatingReport) -> Section:
    title, table = "Rating scale categories", subject.table("thresholds")
    if table is None:
        return Section(title, [])
    by, names = subject.record.partial_credit, table["scale"].unique(maintain_order=True)
    rows = table.filter(pl.col("scale").is_in(names[:SCALES_SHOWN].implode())).to_dicts()
    for row in rows:
        if row["disordered"]:
            row["threshold"] = Marked(number(row["threshold"]))
    use = [Column("n", "Ratings", whole), Column("share", "Share", percent)]
    columns = [
        *([Column("scale", words(by))] if by else []),
        Column("category", "Category", short),
        *(use if subject.can_summarise else []),
        Column("threshold", "Threshold", number),
        Column("se", "SE", number),
        Column("average_measure", "Average measure", number),
        FIT[1],
    ]
    note = "Thresholds and average measures should rise. A threshold that falls is marked."
    if len(names) > SCALES_SHOWN:
        note += f" The first {SCALES_SHOWN} of {len(names):,} scales; thresholds.csv has all."
    blocks: list[Block] = [Table.of("Thresholds and category use", rows, columns, note)]
    if (stored := subject.details.calibration.category_curves) is not None:
        curves, unit = stored.collect(), name_unit(subject.record)
        panels = [
            Chart(
                f"Measure less difficulty and severity ({unit})",
                "Probability",
                _curves(curves.filter(pl.col("scale") == name)),
                name if by else None,
                y_range=(0, 1),
            )
            for name in names[:SCALES_SHOWN]
        ]
        reading = "Each category should be the most likely one somewhere along the scale."
        blocks.append(Figure("Category probability curves", reading, panels))
    return Section(title, blocks)


def _curves(table: pl.DataFrame) -> list[Line]:
    each = table.partition_by("category")
    return [
        Line(
            own["measure"].to_numpy(),
            own["probability"].to_numpy(),
            f"Category {short(own['category'][0])}" if len(each) <= 10 else None,
        )
        for own in each
    ]


def describe_residuals(subject: RatingReport) -> Section:
    title, blocks = "Unexpected ratings and bias", []
    if (stored := subject.tables.get("unexpected")) is not None:
        blocks.append(
            Text(
                f"{counted(count_rows(stored), 'rating')} with a standardised residual beyond "
                f"{short(subject.setup.unexpected)}. The roster and unexpected.csv list them."
            )
        )
    if (bias := subject.table("bias")) is None or (bias := drop_examinees(bias)).is_empty():
        return Section(title, blocks)
    tested = bias.drop_nulls("p").with_columns(
        between=pl.concat_str(pl.col(r"^facet_\d+$"), separator=" by ", ignore_nulls=True),
        who=pl.concat_str(pl.col(r"^element_\d+$"), separator=" with ", ignore_nulls=True),
    )
    columns = [
        Column("between", "Interaction"),
        Column("who", "Elements"),
        Column("n", "Ratings", whole),
        Column("observed", "Mean rating", number),
        Column("expected", "Expected", number),
        Column("size", "Bias", number),
        Column("se", "SE", number),
        Column("t", "t", places(1)),
        Column("p", "p", p_value, lambda p: p < 0.05 / tested.height),
    ]
    largest = tested.filter(pl.col("p") < 0.05).sort("p", maintain_order=True).head(BIASES_SHOWN)
    note = (
        f"Of {whole(tested.height)} tested; bias.csv has all. Positive bias means higher ratings "
        "than the measures predict. Marked: significant at 5% after Bonferroni's correction."
    )
    if largest.is_empty():
        blocks.append(Text(f"None of {counted(tested.height, 'interaction')} has p below 0.05."))
    blocks.append(Table.of("The clearest interactions", largest.to_dicts(), columns, note))
    return Section(title, blocks)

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
from .report import FIT_COLUMNS, RatingReport, draw_bar, name_facet, name_unit, plot_examinees

MAP_ROWS = 26
MOST_NAMED = 20  # elements of a facet; more are drawn as bars

ELEMENTS_SHOWN = 60
WORST_SHOWN = 20  # of more elements than that
SCALES_SHOWN = 12
BIASES_SHOWN = 20


def _draw_variable_map(report: RatingReport) -> Table:
    """The variable map as a table: each facet's elements beside a common scale of measures."""
    facets = [*([PERSON] if report.can_summarise else []), *report.details.panel.facets]
    elements = {facet: report.elements(facet).drop_nulls("measure") for facet in facets}
    # A few far-out elements would squeeze everyone else into a row or two.
    ends = [
        np.quantile(of_facet["measure"].to_numpy(), [0.002, 0.998], method="nearest")
        for of_facet in elements.values()
        if of_facet.height
    ]
    low, high = np.min(ends), np.max(ends)
    rough = max(high - low, report.record.units) / MAP_ROWS
    step = min(s for m in (1, 2, 2.5, 5, 10) if (s := m * 10 ** np.floor(np.log10(rough))) >= rough)
    rungs = np.arange(round(high / step), round(low / step) - 1, -1)

    headings, columns = ["Measure"], [[number(r * step, 2 if step % 1 else 0) for r in rungs]]
    for facet, of_facet in elements.items():
        rung = np.clip((of_facet["measure"].to_numpy() / step).round(), rungs[-1], rungs[0])
        members = [of_facet["element"].filter(pl.Series(rung == height)) for height in rungs]
        most = max(map(len, members))
        named = facet != PERSON and of_facet.height <= MOST_NAMED
        columns.append(
            [listed(m) if named else draw_bar(len(m) / most, min(most, 16)) for m in members]
        )
        sign = "+" if facet in report.record.positive else "\N{MINUS SIGN}"
        headings.append(f"{sign}{name_facet(facet)}")
    if (curve := report.details.calibration.fair_curve) is not None:
        expected = np.interp(rungs * step, curve.collect()["measure"], curve.collect()["rating"])
        headings.append("Fair average")
        columns.append([number(value, 1) for value in expected])
    note = (
        f"Units: {name_unit(report.record)}. "
        "Higher up, a + facet gets higher ratings and a \N{MINUS SIGN} facet is harder or more "
        "severe. Bars are in proportion to counts. The last column is what an examinee there "
        "would average with typical raters and tasks."
    )
    rows = list(zip(*columns, strict=True))
    return Table("Variable map", headings, rows, note=note, text_columns=range(1, len(facets) + 1))


def describe_measures(report: RatingReport) -> Section:
    """The section on the many-facet fit: the variable map, separation, and the measures."""
    title, record = "Many-facet Rasch measurement", report.record
    if "elements" not in report.tables:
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
    if (separation := report.table("separation")) is not None:
        blocks += [_draw_variable_map(report), _tabulate_separation(report, separation)]
    if report.can_summarise:
        blocks += _describe_examinees(report)
    for facet in report.details.panel.facets:
        blocks.append(_tabulate_elements(report, facet, report.elements(facet)))
    return Section(title, blocks)


def _tabulate_separation(report: RatingReport, table: pl.DataFrame) -> Table:
    table = table.filter(pl.col("variance") == "sample", pl.col("with_extremes"))
    rows = [
        row | {"facet": name_facet(row["facet"])}
        for row in table.to_dicts()
        if row["facet"] != PERSON or report.can_summarise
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


def _describe_examinees(report: RatingReport) -> list[Block]:
    people, unit = report.elements(PERSON).drop_nulls("measure"), name_unit(report.record)
    rows = _format_mean_and_sd(people)
    table = Table.of(
        "Results for examinees", rows, _list_element_columns(""), "The roster has each examinee's."
    )
    ordinary, error = people.filter(pl.col("extreme").is_null()), f"Model SE ({unit})"
    if ordinary.is_empty():
        return [table]
    precision = [
        Chart(report.measure_label, y, [plot_examinees(ordinary, "measure", key)])
        for key, y in (("information", "Information (per squared logit)"), ("se", error))
    ]
    fit = [
        Chart(
            f"{words(key)} (mean square)", error, [plot_examinees(ordinary, key, "se"), Rule(x=1)]
        )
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


def _format_mean_and_sd(elements: pl.DataFrame) -> list[dict[str, str]]:
    """The rows of means and SDs. They are text, so that an SD of infit is not marked as misfit."""
    figures = elements.select(
        "observed_average", "fair_average", "measure", "se", "infit", "outfit"
    )
    return [
        {"element": name} | {column.name: number(column[0]) for column in summary}
        for name, summary in (("Mean of all", figures.mean()), ("SD of all", figures.std()))
    ]


def _list_element_columns(first_heading: str) -> list[Column]:
    return [
        Column("element", first_heading),
        Column("n", "Ratings", whole),
        Column("observed_average", "Observed average", number),
        Column("fair_average", "Fair average", number),
        Column("measure", "Measure", number),
        Column("se", "SE", number),
        *FIT_COLUMNS,
        Column("infit_z", "Infit z", places(1)),
        Column("extreme", "Extreme"),
        Column("anchor", "Anchor"),
        Column("displacement", "Displacement", number),
    ]


def _tabulate_elements(report: RatingReport, facet: str, elements: pl.DataFrame) -> Table:
    direction = "higher" if facet in report.record.positive else "lower"
    note = f"A higher measure goes with {direction} ratings."
    if elements.select(~pl.col("infit").is_between(*MISFIT)).to_series().any():
        note += f" Marked: outside {MISFIT[0]} to {MISFIT[1]}."
    if elements.height <= ELEMENTS_SHOWN:
        rows = elements.to_dicts()
    else:
        worst = elements.sort("infit_z", descending=True, nulls_last=True, maintain_order=True)
        rows = worst.head(WORST_SHOWN).to_dicts()
        note += (
            f" The {len(rows)} with the highest infit z; elements.csv has all {elements.height:,}."
        )
    if elements.height > 1:
        rows += _format_mean_and_sd(elements)
    return Table.of(f"Results for {facet}", rows, _list_element_columns(name_facet(facet)), note)


def describe_categories(report: RatingReport) -> Section:
    """The section on each rating scale's thresholds, category use and probability curves."""
    title, table = "Rating scale categories", report.table("thresholds")
    if table is None:
        return Section(title, [])
    by, names = report.record.partial_credit, table["scale"].unique(maintain_order=True)
    rows = table.filter(pl.col("scale").is_in(names[:SCALES_SHOWN].implode())).to_dicts()
    for row in rows:
        if row["disordered"]:
            row["threshold"] = Marked(number(row["threshold"]))
    use = [Column("n", "Ratings", whole), Column("share", "Share", percent)]
    columns = [
        *([Column("scale", words(by))] if by else []),
        Column("category", "Category", short),
        *(use if report.can_summarise else []),
        Column("threshold", "Threshold", number),
        Column("se", "SE", number),
        Column("average_measure", "Average measure", number),
        FIT_COLUMNS[1],
    ]
    note = "Thresholds and average measures should rise. A threshold that falls is marked."
    if len(names) > SCALES_SHOWN:
        note += f" The first {SCALES_SHOWN} of {len(names):,} scales; thresholds.csv has all."
    blocks: list[Block] = [Table.of("Thresholds and category use", rows, columns, note)]
    if (stored := report.details.calibration.category_curves) is not None:
        curves, unit = stored.collect(), name_unit(report.record)
        charts = [
            Chart(
                f"Measure less difficulty and severity ({unit})",
                "Probability",
                _plot_categories(curves.filter(pl.col("scale") == name)),
                title=name if by else None,
                y_range=(0, 1),
            )
            for name in names[:SCALES_SHOWN]
        ]
        reading = "Each category should be the most likely one somewhere along the scale."
        blocks.append(Figure("Category probability curves", reading, charts))
    return Section(title, blocks)


def _plot_categories(table: pl.DataFrame) -> list[Line]:
    categories = table.partition_by("category")
    return [
        Line(
            curve["measure"].to_numpy(),
            curve["probability"].to_numpy(),
            f"Category {short(curve['category'][0])}" if len(categories) <= 10 else None,
        )
        for curve in categories
    ]


def describe_residuals(report: RatingReport) -> Section:
    """The section on unexpected ratings, and on bias between facets other than the examinees."""
    title, blocks = "Unexpected ratings and bias", []
    if (stored := report.tables.get("unexpected")) is not None:
        blocks.append(
            Text(
                f"{counted(count_rows(stored), 'rating')} with a standardised residual beyond "
                f"{short(report.setup.unexpected)}. The roster and unexpected.csv list them."
            )
        )
    if (bias := report.table("bias")) is None or (bias := drop_examinees(bias)).is_empty():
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

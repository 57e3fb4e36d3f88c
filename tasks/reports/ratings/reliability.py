"""Classical and G-theory results: Huebner & Skar's Tables 1, 6 and 7, and Figure 2."""

import polars as pl

from ....schemas.errors import counted
from ...formats import ABSENT, number, percent, places, short, whole, words, yes
from ..documents.charts import Chart, Line, Mark, Points
from ..documents.document import Block, Cell, Column, Figure, Section, Table, Text
from ..listing import pick_prefixed
from .report import MOST_POINTS, RatingReport

MOST_IN_MATRIX = 12  # raters
PAIRS_SHOWN = 20
ENOUGH_SHARED = 10  # examinees
COEFFICIENT_NAMES = {
    "spearman": "Spearman's rho",
    "kendall": "Kendall's tau-b",
    "pearson": "Pearson's r",
    "alpha": "Coefficient alpha",
    "kappa": "Kappa",
    "kappa_linear": "Kappa, linear weights",
    "kappa_quadratic": "Kappa, quadratic weights",
    "exact_agreement": "Exact agreement",
    "adjacent_agreement": "Adjacent agreement",
    "kendall_w": "Kendall's W",
}

DESIGNS_SHOWN = 60
CURVES = 4
BINS = 20


def describe_agreement(report: RatingReport) -> Section:
    """The section on rater agreement: the general SEM, pairs of raters, coefficients and ICCs."""
    title, agreed = "Rater agreement", report.details.agreement
    pairs, overall, icc = (report.table(name) for name in ("rater_pairs", "agreement", "icc"))
    if pairs is None or overall is None or icc is None:
        return Section(title, [])
    blocks: list[Block] = []
    if agreed.sem is not None:
        name = COEFFICIENT_NAMES.get(agreed.reliability or "", agreed.reliability)
        blocks.append(
            Text(
                f"The general SEM is {number(agreed.sem)} points on the rating scale, from {name} "
                f"of {number(agreed.value)}. It is one figure for all, and counts rater error only."
            )
        )
    raters = pl.concat([pairs["rater_1"], pairs["rater_2"]]).unique(maintain_order=True).to_list()
    blocks.append(
        _tabulate_rater_matrix(pairs, raters)
        if len(raters) <= MOST_IN_MATRIX
        else _tabulate_weakest_pairs(pairs)
    )
    rows = [
        row | {"statistic": COEFFICIENT_NAMES[row["statistic"]]}
        for row in overall.drop_nulls("value").to_dicts()
        if row["statistic"] in COEFFICIENT_NAMES
    ]
    note = (
        f"Adjacent means within {short(report.setup.adjacent)} on the scale. The SEM from a "
        "correlation is of one rater's score, and that from alpha of the mean over raters. "
    )
    if agreed.pooled:
        note += "Pairs share little work, so their ratings are pooled."
    sem = Column("sem", "General SEM (points)", number)
    columns = [Column("statistic", "Statistic"), Column("value", "Value", places(3)), sem]
    blocks.append(Table.of("Agreement over all raters", rows, columns, note))

    icc = icc.join(overall, left_on="mcgraw_wong", right_on="statistic", maintain_order="left")
    columns = [
        Column("mcgraw_wong", "McGraw and Wong"),
        Column("shrout_fleiss", "Shrout and Fleiss"),
        Column("icc", "ICC", places(3)),
        Column("lower", "95% from", places(3)),
        Column("upper", "to", places(3)),
        sem,
    ]
    note = "A counts severity; C does not."
    if agreed.averaged_over:
        note = f"Of each rater's mean over {' and '.join(agreed.averaged_over)}. {note}"
    blocks.append(Table.of("Intraclass correlations", icc.to_dicts(), columns, note))
    return Section(title, blocks)


def _tabulate_rater_matrix(pairs: pl.DataFrame, raters: list[str]) -> Table:
    cells: dict[tuple[str, str], Cell] = {}
    figures = pairs.select("rater_1", "rater_2", "spearman", "exact_agreement")
    for first, second, rho, exact in figures.rows():
        low, high = sorted((first, second), key=raters.index)
        cells[low, high], cells[high, low] = number(rho, 3), percent(exact, 0)
    rows = [[one, *(cells.get((one, other), ABSENT) for other in raters)] for one in raters]
    note = "Above the diagonal, Spearman's rho of single ratings; below it, exact agreement."
    return Table("Correlations between raters", ["", *raters], rows, note=note)


def _tabulate_weakest_pairs(pairs: pl.DataFrame) -> Block:
    enough = pairs.filter(pl.col("n_persons") >= ENOUGH_SHARED).drop_nulls("spearman")
    if enough.is_empty():
        return Text(
            f"None of the {whole(pairs.height)} pairs of raters shares {ENOUGH_SHARED} examinees, "
            "so no pair's correlation is shown. They are in rater_pairs.csv."
        )
    columns = [
        Column("rater_1", "Rater"),
        Column("rater_2", "With"),
        Column("n_persons", "Examinees", whole),
        Column("spearman", "Spearman's rho", places(3)),
        Column("exact_agreement", "Exact", percent),
        Column("adjacent_agreement", "Adjacent", percent),
        Column("kappa_quadratic", "Quadratic kappa", places(3)),
    ]
    note = (
        f"Of the {whole(enough.height)} pairs who share at least {ENOUGH_SHARED} examinees. "
        f"rater_pairs.csv has all {whole(pairs.height)}."
    )
    rows = enough.sort("spearman", maintain_order=True).head(PAIRS_SHOWN).to_dicts()
    return Table.of("The lowest correlations between raters", rows, columns, note)


def describe_gstudy(report: RatingReport) -> Section:
    """The section on G theory: variance components, the D study and conditional SEMs."""
    title, gstudy = "Generalizability theory", report.details.gstudy
    components, designs = report.table("components"), report.table("d_study")
    if gstudy is None or components is None or designs is None:
        return Section(title, [])
    summed = " and ".join(report.details.summed)
    about = f"The design is {gstudy.design}"
    about += f", on sums over {summed}." if summed else ", on single ratings."
    if gstudy.layout != gstudy.design:
        about += f" An examinee meets it as {gstudy.layout}, and sizes count levels that way."
    about += (
        f" As run, dependability is {number(gstudy.dependability)} and the absolute SEM "
        f"{number(gstudy.sem_absolute)} points. For ranking examinees, generalizability as raters "
        f"and tasks were assigned is {number(gstudy.generalizability_as_assigned)}."
    )
    blocks: list[Block] = [
        Text(about),
        _tabulate_components(components, gstudy.method),
        _tabulate_d_study(designs),
    ]
    if (cheapest := report.table("cheapest_design")) is not None:
        blocks.append(_tabulate_cheapest(cheapest))
    if report.can_summarise:
        blocks += _describe_csems(report, gstudy.sizes)
    return Section(title, blocks)


def _tabulate_components(table: pl.DataFrame, method: str) -> Table:
    columns = [
        Column("effect", "Source"),
        Column("df", "df", whole),
        Column("mean_square", "Mean square", number),
        Column("variance", "Variance component", places(3)),
        Column("se", "SE", places(3)),
        Column("percent", "Share", lambda value: percent(value / 100)),
        Column("includes", "Includes"),
    ]
    note = f"By {method.upper()}, in squared points."
    if (table["variance"] < 0).any():
        note += " Negative estimates count as 0."
    return Table.of("G study", table.to_dicts(), columns, note)


def _list_size_columns(table: pl.DataFrame) -> list[Column]:
    return [
        Column(f"n_{facet}", words(facet), short) for facet in pick_prefixed(table.schema, "n_")
    ]


def _tabulate_d_study(table: pl.DataFrame) -> Table:
    differ = (table["generalizability"] - table["generalizability_as_assigned"] > 5e-4).any()
    cuts = pick_prefixed(table.schema, "dependability_at_")
    columns = [
        *_list_size_columns(table),
        Column("absolute_error_variance", "Absolute error variance", places(3)),
        Column("dependability", "Phi", number),
        Column("relative_error_variance", "Relative error variance", places(3)),
        Column("generalizability", "Generalizability", number),
        *([Column("generalizability_as_assigned", "As assigned", number)] if differ else []),
        *(Column(f"dependability_at_{cut}", f"Phi at {cut}", number) for cut in cuts),
        Column("as_run", "As run", yes),
    ]
    rows = table.head(DESIGNS_SHOWN)
    note = "The first columns are the levels that one examinee meets."
    if differ:
        note += " As assigned counts the error of meeting different raters or tasks."
    if table.height > DESIGNS_SHOWN:
        note += f" d_study.csv has all {whole(table.height)} designs."
    return Table.of("D study", rows.to_dicts(), columns, note)


def _tabulate_cheapest(table: pl.DataFrame) -> Table:
    rows = [
        row
        | {"aim": words(row["coefficient"]) + (f" at {row['cut']}" if row["cut"] else "")}
        | {"reached": None if row["reached"] else "Out of reach: this is the best"}
        for row in table.to_dicts()
    ]
    columns = [
        Column("aim", "Coefficient"),
        Column("target", "Target", number),
        *_list_size_columns(table),
        Column("value", "Gives", number),
        Column("cost", "Cost per examinee", short),
        Column("reached", ""),
    ]
    note = "Unless the study gives prices, each score costs 1."
    return Table.of("The cheapest design that reaches the target", rows, columns, note)


def _describe_csems(report: RatingReport, sizes: dict[str, float]) -> list[Block]:
    scored = report.scored.drop_nulls("csem_absolute")
    blocks: list[Block] = []
    if scored.height >= report.minimum:
        y_label = "Absolute CSEM (points)"
        charts = [
            Chart(
                report.g_score_label,
                y_label,
                [_plot_csems(scored, None)],
                title="As run",
                y_range=(0, None),
            )
        ]
        if marks := _plot_projected_csems(report, sizes):
            charts.append(
                Chart(report.g_score_label, y_label, marks, title="Projected", y_range=(0, None))
            )
        reading = "Examinees with the same score can differ widely in error."
        if scored.height > MOST_POINTS:
            reading = "The root mean square of examinees' own CSEMs along the scale."
        blocks.append(Figure("G-theory CSEMs against mean scores", reading, charts))
    reasons = report.scored.filter(pl.col("csem_absolute").is_null())["csem_reason"]
    blocks += [
        Text(f"No CSEM for {counted(n, 'examinee')}: {reason}.")
        for reason, n in reasons.value_counts().sort("csem_reason").rows()
    ]
    return blocks


def _plot_projected_csems(report: RatingReport, sizes: dict[str, float]) -> list[Mark]:
    """The CSEMs of the designs most like the one that was run, whatever their number of raters."""
    table, rater = report.table("projected_csems"), report.details.panel.rater
    if table is None:
        return []
    columns = [f"n_{facet}" for facet in sizes]
    designs = table.drop_nulls("csem_absolute").partition_by(columns, as_dict=True)

    def count_differences(design: tuple[float, ...]) -> int:
        return sum(n != sizes[f] for f, n in zip(sizes, design, strict=True) if f != rater)

    nearest = min(map(count_differences, designs), default=0)
    chosen = [design for design in designs if count_differences(design) == nearest][:CURVES]
    marks = []
    for design in sorted(chosen):
        varied = [
            f"{short(design[place])} \N{MULTIPLICATION SIGN} {facet}"
            for place, facet in enumerate(sizes)
            if design[place] != sizes[facet] or len({other[place] for other in chosen}) > 1
        ]
        marks.append(_plot_csems(designs[design], words(", ".join(varied) or "as run")))
    return marks


def _plot_csems(table: pl.DataFrame, name: str | None) -> Mark:
    """CSEMs against scores: a point for each examinee, or a line through bins if they are many."""
    table = table.select("g_score", "csem_absolute").sort(pl.all())
    if table.height <= MOST_POINTS:
        return Points(table["g_score"].to_numpy(), table["csem_absolute"].to_numpy(), name)
    place = (pl.col("g_score").rank("min") - 1) * BINS // pl.len()  # ties share a bin
    bins = table.group_by(place.alias("bin"), maintain_order=True)
    means = bins.agg(pl.mean("g_score"), (pl.col("csem_absolute") ** 2).mean().sqrt())
    return Line(means["g_score"].to_numpy(), means["csem_absolute"].to_numpy(), name)

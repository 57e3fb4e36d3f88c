"""Classical and G-theory results: Huebner & Skar's Tables 1, 6 and 7, and Figure 2."""

import polars as pl

from ....schemas.errors import counted
from ...formats import ABSENT, number, percent, places, short, whole, words, yes
from ..documents.charts import Chart, Line, Mark, Points
from ..documents.document import Block, Cell, Column, Figure, Section, Table, Text
from ..listing import prefixed
from .subject import MOST_POINTS, RatingReport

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


def describe_agreement(subject: RatingReport) -> Section:
    title, found = "Rater agreement", subject.details.agreement
    pairs, overall, icc = (subject.table(name) for name in ("rater_pairs", "agreement", "icc"))
    if pairs is None or overall is None or icc is None:
        return Section(title, [])
    blocks: list[Block] = []
    if found.sem is not None:
        name = COEFFICIENT_NAMES.get(found.reliability or "", found.reliability)
        blocks.append(
            Text(
                f"The general SEM is {number(found.sem)} points on the rating scale, from {name} "
                f"of {number(found.value)}. It is one figure for all, and counts rater error only."
            )
        )
    raters = pl.concat([pairs["rater_1"], pairs["rater_2"]]).unique(maintain_order=True).to_list()
    blocks.append(_matrix(pairs, raters) if len(raters) <= MOST_IN_MATRIX else _weakest(pairs))
    rows = [
        row | {"statistic": COEFFICIENT_NAMES[row["statistic"]]}
        for row in overall.drop_nulls("value").to_dicts()
        if row["statistic"] in COEFFICIENT_NAMES
    ]
    note = (
        f"Adjacent means within {short(subject.setup.adjacent)} on the scale. The SEM from a "
        "correlation is of one rater's score, and that from alpha of the mean over raters. "
    )
    if found.pooled:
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
    if found.averaged_over:
        note = f"Of each rater's mean over {' and '.join(found.averaged_over)}. {note}"
    blocks.append(Table.of("Intraclass correlations", icc.to_dicts(), columns, note))
    return Section(title, blocks)


def _matrix(pairs: pl.DataFrame, raters: list[str]) -> Table:
    cells: dict[tuple[str, str], Cell] = {}
    figures = pairs.select("rater_1", "rater_2", "spearman", "exact_agreement")
    for first, second, rho, exact in figures.rows():
        low, high = sorted((first, second), key=raters.index)
        cells[low, high], cells[high, low] = number(rho, 3), percent(exact, 0)
    rows = [[one, *(cells.get((one, other), ABSENT) for other in raters)] for one in raters]
    note = "Above the diagonal, Spearman's rho of single ratings; below it, exact agreement."
    return Table("Correlations between raters", ["", *raters], rows, note)


def _weakest(pairs: pl.DataFrame) -> Block:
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


def describe_gstudy(subject: RatingReport) -> Section:
    title, study = "Generalizability theory", subject.details.gstudy
    components, designs = subject.table("components"), subject.table("d_study")
    if study is None or components is None or designs is None:
        return Section(title, [])
    summed = " and ".join(subject.details.summed)
    about = f"The design is {study.design}"
    about += f", on sums over {summed}." if summed else ", on single ratings."
    if study.layout != study.design:
        about += f" An examinee meets it as {study.layout}, and sizes count levels that way."
    about += (
        f" As run, dependability is {number(study.dependability)} and the absolute SEM "
        f"{number(study.sem_absolute)} points. For ranking examinees, generalizability as raters "
        f"and tasks were assigned is {number(study.generalizability_as_assigned)}."
    )
    blocks: list[Block] = [Text(about), _components(components, study.method), _designs(designs)]
    if (cheapest := subject.table("cheapest_design")) is not None:
        blocks.append(_cheapest(cheapest))
    if subject.can_summarise:
        blocks += _csems(subject, study.sizes)
    return Section(title, blocks)


def _components(table: pl.DataFrame, method: str) -> Table:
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


def _sizes(table: pl.DataFrame) -> list[Column]:
    return [Column(f"n_{facet}", words(facet), short) for facet in prefixed(table.schema, "n_")]


def _designs(table: pl.DataFrame) -> Table:
    differ = (table["generalizability"] - table["generalizability_as_assigned"] > 5e-4).any()
    cuts = prefixed(table.schema, "dependability_at_")
    columns = [
        *_sizes(table),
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


def _cheapest(table: pl.DataFrame) -> Table:
    rows = [
        row
        | {"aim": words(row["coefficient"]) + (f" at {row['cut']}" if row["cut"] else "")}
        | {"reached": None if row["reached"] else "Out of reach: this is the best"}
        for row in table.to_dicts()
    ]
    columns = [
        Column("aim", "Coefficient"),
        Column("target", "Target", number),
        *_sizes(table),
        Column("value", "Gives", number),
        Column("cost", "Cost per examinee", short),
        Column("reached", ""),
    ]
    note = "Unless the study gives prices, each score costs 1."
    return Table.of("The cheapest design that reaches the target", rows, columns, note)


def _csems(subject: RatingReport, sizes: dict[str, float]) -> list[Block]:
    scored = subject.scored.drop_nulls("csem_absolute")
    blocks: list[Block] = []
    if scored.height >= subject.minimum:
        y = "Absolute CSEM (points)"
        panels = [Chart(subject.g_score, y, [_mark(scored, None)], "As run", y_range=(0, None))]
        if marks := _projected(subject, sizes):
            panels.append(Chart(subject.g_score, y, marks, "Projected", y_range=(0, None)))
        reading = "Examinees with the same score can differ widely in error."
        if scored.height > MOST_POINTS:
            reading = "The root mean square of examinees' own CSEMs along the scale."
        blocks.append(Figure("G-theory CSEMs against mean scores", reading, panels))
    reasons = subject.scored.filter(pl.col("csem_absolute").is_null())["csem_reason"]
    blocks += [
        Text(f"No CSEM for {counted(n, 'examinee')}: {reason}.")
        for reason, n in reasons.value_counts().sort("csem_reason").rows()
    ]
    return blocks


def _projected(subject: RatingReport, sizes: dict[str, float]) -> list[Mark]:
    """The designs nearest to the one run, those that differ in their raters first."""
    table, rater = subject.table("projected_csems"), subject.details.panel.rater
    if table is None:
        return []
    columns = [f"n_{facet}" for facet in sizes]
    designs = table.drop_nulls("csem_absolute").partition_by(columns, as_dict=True)

    def distance(design: tuple[float, ...]) -> int:
        return sum(n != sizes[f] for f, n in zip(sizes, design, strict=True) if f != rater)

    nearest = min(map(distance, designs), default=0)
    chosen = [design for design in designs if distance(design) == nearest][:CURVES]
    marks = []
    for design in sorted(chosen):
        varied = [
            f"{short(design[place])} \N{MULTIPLICATION SIGN} {facet}"
            for place, facet in enumerate(sizes)
            if design[place] != sizes[facet] or len({own[place] for own in chosen}) > 1
        ]
        marks.append(_mark(designs[design], words(", ".join(varied) or "as run")))
    return marks


def _mark(table: pl.DataFrame, name: str | None) -> Mark:
    table = table.select("g_score", "csem_absolute").sort(pl.all())
    if table.height <= MOST_POINTS:
        return Points(table["g_score"].to_numpy(), table["csem_absolute"].to_numpy(), name)
    place = (pl.col("g_score").rank("min") - 1) * BINS // pl.len()  # ties share a bin
    bins = table.group_by(place.alias("bin"), maintain_order=True)
    means = bins.agg(pl.mean("g_score"), (pl.col("csem_absolute") ** 2).mean().sqrt())
    return Line(means["g_score"].to_numpy(), means["csem_absolute"].to_numpy(), name)

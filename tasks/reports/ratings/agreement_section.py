"""Classical results: Huebner & Skar's Table 1, the ICCs and the general SEM."""

import polars as pl

from ...documents.document import Block, Cell, Column, Section, Table, Text
from ...documents.formats import ABSENT, number, percent, places, short, whole
from .subject import Subject

MOST_IN_MATRIX = 12  # raters
PAIRS_SHOWN = 20
ENOUGH_SHARED = 10  # examinees
NAMES = {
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


def section(subject: Subject) -> Section:
    title, found = "Rater agreement", subject.results.agreement
    pairs, overall, icc = (subject.table(name) for name in ("rater_pairs", "agreement", "icc"))
    if pairs is None or overall is None or icc is None:
        return Section(title, [])
    blocks: list[Block] = []
    if found.sem is not None:
        name = NAMES.get(found.reliability or "", found.reliability)
        blocks.append(
            Text(
                f"The general SEM is {number(found.sem)} points on the rating scale, from {name} "
                f"of {number(found.value)}. It is one figure for all, and counts rater error only."
            )
        )
    raters = pl.concat([pairs["rater_1"], pairs["rater_2"]]).unique(maintain_order=True).to_list()
    blocks.append(_matrix(pairs, raters) if len(raters) <= MOST_IN_MATRIX else _weakest(pairs))
    rows = [
        row | {"statistic": NAMES[row["statistic"]]}
        for row in overall.drop_nulls("value").to_dicts()
        if row["statistic"] in NAMES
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

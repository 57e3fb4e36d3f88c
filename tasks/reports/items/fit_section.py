"""The calibration's record, and how well each item fits the model."""

import polars as pl

from ...documents.charts import Panel, Points, Rule
from ...documents.document import Block, Column, Figure, Section, Table, Text
from ...documents.formats import number, p_value, places, whole, words
from ...items.checks.review import MEAN_SQUARES, POOR_FIT, S_X2_P, S_X2_RMSD, pool_forms
from .subject import BOOKLET, Subject


def section(subject: Subject) -> Section:
    records = [
        {"battery": battery.name, **vars(record), **vars(record.population)}
        | {"converged": "Yes" if record.converged else f"No: {record.reason}"}
        for battery in subject.results.batteries
        if (record := battery.calibration)
    ]
    columns = [
        BOOKLET[0],
        Column("converged", "Converged"),
        Column("examinees", "Examinees", whole),
        Column("iterations", "Iterations", whole),
        Column("n_parameters", "Parameters", whole),
        Column("loglik", "Log-likelihood", places(1)),
        *(Column(key, key.upper(), whole) for key in ("aic", "bic")),
        Column("mean", "Theta mean", number),
        Column("sd", "Theta SD", number),
    ]
    blocks: list[Block] = [Table.of("Calibration", records, columns)] if records else []
    cohorts = [
        {"battery": battery.name, **vars(form)}
        for battery in subject.results.batteries
        if battery.calibration
        for form in battery.calibration.by_form
    ]
    if cohorts:
        blocks.append(Table.of("Each form's population", cohorts, [*BOOKLET, *columns[-2:]]))
    if not records and subject.parameters:
        blocks.append(Text("Every item that counts came from the bank: none was calibrated."))
    items = pool_forms(subject.items)
    shown = items.filter(pl.col("n") >= subject.minimum).drop_nulls("infit")
    if shown.height:
        limits = [Rule(y=limit) for limit in MEAN_SQUARES]
        panels = [
            Panel(
                "p-value (share of maximum)",
                f"{words(name)} mean square (1 expected)",
                [Points(shown["p_value"], shown[name]), *limits],
                x_range=(0, 1),
            )
            for name in ("infit", "outfit")
        ]
        reading = "Items above the upper line are answered more erratically than the model expects."
        blocks.append(Figure("Item fit", reading, panels))
    return Section("Calibration and fit", [*blocks, *_s_x2(subject)])


def _s_x2(subject: Subject) -> list[Block]:
    tested = subject.items.filter(pl.col("n") >= subject.minimum).drop_nulls("s_x2_p")
    if tested.is_empty():
        return []
    worst = tested.with_columns(misfits=POOR_FIT).sort(
        "misfits", "s_x2_rmsd", descending=True, maintain_order=True
    )
    columns = [
        *BOOKLET,
        Column("item_id", "Item"),
        Column("s_x2", "S-X2", places(1)),
        Column("s_x2_df", "df", whole),
        Column("s_x2_p", "p", p_value, lambda p: p < S_X2_P),
        Column("s_x2_rmsd", "RMSD", places(3), lambda gap: gap > S_X2_RMSD),
    ]
    note = (
        "S-X2 compares observed with expected item scores at each raw score, and RMSD is the "
        f"size of the gap. Marked: p below {S_X2_P}, RMSD above {S_X2_RMSD}. All are in items.csv."
    )
    shown = worst.head(max(10, int(worst["misfits"].sum()))).to_dicts()
    return [Table.of("The items that fit least well", shown, columns, note)]

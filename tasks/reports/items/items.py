"""The items: their statistics and curves, the calibration, and their fit."""

from typing import Any

import numpy as np
import polars as pl

from ...formats import number, p_value, percent, places, whole, words
from ...release.result import Battery
from ...release.review import (
    COUNTED,
    MEAN_SQUARES,
    MUCH_MISSING,
    POOR_FIT,
    S_X2_P,
    S_X2_RMSD,
    WEAK_CORRELATION,
    pool_forms,
)
from ...validation.bank import build_items
from ..documents.charts import Bundle, Chart, Line, Points, Rule
from ..documents.document import Block, Column, Figure, Section, Spark, Table, Text
from .report import BATTERY, BOOKLET, ITEM, THETA, ItemReport, add_battery_name, filter_battery

FORMS_NAMED = 5  # in a legend


def _space_thetas(battery: Battery, points: int = 41) -> np.ndarray:
    """Evenly spaced thetas, to four SDs either side of the battery's mean."""
    mean, sd = (battery.prior.mean, battery.prior.sd) if battery.prior else (0, 1)
    return mean + sd * np.linspace(-4, 4, points)


def _compute_curves(report: ItemReport, ids: list[str], theta: np.ndarray) -> np.ndarray:
    """Expected score as a share of the maximum, items by abilities."""
    items = build_items([report.parameters[item] for item in ids])
    return items.mean_and_variance(theta)[0] / (items.categories - 1)[:, None]


def describe_items(report: ItemReport) -> Section:
    """The section on each battery's items: curves, classical statistics and parameters."""
    items, blocks = pool_forms(report.items), []
    for battery in report.result.batteries:
        in_battery = filter_battery(items, battery)
        banked = [item for item in in_battery["item_id"] if item in report.parameters]
        from_bank: dict[str, dict[str, Any]] = {}
        if banked:
            curves = _compute_curves(report, banked, _space_thetas(battery, 17))
            for item, curve in zip(banked, curves, strict=True):
                parameters = report.parameters[item]
                b = ", ".join(map(number, parameters.b))
                from_bank[item] = {
                    "a": parameters.a,
                    "b": b,
                    "c": parameters.c or None,
                    "curve": Spark(curve),
                }
        rows = [row | from_bank.get(row["item_id"], {}) for row in in_battery.to_dicts()]
        blocks += [
            _chart_items(report, battery, in_battery),
            _tabulate_items(report, battery, rows),
        ]
    return Section("Items", blocks)


def _chart_items(report: ItemReport, battery: Battery, items: pl.DataFrame) -> Figure:
    charts, theta = [], _space_thetas(battery, 33)
    if ids := [item for item in items.filter("counts")["item_id"] if item in report.parameters]:
        curves = [Bundle(theta, _compute_curves(report, ids, theta))]
        charts.append(Chart(THETA, "Expected score (share of maximum)", curves, y_range=(0, 1)))
    if (shown := items.filter(pl.col("n") >= report.minimum)).height:
        marks = [Points(shown["p_value"], shown["r_item_rest"]), Rule(y=WEAK_CORRELATION)]
        x_label = "p-value (share of maximum)"
        charts.append(Chart(x_label, "Item-rest correlation (r)", marks, x_range=(0, 1)))
    reading = "Steep curves and high correlations mark the items that tell examinees apart best."
    return Figure(add_battery_name("Item curves and statistics", battery), reading, charts)


def _tabulate_items(report: ItemReport, battery: Battery, rows: list[dict[str, Any]]) -> Table:
    def misfits(value: float) -> bool:
        return not MEAN_SQUARES[0] <= value <= MEAN_SQUARES[1]

    measured = [
        Column("p_value", "p", number),
        Column("r_item_rest", "r", number, lambda r: r < WEAK_CORRELATION),
        Column("omitted", "Omitted", percent, lambda share: share > MUCH_MISSING),
        Column("not_reached", "Not reached", percent, lambda share: share > MUCH_MISSING),
        Column("infit", "Infit", number, misfits),
        Column("outfit", "Outfit", number, misfits),
    ]
    unused = [key for key in ("omitted", "not_reached") if not any(row[key] for row in rows)]
    rows = report.hide_small(rows, "n", *(column.key for column in measured))
    varied = [key for key in ("role", "model") if len({row[key] for row in rows}) > 1]
    rows = [row | {"role": row["role"].replace("_", " ")} for row in rows]
    columns = [
        ITEM,
        Column("subtest", "Subtest"),
        *(Column(key, words(key)) for key in varied),
        Column("n", "n", whole),
        *(column for column in measured if column.key not in unused),
        *(Column(key, key, number) for key in "abc"),
        Column("curve", "Curve"),
    ]
    low, high = map(number, _space_thetas(battery, 2))
    note = (
        "p is the mean score as a share of the maximum and r the correlation with the rest of the "
        "test, over all forms; a, b and c are the bank's slope, difficulty or steps, and guessing. "
        f"Each curve is the expected score, from none to full marks, for theta {low} to {high}. "
        f"Marked: r below {WEAK_CORRELATION}, mean squares outside {MEAN_SQUARES[0]} to "
        f"{MEAN_SQUARES[1]}. {report.explain_hidden(rows)}"
    )
    return Table.of(
        add_battery_name("Item statistics and parameters", battery), rows, columns, note
    )


def chart_information(report: ItemReport, battery: Battery) -> Figure:
    """The figure of test information and standard error against theta, for each form."""
    theta, totals = _space_thetas(battery, 81), {}
    counted_items = filter_battery(report.items, battery).filter(COUNTED).drop_nulls("model")
    for (form,), on_form in counted_items.group_by("form", maintain_order=True):
        if known := [
            report.parameters[item] for item in on_form["item_id"] if item in report.parameters
        ]:
            totals[form] = build_items(known).information(theta)
    scale = report.setup.scale
    cuts = [
        Rule(x=(cut - scale.intercept) / scale.slope, label=name)
        for name, cut in report.ruler.cuts.items()
        if scale
    ]

    def chart_forms(label: str, curves: list[np.ndarray], top: float | None = None) -> Chart:
        lines = [
            Line(theta, y, form and f"Form {form}") for form, y in zip(totals, curves, strict=True)
        ]
        bundle = [Bundle(theta, curves, f"{len(curves)} forms")]
        marks = [*(lines if len(curves) <= FORMS_NAMED else bundle), *cuts]
        return Chart(THETA, label, marks, x_range=(theta[0], theta[-1]), y_range=(0, top))

    title = add_battery_name("Test information and the model's standard error", battery)
    if not totals:
        return Figure(title, "", [])
    errors = [np.maximum(total, 1e-12) ** -0.5 for total in totals.values()]
    best = theta[np.argmax(np.sum([*totals.values()], axis=0))]
    return Figure(
        title,
        f"The test measures most precisely near theta {number(best, 1)}.",
        [
            chart_forms("Information (per squared theta unit)", [*totals.values()]),
            chart_forms("Standard error (theta units)", errors, 5 * float(np.min(errors))),
        ],
    )


def describe_fit(report: ItemReport) -> Section:
    """The section on the calibration's convergence and likelihood, and on item fit."""
    records = [
        {"battery": battery.name, **vars(record), **vars(record.population)}
        | {"converged": "Yes" if record.converged else f"No: {record.reason}"}
        for battery in report.result.batteries
        if (record := battery.calibration)
    ]
    columns = [
        BATTERY,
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
        for battery in report.result.batteries
        if battery.calibration
        for form in battery.calibration.by_form
    ]
    if cohorts:
        blocks.append(Table.of("Each form's population", cohorts, [*BOOKLET, *columns[-2:]]))
    if not records and report.parameters:
        blocks.append(Text("Every item that counts came from the bank: none was calibrated."))
    items = pool_forms(report.items)
    shown = items.filter(pl.col("n") >= report.minimum).drop_nulls("infit")
    if shown.height:
        limits = [Rule(y=limit) for limit in MEAN_SQUARES]
        charts = [
            Chart(
                "p-value (share of maximum)",
                f"{words(name)} mean square (1 expected)",
                [Points(shown["p_value"], shown[name]), *limits],
                x_range=(0, 1),
            )
            for name in ("infit", "outfit")
        ]
        reading = "Items above the upper line are answered more erratically than the model expects."
        blocks.append(Figure("Item fit", reading, charts))
    return Section("Calibration and fit", [*blocks, *_tabulate_s_x2(report)])


def _tabulate_s_x2(report: ItemReport) -> list[Block]:
    tested = report.items.filter(pl.col("n") >= report.minimum).drop_nulls("s_x2_p")
    if tested.is_empty():
        return []
    worst = tested.with_columns(misfits=POOR_FIT).sort(
        "misfits", "s_x2_rmsd", descending=True, maintain_order=True
    )
    columns = [
        *BOOKLET,
        ITEM,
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

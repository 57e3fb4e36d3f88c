"""The examinees as a whole: their scores, precision, levels, conversions and profiles."""

from collections.abc import Iterator

import polars as pl

from ...formats import HIDDEN, hidden_in_line, number, percent, places, whole, words
from ...release.review import LOW_RELIABILITY
from ...tables import collect_streaming, count_by
from ..documents.charts import Bundle, Chart, Line, Rule, compute_histogram
from ..documents.document import Block, Column, Figure, Section, Table, Text
from ..sections import (
    account_for_examinees,
    describe_distribution,
    tabulate_accuracy,
    tabulate_flags,
)
from .items import FORMS_NAMED, chart_information
from .report import (
    BATTERY,
    BOOKLET,
    PILE_AT_AN_END,
    UNSCALED,
    ItemReport,
    add_battery_name,
    filter_battery,
)

TABLE_ROWS = 400  # of raw scores, over all forms
STANDINGS = ("strength", "even", "weakness")


def describe_data(report: ItemReport) -> Section:
    """The section on who was scored, and who took which form."""
    blocks = [account_for_examinees(report.result)]
    counts = {"examinees": "Examinees", "attempted": "Attempted", "items": "Items that count"}
    columns = [*BOOKLET, *(Column(key, name, whole) for key, name in counts.items())]
    blocks.append(Table.of("Who took what", report.forms.to_dicts(), columns))
    return Section("Data", blocks)


def describe_scores(report: ItemReport) -> Section:
    """The distribution of scores, and of each battery's raw scores."""

    def chart_raw_scores() -> Iterator[Chart]:
        for battery, people in report.summarised:
            bars = compute_histogram(people.scores, "raw_score", 1)
            yield Chart("Raw score (points)", "Examinees (%)", [bars], title=battery.name)

    return describe_distribution(report, report.ruler, UNSCALED, PILE_AT_AN_END, chart_raw_scores)


def describe_precision(report: ItemReport) -> Section:
    """The section on each form's reliability and each battery's test information."""
    columns = [
        *BOOKLET,
        Column("attempted", "Examinees", whole),
        *(
            Column(key, words(key), places(3), lambda r: r < LOW_RELIABILITY)
            for key in ("alpha", "marginal_reliability")
        ),
    ]
    rows = report.hide_small(report.forms.to_dicts(), "attempted", "alpha")
    note = (
        "Alpha is for the raw score. Marginal reliability is for theta, from the model. "
        f"Marked: below {LOW_RELIABILITY}. {report.explain_hidden(rows)}"
    )
    blocks: list[Block] = [Table.of("Reliability", rows, columns, note)]
    blocks += [chart_information(report, battery) for battery in report.result.batteries]
    return Section("Reliability and precision", blocks)


def describe_flags(report: ItemReport) -> Section:
    """The count of each flag in each battery."""
    tables = [
        tabulate_flags(
            add_battery_name("Counts of the flags", battery), people.scores, report.result
        )
        for battery, people in report.summarised
    ]
    return Section("Flags", tables)


def describe_cuts(report: ItemReport) -> Section:
    """The section on the conditional SEM and the classification accuracy at each cut."""
    blocks: list[Block] = []
    if (table := report.table("cuts")) is not None:
        columns = [
            *BOOKLET,
            Column("level", "Level"),
            Column("cut", "Cut", report.format_score),
            Column("theta", "Theta", number),
            Column("csem", "CSEM (scale points)", number),
        ]
        note = "The model's standard error for an examinee exactly at the cut."
        blocks.append(Table.of("Conditional SEM at each cut", table.to_dicts(), columns, note))
    if (table := report.table("classification")) is not None:
        table = table.filter(pl.col("n") >= report.minimum)
        if table.height:
            blocks.append(_tabulate_classification(report, table))
    return Section("Cuts and classification", blocks)


def _tabulate_classification(report: ItemReport, table: pl.DataFrame) -> Table:
    if len(report.result.batteries) > 1:
        table = table.with_columns(pl.col("battery").fill_null("Composite"))
    note = (
        "By Rudner's method. Accuracy is the expected share placed where their true score lies; "
        "consistency is the share placed alike by two independent sittings."
    )
    return tabulate_accuracy("Classification accuracy and consistency", table, note, BATTERY)


def describe_conversion(report: ItemReport) -> Section:
    """The section on raw-to-scale conversions and their errors, form by form."""
    title, table = "Raw to scale scores", report.table("raw_to_scale")
    if table is None:
        return Section(title, [])
    is_scaled = report.setup.scale is not None
    score, error = ("scale_score", "csem") if is_scaled else ("theta", "se_theta")
    name, unit = ("Scale score", "scale points") if is_scaled else ("Ability", "theta units")
    charts = []
    for battery in report.result.batteries:
        forms = filter_battery(table, battery).partition_by("form")
        levels = [Rule(y=cut, label=level) for level, cut in report.ruler.cuts.items()]
        for y, label, rules in ((score, name, levels), (error, "CSEM", [])):
            lines = [
                Line(form["raw_score"], form[y], form["form"][0] and f"Form {form['form'][0]}")
                for form in forms
            ]
            if len(lines) > FORMS_NAMED:
                lines = [Bundle([line.x for line in lines], [line.y for line in lines])]
            chart = Chart(
                "Raw score (points)", f"{label} ({unit})", [*lines, *rules], title=battery.name
            )
            if forms:
                charts.append(chart)
    reading = "Each raw score has one reported score, which is least precise at the two ends."
    columns = [
        *BOOKLET,
        Column("raw_score", "Raw score", whole),
        Column("theta", "Theta", number),
        Column("se_theta", "SE", number),
        Column("scale_score", "Scale score", report.format_score),
        Column("csem", "CSEM", number),
        Column("level", "Level"),
    ]
    listed: Block = Text("The tables of all forms are in raw_to_scale.csv.")
    if table.height <= TABLE_ROWS:
        listed = Table.of("Raw-to-scale table", table.to_dicts(), columns)
    return Section(title, [Figure("Conversion and its error", reading, charts), listed])


def describe_profiles(report: ItemReport) -> Section:
    """The section on each battery's scores, and how often it is a strength or a weakness."""
    table = report.tables.get("battery_scores")
    if table is None:
        return Section("Batteries and profiles", [])
    score = "scale_score" if report.setup.scale else "theta"
    figures = table.group_by("battery").agg(
        n=pl.count(score), mean=pl.mean(score), sd=pl.std(score)
    )
    summaries = {row["battery"]: row for row in collect_streaming(figures).to_dicts()}
    counts = {
        (battery, standing): n
        for battery, standing, n in count_by(table, "battery", "standing").rows()
    }
    rows = []
    for battery in report.result.batteries:
        sizes = [counts.get((battery.name, standing), 0) for standing in STANDINGS]
        standings = zip(STANDINGS, sizes, hidden_in_line(sizes, report.minimum), strict=True)
        shares = {
            standing: HIDDEN if hide else n / max(sum(sizes), 1) for standing, n, hide in standings
        }
        rows.append(summaries[battery.name] | shares)
    rows = report.hide_small(rows, "n", "mean", "sd")
    columns = [BATTERY, Column("n", "Scored", whole), Column("mean", "Mean", number)]
    columns += [
        Column("sd", "SD", number),
        *(Column(name, name.title(), percent) for name in STANDINGS),
    ]
    note = (
        "A battery is an examinee's strength or weakness only when its distance from their other "
        f"batteries is more than their personal errors explain. {report.explain_hidden(rows)}"
    )
    return Section("Batteries and profiles", [Table.of("Each battery", rows, columns, note)])

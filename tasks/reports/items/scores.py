"""The examinees as a whole: their scores, precision, levels, conversions and profiles."""

from collections.abc import Iterator

import polars as pl

from ...formats import HIDDEN, hidden_in_line, number, percent, places, whole, words
from ...release.review import LOW_RELIABILITY
from ...tables import collect_streaming, count_by
from ..documents.charts import Bundle, Chart, Line, Rule, histogram
from ..documents.document import Block, Column, Figure, Section, Table, Text
from ..sections import (
    account_for_examinees,
    describe_distribution,
    tabulate_accuracy,
    tabulate_flags,
)
from .items import FORMS_NAMED, chart_information
from .subject import BOOKLET, THETA, ItemReport, titled, within

TABLE_ROWS = 400  # of raw scores, over all forms
STANDINGS = ("strength", "even", "weakness")


def describe_data(subject: ItemReport) -> Section:
    blocks = [account_for_examinees(subject.result)]
    counts = {"examinees": "Examinees", "attempted": "Attempted", "items": "Items that count"}
    columns = [*BOOKLET, *(Column(key, name, whole) for key, name in counts.items())]
    blocks.append(Table.of("Who took what", subject.forms.to_dicts(), columns))
    return Section("Data", blocks)


def describe_scores(subject: ItemReport) -> Section:
    """The distribution of scores, and of each battery's raw scores."""

    def raw_scores() -> Iterator[Chart]:
        for battery, people in subject.summarised:
            bars = histogram(people.scores, "raw_score", 1)
            yield Chart("Raw score (points)", "Examinees (%)", [bars], battery.name)

    reading = "A pile at either end would mean that the test is too easy or too hard for some."
    unscaled = "theta", "Theta", THETA
    return describe_distribution(subject, subject.ruler, unscaled, reading, raw_scores)


def describe_precision(subject: ItemReport) -> Section:
    columns = [
        *BOOKLET,
        Column("attempted", "Examinees", whole),
        *(
            Column(key, words(key), places(3), lambda r: r < LOW_RELIABILITY)
            for key in ("alpha", "marginal_reliability")
        ),
    ]
    rows = subject.hiding(subject.forms.to_dicts(), "attempted", "alpha")
    note = (
        "Alpha is for the raw score. Marginal reliability is for theta, from the model. "
        f"Marked: below {LOW_RELIABILITY}. {subject.hidden_note(rows)}"
    )
    blocks: list[Block] = [Table.of("Reliability", rows, columns, note)]
    blocks += [chart_information(subject, battery) for battery in subject.result.batteries]
    return Section("Reliability and precision", blocks)


def describe_flags(subject: ItemReport) -> Section:
    """The count of each flag in each battery."""
    tables = [
        tabulate_flags(titled("Counts of the flags", battery), people.scores, subject.result)
        for battery, people in subject.summarised
    ]
    return Section("Flags", tables)


def describe_cuts(subject: ItemReport) -> Section:
    blocks: list[Block] = []
    if (table := subject.table("cuts")) is not None:
        columns = [
            *BOOKLET,
            Column("level", "Level"),
            Column("cut", "Cut", subject.scale_score),
            Column("theta", "Theta", number),
            Column("csem", "CSEM (scale points)", number),
        ]
        note = "The model's standard error for an examinee exactly at the cut."
        blocks.append(Table.of("Conditional SEM at each cut", table.to_dicts(), columns, note))
    if (table := subject.table("classification")) is not None:
        table = table.filter(pl.col("n") >= subject.minimum)
        if table.height:
            blocks.append(_classification(subject, table))
    return Section("Cuts and classification", blocks)


def _classification(subject: ItemReport, table: pl.DataFrame) -> Table:
    if len(subject.result.batteries) > 1:
        table = table.with_columns(pl.col("battery").fill_null("Composite"))
    note = (
        "By Rudner's method. Accuracy is the expected share placed where their true score lies; "
        "consistency is the share placed alike by two independent sittings."
    )
    return tabulate_accuracy("Classification accuracy and consistency", table, note, BOOKLET[0])


def describe_conversion(subject: ItemReport) -> Section:
    title, table = "Raw to scale scores", subject.table("raw_to_scale")
    if table is None:
        return Section(title, [])
    is_scaled = subject.setup.scale is not None
    score, error = ("scale_score", "csem") if is_scaled else ("theta", "se_theta")
    name, unit = ("Scale score", "scale points") if is_scaled else ("Ability", "theta units")
    panels = []
    for battery in subject.result.batteries:
        forms = within(table, battery).partition_by("form")
        levels = [Rule(y=cut, label=level) for level, cut in subject.cuts.items()]
        for y, label, rules in ((score, name, levels), (error, "CSEM", [])):
            lines = [
                Line(f["raw_score"], f[y], f["form"][0] and f"Form {f['form'][0]}") for f in forms
            ]
            if len(lines) > FORMS_NAMED:
                lines = [Bundle([line.x for line in lines], [line.y for line in lines])]
            panel = Chart("Raw score (points)", f"{label} ({unit})", [*lines, *rules], battery.name)
            if forms:
                panels.append(panel)
    reading = "Each raw score has one reported score, which is least precise at the two ends."
    columns = [
        *BOOKLET,
        Column("raw_score", "Raw score", whole),
        Column("theta", "Theta", number),
        Column("se_theta", "SE", number),
        Column("scale_score", "Scale score", subject.scale_score),
        Column("csem", "CSEM", number),
        Column("level", "Level"),
    ]
    listed: Block = Text("The tables of all forms are in raw_to_scale.csv.")
    if table.height <= TABLE_ROWS:
        listed = Table.of("Raw-to-scale table", table.to_dicts(), columns)
    return Section(title, [Figure("Conversion and its error", reading, panels), listed])


def describe_profiles(subject: ItemReport) -> Section:
    stored = subject.tables.get("battery_scores")
    if stored is None:
        return Section("Batteries and profiles", [])
    table, score = stored, "scale_score" if subject.setup.scale else "theta"
    figures = table.group_by("battery").agg(
        n=pl.count(score), mean=pl.mean(score), sd=pl.std(score)
    )
    summaries = {row["battery"]: row for row in collect_streaming(figures).to_dicts()}
    counts = {
        (battery, call): n for battery, call, n in count_by(table, "battery", "standing").rows()
    }
    rows = []
    for battery in subject.result.batteries:
        own = [counts.get((battery.name, call), 0) for call in STANDINGS]
        calls = zip(STANDINGS, own, hidden_in_line(own, subject.minimum), strict=True)
        shares = {call: HIDDEN if hide else n / max(sum(own), 1) for call, n, hide in calls}
        rows.append(summaries[battery.name] | shares)
    rows = subject.hiding(rows, "n", "mean", "sd")
    columns = [BOOKLET[0], Column("n", "Scored", whole), Column("mean", "Mean", number)]
    columns += [Column("sd", "SD", number), *(Column(c, c.title(), percent) for c in STANDINGS)]
    note = (
        "A battery is an examinee's strength or weakness only when its distance from their other "
        f"batteries is more than their personal errors explain. {subject.hidden_note(rows)}"
    )
    return Section("Batteries and profiles", [Table.of("Each battery", rows, columns, note)])

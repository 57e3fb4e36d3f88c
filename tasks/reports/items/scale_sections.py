"""The reporting scale: its conversion tables, the error at each cut, levels and profiles."""

import polars as pl

from ...documents.charts import Bundle, Line, Panel, Rule
from ...documents.document import Block, Column, Figure, Section, Table, Text
from ...documents.formats import HIDDEN, number, percent, whole
from ...documents.summaries import collected, tally
from ...documents.suppression import hidden_in_line
from ..sections import accuracy_table
from .item_sections import FORMS_NAMED
from .subject import BOOKLET, Subject, within

TABLE_ROWS = 400  # of raw scores, over all forms
STANDINGS = ("strength", "even", "weakness")


def cuts(subject: Subject) -> Section:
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


def _classification(subject: Subject, table: pl.DataFrame) -> Table:
    if len(subject.results.batteries) > 1:
        table = table.with_columns(pl.col("battery").fill_null("Composite"))
    note = (
        "By Rudner's method. Accuracy is the expected share placed where their true score lies; "
        "consistency is the share placed alike by two independent sittings."
    )
    return accuracy_table("Classification accuracy and consistency", table, note, BOOKLET[0])


def conversion(subject: Subject) -> Section:
    title, table = "Raw to scale scores", subject.table("raw_to_scale")
    if table is None:
        return Section(title, [])
    is_scaled = subject.setup.scale is not None
    score, error = ("scale_score", "csem") if is_scaled else ("theta", "se_theta")
    name, unit = ("Scale score", "scale points") if is_scaled else ("Ability", "theta units")
    panels = []
    for battery in subject.results.batteries:
        forms = within(table, battery).partition_by("form")
        levels = [Rule(y=cut, label=level) for level, cut in subject.cuts.items()]
        for y, label, rules in ((score, name, levels), (error, "CSEM", [])):
            lines = [
                Line(f["raw_score"], f[y], f["form"][0] and f"Form {f['form'][0]}") for f in forms
            ]
            if len(lines) > FORMS_NAMED:
                lines = [Bundle([line.x for line in lines], [line.y for line in lines])]
            panel = Panel("Raw score (points)", f"{label} ({unit})", [*lines, *rules], battery.name)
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


def profiles(subject: Subject) -> Section:
    stored = subject.results.tables.battery_scores
    if stored is None:
        return Section("Batteries and profiles", [])
    table, score = stored.scan(), "scale_score" if subject.setup.scale else "theta"
    figures = table.group_by("battery").agg(
        n=pl.count(score), mean=pl.mean(score), sd=pl.std(score)
    )
    summaries = {row["battery"]: row for row in collected(figures).to_dicts()}
    counts = {(battery, call): n for battery, call, n in tally(table, "battery", "standing").rows()}
    rows = []
    for battery in subject.results.batteries:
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

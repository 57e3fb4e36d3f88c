"""The examinees as a whole: their scores, precision, levels, conversions and profiles."""

import polars as pl

from ....psychometrics.irt.person_fit import rate_for_each
from ...formats import HIDDEN, hidden_in_line, number, percent, places, whole, words
from ...release.review import ITEM_FLAGS, LOW_RELIABILITY, flag_counts
from ...tables import collect_streaming, count_by
from ..documents.charts import Bundle, Chart, Line, Rule, histogram
from ..documents.document import Block, Column, Figure, Section, Table, Text
from ..listing import MUCH_WIDER
from ..sections import accounting, accuracy_table, group_table, too_few
from .items import FORMS_NAMED, information
from .subject import BOOKLET, THETA, ItemReport, titled, within

STATUSES = {
    "scored": "Has a score and a band",
    "not_attempted": "Answered too few items to be scored",
    "not_administered": "Was given none of the items that count",
    "incomplete": "Lacks the responses or the battery that a score needs",
}

TABLE_ROWS = 400  # of raw scores, over all forms
STANDINGS = ("strength", "even", "weakness")


def describe_data(subject: ItemReport) -> Section:
    scores, examinees = subject.results.tables.scores, subject.results.examinees
    blocks = [accounting(scores, examinees, STATUSES)]
    counts = {"examinees": "Examinees", "attempted": "Attempted", "items": "Items that count"}
    columns = [*BOOKLET, *(Column(key, name, whole) for key, name in counts.items())]
    blocks.append(Table.of("Who took what", subject.forms.to_dicts(), columns))
    return Section("Data", blocks)


def describe_scores(subject: ItemReport) -> Section:
    table, scale = subject.results.tables.scores, subject.setup.scale
    if table is None:
        return Section("Scores", [])
    if subject.scored < subject.minimum:
        return Section("Scores", [too_few(subject.scored, subject.minimum)])
    names = table.scan().collect_schema()
    score, label = ("scale_score", "Scale score") if "scale_score" in names else ("theta", "Theta")
    if scale and score == "scale_score":
        bars = histogram(table.scan(), score, 10**-scale.decimals)
        cuts = [Rule(x=cut, label=name) for name, cut in subject.cuts.items()]
        panels = [Chart("Scale score (points)", "Examinees (%)", [bars, *cuts])]
    else:
        panels = [Chart(THETA, "Examinees (%)", [histogram(table.scan(), score)])]
    for battery, people in subject.summarised:
        bars = histogram(people.scores.scan(), "raw_score", 1)
        panels.append(Chart("Raw score (points)", "Examinees (%)", [bars], battery.name))
    reading = "A pile at either end would mean that the test is too easy or too hard for some."
    groups = group_table(table.scan(), subject.setup.grouping, score, label, subject.ruler.levels)
    return Section("Scores", [Figure("Distribution of scores", reading, panels), groups])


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
    blocks += [information(subject, battery) for battery in subject.results.batteries]
    return Section("Reliability and precision", blocks)


def describe_flags(subject: ItemReport) -> Section:
    rate = rate_for_each(subject.setup.scoring.false_alarm_rate, subject.results.flag_tests)
    blocks = []
    for battery, people in subject.summarised:
        table, ratio = people.scores.scan(), pl.col("se_personal") / pl.col("se_theta")
        sums = table.select(
            pl.count("theta"),
            pl.sum("extreme"),
            pl.count("psem_subtest"),
            (ratio >= MUCH_WIDER).sum(),
        )
        scored, extreme, with_subtests, wide = collect_streaming(sums).row(0)
        raised = {"variable_subtests": 0} if with_subtests else {}
        raised |= {"misfit": 0} | flag_counts(table)
        rows = [
            {"what": words(flag), "means": ITEM_FLAGS.get(flag), "n": n}
            | {"chance": rate if flag in ITEM_FLAGS else None}
            for flag, n in raised.items()
        ]
        wider = f"Personal error at least {MUCH_WIDER} times the model's"
        rows.append({"what": "Large personal error", "means": wider, "n": wide})
        rows.append({"what": "Extreme", "means": "Lowest or highest possible score", "n": extreme})
        columns = [
            Column("what", "Flag"),
            Column("means", "Meaning"),
            Column("n", "Examinees", whole),
            Column("share", "Share", percent),
            Column("chance", "Expected by chance", percent),
        ]
        rows = [row | {"share": row["n"] / scored} for row in rows]
        note = (
            "The roster names the flagged examinees. A flag describes the answers, not their cause."
        )
        blocks.append(Table.of(titled("Counts of the flags", battery), rows, columns, note))
    return Section("Flags", blocks)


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
    if len(subject.results.batteries) > 1:
        table = table.with_columns(pl.col("battery").fill_null("Composite"))
    note = (
        "By Rudner's method. Accuracy is the expected share placed where their true score lies; "
        "consistency is the share placed alike by two independent sittings."
    )
    return accuracy_table("Classification accuracy and consistency", table, note, BOOKLET[0])


def describe_conversion(subject: ItemReport) -> Section:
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
    stored = subject.results.tables.battery_scores
    if stored is None:
        return Section("Batteries and profiles", [])
    table, score = stored.scan(), "scale_score" if subject.setup.scale else "theta"
    figures = table.group_by("battery").agg(
        n=pl.count(score), mean=pl.mean(score), sd=pl.std(score)
    )
    summaries = {row["battery"]: row for row in collect_streaming(figures).to_dicts()}
    counts = {
        (battery, call): n for battery, call, n in count_by(table, "battery", "standing").rows()
    }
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

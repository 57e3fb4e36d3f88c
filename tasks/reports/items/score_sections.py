"""The examinees as a whole: who was scored, their scores, and how precise those are."""

import polars as pl

from ....psychometrics.irt.person_fit import rate_for_each
from ...documents.charts import Panel, Rule
from ...documents.document import Block, Column, Figure, Section, Table
from ...documents.formats import percent, places, whole, words
from ...documents.summaries import collected, histogram
from ...examinees.listing import MUCH_WIDER
from ...items.checks.review import FLAGS, LOW_RELIABILITY
from ...release.review import flag_counts
from ..sections import accounting, group_table, too_few
from .item_sections import information
from .subject import BOOKLET, THETA, Subject, titled

STATUSES = {
    "scored": "Has a score and a band",
    "not_attempted": "Answered too few items to be scored",
    "not_administered": "Was given none of the items that count",
    "incomplete": "Lacks the responses or the battery that a score needs",
}


def data(subject: Subject) -> Section:
    scores, examinees = subject.results.tables.scores, subject.results.examinees
    blocks = [accounting(scores, examinees, STATUSES)]
    counts = {"examinees": "Examinees", "attempted": "Attempted", "items": "Items that count"}
    columns = [*BOOKLET, *(Column(key, name, whole) for key, name in counts.items())]
    blocks.append(Table.of("Who took what", subject.forms.to_dicts(), columns))
    return Section("Data", blocks)


def scores(subject: Subject) -> Section:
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
        panels = [Panel("Scale score (points)", "Examinees (%)", [bars, *cuts])]
    else:
        panels = [Panel(THETA, "Examinees (%)", [histogram(table.scan(), score)])]
    for battery, people in subject.summarised:
        bars = histogram(people.scores.scan(), "raw_score", 1)
        panels.append(Panel("Raw score (points)", "Examinees (%)", [bars], battery.name))
    reading = "A pile at either end would mean that the test is too easy or too hard for some."
    groups = group_table(table.scan(), subject.setup.grouping, score, label, subject.ruler.levels)
    return Section("Scores", [Figure("Distribution of scores", reading, panels), groups])


def precision(subject: Subject) -> Section:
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


def flags(subject: Subject) -> Section:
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
        scored, extreme, with_subtests, wide = collected(sums).row(0)
        raised = {"variable_subtests": 0} if with_subtests else {}
        raised |= {"misfit": 0} | flag_counts(table)
        rows = [
            {"what": words(flag), "means": FLAGS.get(flag), "n": n}
            | {"chance": rate if flag in FLAGS else None}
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

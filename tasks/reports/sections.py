"""What every technical report draws on, and the sections that both kinds have."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from ...schemas.errors import counted
from ...schemas.study.items import Scoring
from ...schemas.study.ratings import RatingScoring
from ...schemas.study.shared import ReportSettings, ScaleSettings
from ...schemas.tables.shared import FLAGS, SavedMixture
from ..cache.store import count_rows
from ..formats import (
    GROUPS_SHOWN,
    HIDDEN,
    groups_to_pool,
    hidden_in_line,
    hidden_under_total,
    number,
    percent,
    places,
    whole,
    why_hidden,
    words,
)
from ..groups import group_key, group_name
from ..release.result import Result
from ..release.review import count_flags, count_scored
from ..tables import collect_streaming, count_by
from .audit import AuditedCohort
from .documents.charts import Chart, Rule, compute_histogram
from .documents.document import Block, Cell, Column, Fact, Figure, Heading, Section, Table, Text
from .listing import MUCH_WIDER, Ruler

STATUSES = {
    "scored": "Has a score and a band",
    "not_attempted": "Answered too few items to be scored",
    "not_administered": "Was given none of the items that count",
    "incomplete": "Lacks the responses or the battery that a score needs",
    "not_rated": "Has no rating with a score",
    "not_measurable": "Was rated only where another element, such as the rater, has no measure",
}
MIXTURE_LABELS = {
    "subtest_sd": "SD of ability across subtests (theta units)",
    "task_sd": "SD of ability across tasks (logits)",
    "rater_sd": "SD of a rater's view of one performance (logits)",
    "uneven_sd": "SD of ability on a part that is far out of line",
    "uneven": "Share of parts that are far out of line",
    "chance": "Share of subtests guessed throughout",
    "rapid_guessing": "Share of subtests guessed from some point on",
    "careless": "Share of examinees who are careless",
    "guess": "Chance that a guess is right",
    "erratic_rater": "Share of raters' judgements that are erratic",
}


def _explain_too_few(examinees: int, minimum: int) -> Text:
    return Text(
        f"With {counted(examinees, 'examinee')}, fewer than the minimum group size of {minimum}, "
        "a summary would give away individual results. They are in the roster and the tables."
    )


def account_for_examinees(result: Result) -> Block:
    """The opening of the Data section: how many examinees were read, by their `status`."""
    if result.scores is None:
        return Text(f"{counted(result.examinees, 'examinee')} read. None is scored.")
    return _tabulate_statuses(result.scores)


def _tabulate_statuses(scores: pl.LazyFrame) -> Table:
    counts = dict(count_by(scores, "status").rows())
    total = sum(counts.values())
    rows = [
        [words(status), STATUSES[status], whole(n), percent(n / total)]
        for status, n in sorted(counts.items(), key=lambda entry: entry[0] != "scored")
    ]
    rows.append(["All", "Every examinee read", whole(total), percent(1)])
    headings = ["Status", "Meaning", "Examinees", "Share"]
    return Table("What became of each examinee", headings, rows, text_columns=(0, 1))


@dataclass(frozen=True)
class Grouping:
    """The columns that define the reporting groups, and the smallest group that may be shown."""

    by: tuple[str, ...]
    minimum: int

    @classmethod
    def of(cls, settings: ReportSettings) -> Self:
        """The grouping that [report] sets."""
        return cls(settings.group_by, settings.min_group_size)


def tabulate_groups(
    scores: pl.LazyFrame, grouping: Grouping, score: str, label: str, levels: Sequence[str] = ()
) -> Table:
    """Mean and SD of the column `score`, and the count at each `level`, overall and by group."""
    value, minimum = pl.col(score).cast(pl.Float64), grouping.minimum
    sums = [pl.len().cast(pl.Float64).alias("n"), value.sum().alias("sum")]
    sums += [(value**2).sum().alias("squares")]
    sums += [(pl.col("level") == name).sum().alias(str(n)) for n, name in enumerate(levels)]
    read = [group_key(scores, grouping.by).alias("group"), score, *(["level"] if levels else [])]
    scored = scores.select(read).filter(value.is_not_null())
    groups = collect_streaming(scored.group_by("group").agg(sums)).sort("group")
    names = np.array([group_name(key) for key in groups["group"].to_list()], dtype=object)
    table = groups.drop("group").to_numpy()

    pooled = groups_to_pool(table[:, 0], minimum, GROUPS_SHOWN, interest=table[:, 0])
    names, rows = [*names[~pooled]], table[~pooled]
    if pooled.any():
        names.append(f"{counted(int(pooled.sum()), 'smaller group')}, pooled")
        rows = np.vstack([rows, table[pooled].sum(axis=0)])
    total = table.sum(axis=0)
    cells = [_format_group_row("All examinees", total, hidden_in_line(total[3:], minimum), minimum)]
    if len(rows) > 1:
        hidden = hidden_under_total(rows[:, 3:].astype(int), total[3:], minimum)
        cells += [
            _format_group_row(*group, minimum) for group in zip(names, rows, hidden, strict=True)
        ]
    note = ""
    if pooled.any() or any(HIDDEN in row for row in cells):
        note = f"{why_hidden(minimum)} Groups under {minimum} are pooled, with another if need be."
    headings = [" / ".join(map(words, grouping.by)) or "Group", "Scored", "Mean", "SD", *levels]
    title = f"{label} by {' and '.join(grouping.by)}" if grouping.by else label
    return Table(title, headings, cells, note=note)


def _format_group_row(name: str, sums: np.ndarray, hidden: np.ndarray, minimum: int) -> list[Cell]:
    """One row of cells from `sums`: n, the sum, the sum of squares, then each level's count."""
    n, total, squares, *counts = sums
    if n < minimum:
        return [name, *[HIDDEN] * len(sums)]
    sd = np.sqrt(max(squares - total**2 / n, 0) / (n - 1)) if n > 1 else None
    at_levels = [
        HIDDEN if hide else f"{whole(count)} ({percent(count / n, 0)})"
        for count, hide in zip(counts, hidden, strict=True)
    ]
    return [name, whole(n), number(total / n), number(sd), *at_levels]


def tabulate_accuracy(title: str, classification: pl.DataFrame, note: str, *first: Column) -> Table:
    """Accuracy and consistency at each cut, from `classification`. The columns `first` lead."""
    table = classification.with_columns(
        pl.col("level").fill_null("All levels"), pl.col("error").str.to_titlecase()
    )
    shares = ("accuracy", "false_positive", "false_negative", "consistency")
    columns = [
        *first,
        Column("error", "Errors used"),
        Column("level", "Cut"),
        *(Column(key, words(key), percent) for key in shares),
        Column("kappa", "Kappa", number),
    ]
    return Table.of(title, table.to_dicts(), columns, note)


@dataclass(frozen=True)
class ReportSetup:
    """The settings that the report reads, so that a change to any other leaves it cached."""

    heading: Heading
    scoring: Scoring | RatingScoring
    scale: ScaleSettings | None
    grouping: Grouping


@dataclass(frozen=True)
class Report:
    """What the sections of a technical report draw on. Each kind of study adds its own."""

    setup: ReportSetup
    result: Result
    audits: Sequence[AuditedCohort] = ()

    @property
    def tables(self) -> dict[str, pl.LazyFrame]:
        """The run's tables, by the names under which they are published."""
        return self.result.tables

    @property
    def minimum(self) -> int:
        """The fewest examinees that a figure may describe."""
        return self.setup.grouping.minimum

    @cached_property
    def n_scored(self) -> int:
        """How many examinees have a score."""
        return 0 if self.result.scores is None else count_scored(self.result.scores)

    @property
    def can_summarise(self) -> bool:
        """Whether there are enough scores that a summary gives nobody's away."""
        return self.n_scored >= self.minimum

    def table(self, name: str) -> pl.DataFrame | None:
        """The named table in memory, or None if this run lacks it or it is empty."""
        table = self.tables.get(name)
        return table.collect() if table is not None and count_rows(table) else None


def describe_distribution(
    report: Report,
    ruler: Ruler,
    unscaled: tuple[str, str, str],
    reading: str,
    more_charts: Callable[[], Iterable[Chart]] = list,
    bins: int = 36,
) -> Section:
    """The Scores section: a histogram with the cuts, any more charts, and the table by group.

    Without a scale it shows the column, with the title and axis label, in `unscaled`.
    """
    scores, scale = report.result.scores, report.setup.scale
    if scores is None:
        return Section("Scores", [])
    if not report.can_summarise:
        return Section("Scores", [_explain_too_few(report.n_scored, report.minimum)])
    if "scale_score" in scores.collect_schema():
        column, title, axis = "scale_score", "Scale score", "Scale score (points)"
    else:
        column, title, axis = unscaled
    bars = compute_histogram(scores, column, 10**-scale.decimals if scale else 0, bins)
    cuts = [Rule(x=cut, label=name) for name, cut in ruler.cuts.items()]
    charts = [Chart(axis, "Examinees (%)", [bars, *cuts]), *more_charts()]
    groups = tabulate_groups(scores, report.setup.grouping, column, title, ruler.levels)
    return Section("Scores", [Figure("Distribution of scores", reading, charts), groups])


def tabulate_flags(title: str, scores: pl.LazyFrame, result: Result) -> Table:
    """How many of one battery's examinees have each flag, beside how many would by chance."""
    is_wide = pl.col("se_personal") / pl.col("se_theta") >= MUCH_WIDER
    sums = scores.select(pl.count("theta"), pl.sum("extreme"), pl.count("subtest_p"), is_wide.sum())
    scored, extreme, with_parts, wide = collect_streaming(sums).row(0)
    possible = [flag for flag in FLAGS if with_parts or flag != "variable_subtests"]
    rows = [
        {
            "what": words(flag),
            "means": result.flag_meanings[flag],
            "n": n,
            "chance": result.flag_rate,
        }
        for flag, n in (dict.fromkeys(possible, 0) | count_flags(scores)).items()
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
    what = "ratings" if result.ratings else "answers"
    note = f"The roster names the flagged examinees. A flag describes the {what}, not their cause."
    return Table.of(title, [row | {"share": row["n"] / scored} for row in rows], columns, note)


def state_count(report: Report) -> Fact:
    """The summary's first figure: how many examinees were scored, of those read."""
    read = whole(report.result.examinees)
    return Fact("Examinees scored", whole(report.n_scored), f"of {read} read")


def state_scores(report: Report, level: float | None, unit: str) -> list[Fact]:
    """The mean score, the average band and the share flagged. `unit` is that of theta."""
    scores = report.result.scores
    if scores is None or not report.can_summarise:
        return []
    is_scaled = "scale_score" in scores.collect_schema()
    score, band, digits = ("scale_score", "scale", 1) if is_scaled else ("theta", "theta", 2)
    width = pl.col(f"{band}_upper") - pl.col(f"{band}_lower")
    figures = scores.select(
        mean=pl.mean(score),
        sd=pl.std(score),
        half=pl.when(width.is_finite()).then(width / 2).mean(),
        flagged=(pl.col("flags") != "").sum(),
    )
    mean, sd, half, flagged = collect_streaming(figures).row(0)
    name = "scale score" if is_scaled else unit
    return [
        Fact(f"Mean {name}", number(mean, digits), f"SD {number(sd, digits)}"),
        Fact(
            f"Average {percent(level, 0)} band" if level else "Average band",
            f"\N{PLUS-MINUS SIGN}{number(half, digits)}",
            "scale points" if is_scaled else f"{unit} units",
        ),
        Fact("Flagged", percent(flagged / report.n_scored), counted(flagged, "examinee")),
    ]


def describe_audit(report: Report) -> Section:
    """The section on how often the bands cover the truth in simulated cohorts."""
    audits, band = report.audits, report.setup.scoring.band
    blocks: list[Block] = []
    if audits:
        blocks.append(
            Text(
                f"This study reports the {band} band. Below, examinees of known ability were "
                "simulated on this test, some of them with something going wrong, and each band "
                "was checked against the truth. It shows how the bands stand up to such a cohort, "
                "not that this cohort is like it. The command scoreband audit gives more cohorts, "
                "and the flags' false-alarm and detection rates."
            )
        )
    mixtures = [battery.mixture for battery in report.result.batteries if battery.mixture]
    blocks += [*map(_tabulate_coverage, audits), *map(_tabulate_mixture, mixtures)]
    return Section("Do the bands hold?", blocks)


def _tabulate_coverage(audit: AuditedCohort) -> Table:
    rows = [
        {"group": words(group), "n": max(row.n for row in by_band.values())}
        | {band: row.coverage for band, row in by_band.items()}
        for group, by_band in audit.groups().items()
    ]
    overall = audit.groups()["everyone"]
    for statistic in ("width", "interval_score"):
        figures = {band: getattr(row, statistic) for band, row in overall.items()}
        rows.append(
            {"group": f"Mean {statistic.replace('_', ' ')}", "n": None}
            | {band: number(value, 2) for band, value in figures.items()}
        )
    columns = [Column("group", "Simulated examinees"), Column("n", "n", whole)]
    columns += [Column(band, words(band), percent) for band in audit.bands]
    note = (
        f"The share whose true ability lies in their {percent(audit.level, 0)} band. The interval "
        f"score is the width plus a penalty for misses, in {audit.units}: lower is better."
    )
    return Table.of(audit.title, rows, columns, note)


def _tabulate_mixture(saved: SavedMixture) -> Table:
    rows = [
        {
            "what": MIXTURE_LABELS[name],
            "value": value,
            "source": "Default" if name in saved.defaults else "Estimated",
        }
        for name, value in saved.values.items()
    ]
    columns = [Column("what", "Quantity"), Column("value", "Value", places(3))]
    title = "What the calibrated band allows for" + (f": {saved.battery}" if saved.battery else "")
    note = f"Estimated from {counted(saved.examinees, 'examinee')}." if saved.examinees else ""
    return Table.of(title, rows, [*columns, Column("source", "Source")], note)

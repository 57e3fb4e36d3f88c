"""Lohman and Al-Mahrazi's Tables 1-3 and Figures 1-3, for the programme's own data."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ...formats import number, places, whole
from ...release.result import Battery
from ...sems.scores import PersonTables
from ...tables import collect_streaming
from ..documents.charts import Chart, Line, Moments, batches, density, extent, moments
from ..documents.document import Block, Column, Figure, Section, Subheading, Table, Text
from .subject import ItemReport, within

BY_MODEL = {"psem_item": "Item PSEM", "sem_irt": "IRT SEM", "psem_subtest": "Subtest PSEM"}
CLASSICAL = {
    "sem_jarjoura": "Jarjoura",
    "sem_lord": "Lord",
    "sem_lord_adjusted": "Lord, adjusted",
    "sem_thorndike": "Thorndike",
    "sem_mod_thorndike": "Modified Thorndike",
    "sem_rel_mod_thorndike": "Rel. mod. Thorndike",
}
NAMES = BY_MODEL | CLASSICAL
ITEM_LEVEL = ("psem_item", "sem_irt", "sem_lord", "sem_jarjoura")
SUBTEST_LEVEL = ("psem_subtest", "sem_irt", *[name for name in CLASSICAL if "thorndike" in name])
POINTS = "raw-score points"


def compare_sems(subject: ItemReport) -> Section:
    blocks: list[Block] = []
    for battery, people in subject.summarised:
        blocks += [Subheading(battery.name)] if battery.name else []
        blocks += _battery(subject, battery, people)
    about = Text(
        "A personal standard error of measurement (PSEM) measures how far one examinee's item or "
        "subtest scores lie from what the model expects of them. The IRT SEM is the same for "
        "everyone of the same ability. These are the tables and figures of Lohman and "
        "Al-Mahrazi's paper, for this test, in raw-score points and over all of its forms."
    )
    return Section("Personal standard errors", [about, *blocks] if blocks else [])


@dataclass(frozen=True)
class SemEstimates:
    """Every estimator that has values, with its model (empty for a lone or a classical one)."""

    columns: list[tuple[str, str]]
    moments: Moments

    @property
    def labels(self) -> list[str]:
        return [f"{NAMES[name]} {model}".strip() for name, model in self.columns]


def estimates(models: dict[str, pl.LazyFrame]) -> SemEstimates:
    wanted = [(name, model) for name in BY_MODEL for model in models]
    scans = [models[model].select(pl.col(name).alias(name + model)) for name, model in wanted]
    scans.append(next(iter(models.values())).select(*CLASSICAL))
    found = moments(batches(scans))
    kept = np.flatnonzero(~np.isnan(found.lowest))
    columns = [*wanted, *((name, "") for name in CLASSICAL)]
    lines = (found.lowest[kept], found.highest[kept], found.root_mean_square[kept])
    return SemEstimates(
        [columns[place] for place in kept], Moments(*lines, found.correlations[kept][:, kept])
    )


def _battery(subject: ItemReport, battery: Battery, people: PersonTables) -> list[Block]:
    compared = {model.upper(): tables for model, tables in battery.compared.items()}
    models = {model: tables.sems for model, tables in (compared or {"": people}).items()}
    found = estimates(models)
    known = {name for name, _ in found.columns}
    averages = {model: _averages(sems) for model, sems in models.items()}
    by_subtest = "psem_subtest" in known

    def at_each_score(names: tuple[str, ...]) -> list[Chart]:
        return [
            Chart(
                "Raw score (points)",
                f"Average SEM ({POINTS})",
                [Line(own["raw_score"], own[name], NAMES[name]) for name in names if name in known],
                model,
                y_range=(0, None),
            )
            for model, own in averages.items()
        ]

    shown = ["psem_item", "psem_subtest"] if by_subtest else ["psem_item"]
    return [
        difficulties(within(subject.items, battery).filter(pl.col("n") >= subject.minimum)),
        _summary_table(found),
        _correlation_table(found),
        Figure(
            "Personal SEMs against true score (the paper's Figure 1)",
            "Examinees far above the line answered less consistently than the model expects, "
            "and get a wider band.",
            [panel for name in shown for panel in _scatter(models, name)],
        ),
        Figure(
            "Average item-level SEMs at each raw score (the paper's Figure 2)",
            "Where the model fits, the item PSEM follows the IRT SEM; Lord's lies above both.",
            at_each_score(ITEM_LEVEL),
        ),
        Figure(
            "Average subtest-level SEMs at each raw score (the paper's Figure 3)",
            "The more the subtest PSEM exceeds the IRT SEM, the more scores depend on the subtest.",
            at_each_score(SUBTEST_LEVEL) if by_subtest else [],
        ),
        *([] if by_subtest else [Text("Subtest-level estimates need two subtests or more.")]),
    ]


def difficulties(items: pl.DataFrame) -> Table:
    rows = []
    for (form,), own in items.drop_nulls("p_value").group_by("form", maintain_order=True):
        score = pl.col("p_value") * pl.col("points")
        mean = own.select(score.sum() / pl.sum("points")).item()
        parts = own.group_by("subtest", maintain_order=True).agg(
            pl.sum("points"), p_value=score.sum() / pl.sum("points")
        )
        levels = [("Items", own["p_value"].to_numpy(), mean, False)]
        if parts.height > 1:
            p, points = parts["p_value"].to_numpy(), parts["points"].to_numpy()
            levels.append(("Subtests", p, mean, False))
            levels.append(("Subtests, in raw-score points", points * p, points * mean, True))
        for level, values, centre, is_raw in levels:
            squares = ((values - centre) ** 2).sum()
            row = {"form": form, "level": level, "n": len(values), "squares": squares}
            row["variance"] = squares / (len(values) - 1) if len(values) > 1 else None
            ends = {} if is_raw else {"min": values.min(), "max": values.max(), "mean": mean}
            rows.append(row | ends)
    numbers = {"min": "Min", "max": "Max", "mean": "Average", "variance": "Variance"}
    numbers["squares"] = "Sum of squares"
    columns = [Column("form", "Form"), Column("level", "Level"), Column("n", "Number", whole)]
    columns += [Column(key, name, places(4)) for key, name in numbers.items()]
    note = "Difficulty is the mean score as a share of the maximum: higher is easier."
    return Table.of("Difficulty of items and subtests (the paper's Table 1)", rows, columns, note)


def _summary_table(found: SemEstimates) -> Table:
    own = found.moments
    values = zip(found.labels, own.lowest, own.highest, own.root_mean_square, strict=True)
    return Table(
        "Estimates of the conditional SEM (the paper's Table 2)",
        ["Estimate", "Min", "Max", "Average"],
        [[label, *(number(value, 3) for value in row)] for label, *row in values],
        "The average is the root of the mean error variance. Jarjoura's, the adjusted Lord and "
        "the relative modified Thorndike estimates use this cohort's item means.",
    )


def _correlation_table(found: SemEstimates) -> Table:
    size, r = len(found.labels), found.moments.correlations
    rows = [
        [f"{i + 1}. {label}", *(number(r[i, j], 3) if j < i else "" for j in range(size - 1))]
        for i, label in enumerate(found.labels)
    ]
    headings = ["Estimate", *map(str, range(1, size))]
    return Table("Correlations among the estimates (the paper's Table 3)", headings, rows)


def _averages(sems: pl.LazyFrame) -> pl.DataFrame:
    roots = (pl.col(*NAMES) ** 2).mean().sqrt()
    averages = sems.drop_nulls("raw_score").group_by("raw_score").agg(roots)
    return collect_streaming(averages).sort("raw_score")


def _scatter(models: dict[str, pl.LazyFrame], name: str) -> list[Chart]:
    """The models share their axes, so that they can be compared by eye."""
    scores = [extent(sems, "true_score") for sems in models.values()]
    across = (min(low for low, _ in scores), max(high for _, high in scores))
    tops = (extent(sems, each)[1] for sems in models.values() for each in (name, "sem_irt"))
    up, panels = (0.0, 1.04 * max(tops)), []
    for model, sems in models.items():
        step = (pl.col("true_score") * 50 / (across[1] - across[0])).floor().alias("step")
        means = (pl.mean("true_score"), (pl.col("sem_irt") ** 2).mean().sqrt())
        line = collect_streaming(sems.drop_nulls("true_score").group_by(step).agg(means)).sort(
            "step"
        )
        cloud = density(sems, "true_score", name, across, up)
        marks = [cloud, Line(line["true_score"], line["sem_irt"], "IRT SEM")]
        y_label = f"{NAMES[name]} ({POINTS})"
        panels.append(Chart("True score (points)", y_label, marks, model, across, up))
    return panels

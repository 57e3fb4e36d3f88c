"""Lohman and Al-Mahrazi's Tables 1-3 and Figures 1-3, for the programme's own data."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from ...formats import number, places, whole
from ...release.result import Battery
from ...sems.scores import PersonTables
from ...tables import collect_streaming
from ..documents.charts import (
    Chart,
    Line,
    Moments,
    compute_density,
    compute_moments,
    find_range,
    iterate_batches,
)
from ..documents.document import Block, Column, Figure, Section, Subheading, Table, Text
from .report import ItemReport, filter_battery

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


def compare_sems(report: ItemReport) -> Section:
    """The section that compares the personal SEMs with the IRT and classical ones, by battery."""
    blocks: list[Block] = []
    for battery, people in report.summarised:
        blocks += [Subheading(battery.name)] if battery.name else []
        blocks += _describe_battery(report, battery, people)
    about = Text(
        "A personal standard error of measurement (PSEM) measures how far one examinee's item or "
        "subtest scores lie from what the model expects of them. The IRT SEM is the same for "
        "everyone of the same ability. These are the tables and figures of Lohman and "
        "Al-Mahrazi's paper, for this test, in raw-score points and over all of its forms."
    )
    return Section("Personal standard errors", [about, *blocks] if blocks else [])


@dataclass(frozen=True)
class SemEstimates:
    """The moments of each SEM estimator that has values, in the order of `columns`."""

    columns: list[tuple[str, str]]  # estimator and model; the model is "" if it needs no name
    moments: Moments

    @property
    def labels(self) -> list[str]:
        """Each estimator's name as printed, with its model."""
        return [f"{NAMES[name]} {model}".strip() for name, model in self.columns]


def _summarise_estimates(models: dict[str, pl.LazyFrame]) -> SemEstimates:
    wanted = [(name, model) for name in BY_MODEL for model in models]
    scans = [models[model].select(pl.col(name).alias(name + model)) for name, model in wanted]
    scans.append(next(iter(models.values())).select(*CLASSICAL))
    summary = compute_moments(iterate_batches(scans))
    kept = np.flatnonzero(~np.isnan(summary.lowest))
    columns = [*wanted, *((name, "") for name in CLASSICAL)]
    lines = (summary.lowest[kept], summary.highest[kept], summary.root_mean_square[kept])
    return SemEstimates(
        [columns[place] for place in kept], Moments(*lines, summary.correlations[kept][:, kept])
    )


def _describe_battery(report: ItemReport, battery: Battery, people: PersonTables) -> list[Block]:
    compared = {model.upper(): tables for model, tables in battery.compared.items()}
    models = {model: tables.sems for model, tables in (compared or {"": people}).items()}
    estimates = _summarise_estimates(models)
    known = {name for name, _ in estimates.columns}
    averages = {model: _average_by_raw_score(sems) for model, sems in models.items()}
    by_subtest = "psem_subtest" in known

    def chart_averages(names: tuple[str, ...]) -> list[Chart]:
        return [
            Chart(
                "Raw score (points)",
                f"Average SEM ({POINTS})",
                [
                    Line(by_score["raw_score"], by_score[name], NAMES[name])
                    for name in names
                    if name in known
                ],
                title=model,
                y_range=(0, None),
            )
            for model, by_score in averages.items()
        ]

    shown = ["psem_item", "psem_subtest"] if by_subtest else ["psem_item"]
    return [
        tabulate_difficulties(
            filter_battery(report.items, battery).filter(pl.col("n") >= report.minimum)
        ),
        _tabulate_estimates(estimates),
        _tabulate_correlations(estimates),
        Figure(
            "Personal SEMs against true score (the paper's Figure 1)",
            "Examinees far above the line answered less consistently than the model expects, "
            "and get a wider band.",
            [chart for name in shown for chart in _chart_against_true_score(models, name)],
        ),
        Figure(
            "Average item-level SEMs at each raw score (the paper's Figure 2)",
            "Where the model fits, the item PSEM follows the IRT SEM; Lord's lies above both.",
            chart_averages(ITEM_LEVEL),
        ),
        Figure(
            "Average subtest-level SEMs at each raw score (the paper's Figure 3)",
            "The more the subtest PSEM exceeds the IRT SEM, the more scores depend on the subtest.",
            chart_averages(SUBTEST_LEVEL) if by_subtest else [],
        ),
        *([] if by_subtest else [Text("Subtest-level estimates need two subtests or more.")]),
    ]


def tabulate_difficulties(items: pl.DataFrame) -> Table:
    """The paper's Table 1: the spread of the p-values in `items`, and of subtests, by form."""
    rows = []
    for (form,), on_form in items.drop_nulls("p_value").group_by("form", maintain_order=True):
        score = pl.col("p_value") * pl.col("points")
        mean = on_form.select(score.sum() / pl.sum("points")).item()
        parts = on_form.group_by("subtest", maintain_order=True).agg(
            pl.sum("points"), p_value=score.sum() / pl.sum("points")
        )
        levels = [("Items", on_form["p_value"].to_numpy(), mean, False)]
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


def _tabulate_estimates(estimates: SemEstimates) -> Table:
    summary = estimates.moments
    values = zip(
        estimates.labels, summary.lowest, summary.highest, summary.root_mean_square, strict=True
    )
    return Table(
        "Estimates of the conditional SEM (the paper's Table 2)",
        ["Estimate", "Min", "Max", "Average"],
        [[label, *(number(value, 3) for value in row)] for label, *row in values],
        note="The average is the root of the mean error variance. Jarjoura's, the adjusted Lord "
        "and the relative modified Thorndike estimates use this cohort's item means.",
    )


def _tabulate_correlations(estimates: SemEstimates) -> Table:
    size, r = len(estimates.labels), estimates.moments.correlations
    rows = [
        [f"{i + 1}. {label}", *(number(r[i, j], 3) if j < i else "" for j in range(size - 1))]
        for i, label in enumerate(estimates.labels)
    ]
    headings = ["Estimate", *map(str, range(1, size))]
    return Table("Correlations among the estimates (the paper's Table 3)", headings, rows)


def _average_by_raw_score(sems: pl.LazyFrame) -> pl.DataFrame:
    """The root mean square of each estimator at each raw score."""
    roots = (pl.col(*NAMES) ** 2).mean().sqrt()
    averages = sems.drop_nulls("raw_score").group_by("raw_score").agg(roots)
    return collect_streaming(averages).sort("raw_score")


def _chart_against_true_score(models: dict[str, pl.LazyFrame], name: str) -> list[Chart]:
    """Chart the estimator `name` for each model, on shared axes so that they can be compared."""
    scores = [find_range(sems, "true_score") for sems in models.values()]
    x_range = (min(low for low, _ in scores), max(high for _, high in scores))
    tops = (find_range(sems, column)[1] for sems in models.values() for column in (name, "sem_irt"))
    y_range, charts = (0.0, 1.04 * max(tops)), []
    for model, sems in models.items():
        step = (pl.col("true_score") * 50 / (x_range[1] - x_range[0])).floor().alias("step")
        means = (pl.mean("true_score"), (pl.col("sem_irt") ** 2).mean().sqrt())
        line = collect_streaming(sems.drop_nulls("true_score").group_by(step).agg(means)).sort(
            "step"
        )
        cloud = compute_density(sems, "true_score", name, x_range, y_range)
        marks = [cloud, Line(line["true_score"], line["sem_irt"], "IRT SEM")]
        y_label = f"{NAMES[name]} ({POINTS})"
        charts.append(
            Chart(
                "True score (points)", y_label, marks, title=model, x_range=x_range, y_range=y_range
            )
        )
    return charts

"""Several batteries as one score, with each examinee's profile across them."""

from typing import Any

import numpy as np
import polars as pl

from ...psychometrics.reporting import composite, profile
from ...schemas.errors import STUDY, InputError, Problem, listed
from ...schemas.study.items import CompositeSettings, Scoring
from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.items import PERSON_FIT, SCORES
from ...schemas.tables.shared import FLAGS
from ..cache.store import count_rows, store
from ..cache.task import cached_task
from ..scoring.scale import name_cut_columns
from ..tables import stack_tables
from .calibrated_band import tabulate_composite_band
from .scores import WINDOW_ROWS, PersonTables, tabulate_scores

_STANDINGS = pl.Series(["weakness", "even", "strength", None])


@cached_task("composite")
def combine_batteries(
    people: pl.LazyFrame,
    tables: dict[str, PersonTables],
    weights: dict[str, float],
    scoring: Scoring,
    scale: ScaleSettings | None,
) -> dict[str, pl.LazyFrame | None]:
    """The composite as `scores`, and the batteries' own tables one below another.

    `weights` has every battery, and `tables` those that someone was given. An examinee who lacks
    a weighted battery has no composite, whether or not anyone else took it.
    """
    batteries = {name: tables[name].scores if name in tables else None for name in weights}
    scores, battery_scores = _combine(
        people, batteries, list(weights.values()), scoring.band, scoring.level, scale
    )
    return {
        "scores": scores,
        "battery_scores": battery_scores,
        "sems": _stack_batteries({name: battery.sems for name, battery in tables.items()}),
        "subtests": _stack_batteries({name: battery.subtests for name, battery in tables.items()}),
    }


def weigh_batteries(
    settings: CompositeSettings, batteries: list[str | None]
) -> dict[str | None, float]:
    """Each battery's weight in the composite. Raises InputError if one named is unknown."""
    weights = dict.fromkeys(batteries, 1.0) | settings.weights
    if len(weights) > len(batteries) or not any(weights.values()):
        known = listed(name for name in batteries if name) or "none"
        remedy = f"Give some battery a weight above 0, and name only these: {known}."
        raise InputError(Problem(STUDY, "[composite] weights cannot be used", remedy))
    return weights


def count_weighted(settings: CompositeSettings, batteries: list[str | None]) -> int:
    """How many batteries are in the composite, and so can raise its flags."""
    return sum(map(bool, weigh_batteries(settings, batteries).values()))


def _combine(
    people: pl.LazyFrame,
    batteries: dict[str, pl.LazyFrame | None],
    weights: list[float],
    band: str,
    level: float,
    scale: ScaleSettings | None,
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """The composite's scores and the batteries' scores, built a window of rows at a time."""
    composite_windows: list[pl.LazyFrame] = []
    battery_windows: dict[str, list[pl.LazyFrame]] = {name: [] for name in batteries}
    rows = WINDOW_ROWS // len(batteries)
    for start in range(0, count_rows(people), rows):
        who = people.slice(start, rows).collect()
        taken = {n: s.slice(start, rows).collect() for n, s in batteries.items() if s is not None}
        absent = _make_blank_scores(who, next(iter(taken.values())))
        parts = [taken.get(name, absent) for name in batteries]
        theta, model, personal, lower, upper = (
            _stack_column(parts, name)
            for name in ("theta", "se_theta", "se_personal", "theta_lower", "theta_upper")
        )
        side = np.isinf(upper) * 1 - np.isinf(lower)
        mean = composite(theta, model, personal, side, weights)
        limits = mean.band(level, personal=band == "personal")
        columns = vars(mean) | dict(zip(("theta_lower", "theta_upper"), limits, strict=True))
        weighted = [part for part, weight in zip(parts, weights, strict=True) if weight]
        combined = _add_totals(pl.DataFrame(columns, nan_to_null=True), weighted)
        if band == "calibrated":
            by_battery = dict(zip(batteries, parts, strict=True))
            combined = combined.with_columns(
                tabulate_composite_band(
                    mean.theta, by_battery, weights, level, name_cut_columns(scale)
                )
            )
        standing = profile(theta, personal, side, level)
        calls = np.where(np.isnan(standing.difference), 3, standing.call + 1).T
        standings = {
            name: _STANDINGS.gather(call) for name, call in zip(batteries, calls, strict=True)
        }
        scores = tabulate_scores(who, combined.with_columns(who["person_id"]), SCORES, scale, band)
        composite_windows.append(store(scores.with_columns(profile=_describe_profile(standings))))
        for (name, windows), part, gap in zip(
            battery_windows.items(), parts, standing.difference.T, strict=True
        ):
            part = part.with_columns(
                difference=pl.Series(gap, nan_to_null=True), standing=standings[name]
            )
            windows.append(store(part.insert_column(1, pl.lit(name).alias("battery"))))
    battery_scores = [part for windows in battery_windows.values() for part in windows]
    return stack_tables(composite_windows), stack_tables(battery_scores)


def _make_blank_scores(who: pl.DataFrame, like: pl.DataFrame) -> pl.DataFrame:
    """Empty scores with the columns of `like`, for a battery that nobody was given."""
    blank = who.hstack(like[:, who.width :].clear(who.height))
    return blank.with_columns(
        status=pl.lit("not_administered"),
        n_attempted=pl.col("n_attempted").fill_null(0),
        flags=pl.lit(""),
    )


def _stack_column(parts: list[pl.DataFrame], name: str) -> np.ndarray:
    return np.column_stack([part[name].cast(pl.Float64).to_numpy() for part in parts])


def _add_totals(combined: pl.DataFrame, parts: list[pl.DataFrame]) -> pl.DataFrame:
    """Add status, flags, and the sums of raw scores and error variances. Fit stays null."""
    scored = pl.col("theta").is_not_null()

    def total(name: str, power: int = 1) -> Any:
        return pl.sum_horizontal([part[name] ** power for part in parts], ignore_nulls=False)

    def raised(flag: str) -> pl.Expr:
        anywhere = pl.any_horizontal(part["flags"].str.contains(flag) for part in parts)
        return pl.when(anywhere).then(pl.lit(flag))

    return combined.with_columns(
        *(
            total(name).alias(name)
            for name in ("n_attempted", "raw_score", "max_raw_score", "true_score")
        ),
        *(total(name, 2).sqrt().alias(name) for name in ("sem_irt", "psem_item", "psem_subtest")),
        *(pl.lit(None, pl.Float64).alias(name) for name in PERSON_FIT),
        status=pl.when(scored)
        .then(pl.lit("scored"))
        .when(pl.any_horizontal(part["status"].is_in(["scored", "incomplete"]) for part in parts))
        .then(pl.lit("incomplete"))
        .otherwise(pl.lit("not_attempted")),
        extreme=pl.when(scored).then(pl.col("open_below") | pl.col("open_above")),
        flags=pl.concat_str(map(raised, FLAGS), separator=";", ignore_nulls=True),
    ).with_columns(psem=pl.max_horizontal("psem_item", "psem_subtest"))


def _describe_profile(standings: dict[str, pl.Series]) -> pl.Expr:
    """Such as "strength: verbal; weakness: nonverbal", or "even"; null with a single battery."""
    calls = [
        pl.when(standing != "even").then(standing + f": {name}")
        for name, standing in standings.items()
    ]
    words = pl.concat_str(calls, separator="; ", ignore_nulls=True).replace("", "even")
    has_profile = pl.any_horizontal(standing.is_not_null() for standing in standings.values())
    return pl.when(has_profile).then(words)


def _stack_batteries(tables: dict[str, pl.LazyFrame | None]) -> pl.LazyFrame | None:
    """The batteries' tables one below another, with a column that names the battery."""
    frames = [
        table.select("person_id", pl.lit(name).alias("battery"), pl.exclude("person_id"))
        for name, table in tables.items()
        if table is not None
    ]
    return pl.concat(frames, how="diagonal") if frames else None

"""The reporting scale: scale scores, levels and cuts."""

from typing import Any

import numpy as np
import polars as pl

from ...psychometrics.arrays import Floats
from ...psychometrics.reporting import Scale
from ...schemas.study.load import parse_keywords
from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.shared import SCALE_SCORES


def parse_scale(scale: ScaleSettings | dict[str, Any] | None) -> ScaleSettings | None:
    """The [scale] settings, from a dict if need be. Raises InputError if they are invalid."""
    return parse_keywords(ScaleSettings, scale) if isinstance(scale, dict) else scale


def build_scale(settings: ScaleSettings) -> Scale:
    """The transformation from theta to scale scores that [scale] describes."""
    return Scale(
        slope=settings.slope,
        intercept=settings.intercept,
        lowest=-np.inf if settings.lowest is None else settings.lowest,
        highest=np.inf if settings.highest is None else settings.highest,
        decimals=settings.decimals,
        cuts=tuple(sorted(settings.levels.values())),
    )


def list_levels(settings: ScaleSettings) -> list[str]:
    """The levels' names from the lowest, starting with one for scores below every cut."""
    names = sorted(settings.levels, key=settings.levels.__getitem__)
    return [f"Below {names[0]}", *names] if names else []


def find_cut_thetas(settings: ScaleSettings) -> dict[str, float]:
    """The theta at which each level begins, without a first level that everyone reaches."""
    cuts = zip(list_levels(settings)[1:], build_scale(settings).cut_thetas.tolist(), strict=True)
    return {name: theta for name, theta in cuts if np.isfinite(theta)}


def list_possible_levels(settings: ScaleSettings) -> list[str]:
    """The levels that a score can have, from the lowest."""
    return list_levels(settings)[-len(find_cut_thetas(settings)) - 1 :]


def assign_levels(reported: Floats, settings: ScaleSettings) -> pl.Series:
    """The name of each scale score's level. Null without a score, or without levels."""
    names = pl.Series([*(list_levels(settings) or [None]), None], dtype=pl.String)
    return names.gather(build_scale(settings).level(reported))


def add_scale_scores(scores: pl.DataFrame, settings: ScaleSettings, band: str) -> pl.DataFrame:
    """Adds the reported score, band, level and errors, and the chance of reaching each cut."""
    scale = build_scale(settings)
    theta, lower, upper, model, personal = (
        scores[name].to_numpy()
        for name in ("theta", "theta_lower", "theta_upper", "se_theta", "se_personal")
    )
    reported = scale.report(theta)
    chances = scale.chances(theta, model if band == "model" else personal).T
    by_level = dict(zip(list_levels(settings)[1:], chances, strict=True))
    columns = {
        "scale_score": reported,
        "scale_lower": scale.report(lower),
        "scale_upper": scale.report(upper),
        "level": assign_levels(reported, settings),
        "csem": scale.slope * model,
        "csem_personal": scale.slope * personal,
        **{f"p_{name}": by_level[name] for name in find_cut_thetas(settings)},
    }
    added = pl.DataFrame(columns, nan_to_null=True)
    if settings.decimals == 0 and None not in settings.ends:
        added = added.with_columns(pl.col(SCALE_SCORES).cast(pl.Int64))
    return scores.hstack(added)


def name_cut_columns(scale: ScaleSettings | None) -> dict[str, float]:
    """The theta of each cut, by the column that holds the chance of reaching it."""
    return {f"p_{name}": theta for name, theta in find_cut_thetas(scale).items()} if scale else {}

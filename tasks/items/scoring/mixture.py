"""The stages of an item test's calibrated band."""

import numpy as np
import polars as pl

from ....psychometrics.irt.responses import Responses
from ....psychometrics.mixture import (
    ItemMixture,
    Reported,
    Taken,
    calibrated_band,
    estimate_mixture,
)
from ....psychometrics.mixture.composite import composite_band
from ....schemas.mixture_file import SavedMixture
from ...cache import Stored, stage, store
from ...reported.mixtures import Beside, Chosen, band_columns, chosen, named
from ..forms import read_marks
from .score import Scorer


@stage("mixture")
def item_mixture(
    forms: list[tuple[tuple[Stored, ...], Scorer]], found: Beside, on_banks_scale: bool
) -> Chosen:
    """For one battery, from each form's chunks. A saved mixture must know all its subtests."""
    subtests = sorted({name for _, scorer in forms for name in scorer.booklet.subtests})
    first = forms[0][1]

    def taken(chunks: tuple[Stored, ...], scorer: Scorer) -> Taken:
        codes = [scorer.booklet.scored(read_marks(chunk), "scoring").codes for chunk in chunks]
        return Taken(Responses(np.vstack(codes)), scorer.items, scorer.booklet.subtests)

    return chosen(
        found,
        first.booklet.battery,
        subtests,
        lambda saved: on_banks_scale and set(subtests) <= set(saved.parts),
        lambda: estimate_mixture([taken(*form) for form in forms], first.prior),
    )


@stage("band")
def band_chunk(
    chunk: Stored,
    thetas: Stored,
    sems: Stored,
    scorer: Scorer,
    mixture: SavedMixture,
    level: float,
    cuts: dict[str, float],
) -> Stored:
    """The band is open wherever the personal one in `sems` is."""
    theta, booklet = thetas.read(["theta"]).to_series().to_numpy(), scorer.booklet
    lower, upper = sems.read(["theta_lower", "theta_upper"]).to_numpy().T
    band = calibrated_band(
        booklet.scored(read_marks(chunk), "scoring"),
        scorer.items,
        Reported(theta, np.isinf(upper) * 1 - np.isinf(lower)),
        ItemMixture(**mixture.values),
        booklet.subtests,
        level=level,
        cuts=list(cuts.values()),
    )
    subtests = [name or None for name in np.unique(booklet.subtests).tolist()]
    return store(band_columns(band, named(band.part, subtests), cuts))


def composite_columns(
    theta: np.ndarray,
    parts: dict[str, pl.DataFrame],
    weights: list[float],
    level: float,
    cuts: dict[str, float],
) -> pl.DataFrame:
    """The composite's band and chances, and the likeliest disturbance in a weighted battery."""
    used = {name: part for (name, part), w in zip(parts.items(), weights, strict=True) if w}
    thetas, lower, upper = (
        np.column_stack([part[name].to_numpy() for part in used.values()])
        for name in ("theta", "theta_lower", "theta_upper")
    )
    errors = np.column_stack([part["se_personal"].to_numpy() for part in used.values()])
    band = composite_band(theta, thetas, lower, upper, errors, [w for w in weights if w], level)
    limits = {"theta_lower": band.lower, "theta_upper": band.upper}
    limits |= {name: band.above(cut) for name, cut in cuts.items()}

    doubts = [
        pl.when(part["pattern"] != "consistent").then(part["pattern_probability"])
        for part in used.values()
    ]
    most, undisturbed = pl.max_horizontal(doubts), pl.lit(1.0)
    for part in used.values():
        undisturbed *= part["pattern_probability"]

    def of_likeliest(values: list[pl.Series | pl.Expr]) -> pl.Expr:
        return pl.coalesce(pl.when(d == most).then(v) for d, v in zip(doubts, values, strict=True))

    places = [
        pl.concat_str(pl.lit(name), part["pattern_part"], separator=": ", ignore_nulls=True)
        for name, part in used.items()
    ]
    columns = {
        "pattern": of_likeliest([p["pattern"] for p in used.values()]).fill_null("consistent"),
        "pattern_part": of_likeliest([*places]),
        "pattern_probability": most.fill_null(undisturbed),
    }
    scored = pl.col("theta_lower").is_not_null()
    return pl.DataFrame(limits, nan_to_null=True).with_columns(
        pl.when(scored).then(value).alias(name) for name, value in columns.items()
    )

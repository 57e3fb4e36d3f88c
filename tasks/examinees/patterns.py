"""The calibrated band's likeliest pattern, in a listing and in a roster's words."""

import polars as pl

from ...psychometrics.residuals import z_of

PHRASES = {
    "chance": "Answers{where} look like chance",
    "rapid_guessing": "Later answers{where} look like guesses",
    "careless": "Scattered careless errors",
    "uneven": "Result{where} is far out of line",
    "erratic_rater": "Ratings{where} look erratic",
}
_PREPOSITIONS = {"uneven": " on ", "erratic_rater": " by "}
_DISTURBED = pl.col("pattern") != "consistent"


def pattern_columns(names: pl.Schema) -> list[pl.Expr]:
    """From scores with a calibrated band; null where the answers look consistent."""
    if "pattern_probability" not in names:
        return []
    chance = (100 * pl.col("pattern_probability")).round().clip(1, 99).cast(pl.Int8)
    columns = pl.col("pattern"), pl.col("pattern_part"), chance.alias("pattern_chance")
    return [pl.when(_DISTURBED).then(column) for column in columns]


def widened_by(names: pl.Schema, otherwise: pl.Expr, level: float) -> pl.Expr:
    """A calibrated band against the model's. It counts as wider only where a pattern widens it."""
    if "pattern_probability" not in names:
        return otherwise
    z = z_of(level)
    ratio = (pl.col("theta_upper") - pl.col("theta_lower")) / (2 * z * pl.col("se_theta"))
    return pl.when(_DISTURBED & ratio.is_finite()).then(ratio).otherwise(1.0)


def pattern_in_words(names: pl.Schema) -> pl.Expr:
    """Of a listing, such as "Answers to Analogies look like chance (97%)"; null for none."""
    if "pattern" not in names:
        return pl.lit(None, pl.String)
    phrases = []
    for pattern, phrase in PHRASES.items():
        before, has_part, after = phrase.partition("{where}")
        where = [_PREPOSITIONS.get(pattern, " to ") + pl.col("pattern_part")] if has_part else []
        chance = pl.format("{} ({}%)", pl.lit(after), "pattern_chance")
        text = pl.concat_str(pl.lit(before), *where, chance, ignore_nulls=True)
        phrases.append(pl.when(pl.col("pattern") == pattern).then(text))
    return pl.coalesce(phrases)

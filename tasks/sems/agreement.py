"""Rater agreement: rater pairs, ICCs and the classical SEM."""

import math
from dataclasses import dataclass, field

import polars as pl

from ...psychometrics.agreement import RELIABILITIES, RaterAgreement, rater_agreement
from ...psychometrics.agreement.reliability import SHROUT_FLEISS, find_reliability
from ...psychometrics.arrays import Floats, Ints
from ...psychometrics.gtheory import sum_over
from ...schemas.errors import STUDY, counted, listed, refusal
from ...schemas.study.ratings import AgreementSettings
from ...schemas.tables.ratings import AGREEMENT, ICC, RATER_PAIRS
from ..cache.task import cached_task
from ..calibration.ratings import order_as_first_seen
from ..tables import build_frame, store_checked, store_rows, zip_rows
from ..validation.panel import ID, PERSON, RatingPanel, encode_facets, sort_labels

MOST_PAIRED_RATINGS = 30_000_000
MOSTLY_COMPLETE = 0.8  # the share of scripts that must have every level of an averaged facet


@dataclass(frozen=True)
class AgreementTables:
    """The agreement tables and the classical SEM, or `notes` on why there are none."""

    tables: dict[str, pl.LazyFrame] = field(default_factory=dict)
    reliability: str | None = None  # the name of the coefficient behind `sem`
    value: float | None = None
    sem: float | None = None  # in the points of one rating
    averaged_over: tuple[str, ...] = ()
    pooled: bool = False
    notes: tuple[str, ...] = ()


@cached_task("agreement")
def measure_agreement(
    panel: RatingPanel, settings: AgreementSettings, summed: tuple[str, ...]
) -> AgreementTables:
    """Agreement between raters, the ICCs, and the SEM from the chosen reliability.

    Unless `average_over` is set, a script's score averages over the facets that the G study has
    `summed`, or else over those that raters score together.
    """
    if panel.rater is None:
        return _skip_agreement("No facet is named as `rater` in [ratings].")
    ratings, rater = panel.ratings.collect(), panel.rater
    if ratings.drop("score").is_duplicated().any():
        return _skip_agreement("Some ratings are repeated.")
    per_script = ratings.group_by(ID, *(f for f in panel.facets if f != rater)).len("score")[
        "score"
    ]
    if (per_script.cast(pl.Int64) * (per_script - 1) // 2).sum() > MOST_PAIRED_RATINGS:
        return _skip_agreement(f"There are more than {MOST_PAIRED_RATINGS:,} pairs of ratings.")
    scores, codes, over = ratings["score"].to_numpy(), encode_facets(ratings), settings.average_over
    if over is None:
        over = [f for f in summed if f != rater] or _find_scored_together(scores, codes, rater)
    try:
        agreement = rater_agreement(
            scores, codes, rater, average_over=over, adjacent=settings.adjacent
        )
    except ValueError as error:
        return _skip_agreement(str(error))
    name, notes = settings.reliability, []
    value, sem = agreement.reliability(name), agreement.sem(name)
    if math.isnan(sem):
        value, sem = None, None
        notes.append(f"These ratings give no {name}, so sem_ctt is empty.")
    if agreement.n_incomplete:
        scripts = counted(agreement.n_incomplete, "script score")
        notes.append(f"The ICCs leave out {scripts} that lack a {' or '.join(over)}.")
    tables = {
        "rater_pairs": _tabulate_pairs(agreement, ratings[rater]),
        "icc": store_rows(
            zip_rows({name: getattr(agreement.icc, name) for name in ICC.columns}), ICC
        ),
        "agreement": _tabulate_overall(agreement),
    }
    return AgreementTables(
        tables=tables,
        reliability=name,
        value=value,
        sem=sem,
        averaged_over=tuple(over),
        pooled=agreement.pooled,
        notes=tuple(notes),
    )


def resolve_agreement(panel: RatingPanel, settings: AgreementSettings) -> AgreementSettings:
    """[agreement] with its reliability and facets spelt exactly. Raises InputError."""
    if (name := find_reliability(settings.reliability)) is None:
        what = f"`reliability` is {settings.reliability!r}, which is not known"
        raise refusal(STUDY, what, f"Choose from {listed(RELIABILITIES, 20)}.")
    over = settings.average_over and tuple(
        panel.resolve_facets(settings.average_over, "`average_over`")
    )
    if over and panel.rater in over:
        raise refusal(STUDY, "`average_over` names the raters", "They are what is compared.")
    return settings.model_copy(update={"reliability": name, "average_over": over})


def _skip_agreement(reason: str) -> AgreementTables:
    return AgreementTables(notes=(f"There is no rater agreement and no general SEM. {reason}",))


def _find_scored_together(scores: Floats, codes: dict[str, Ints], rater: str) -> list[str]:
    """The facets, such as criteria, of which a rater nearly always scores every level."""
    others = sorted(codes.keys() - {PERSON, rater}, key=lambda f: (-codes[f].max(), f))
    over: list[str] = []
    for facet in others:
        rest = [f for f in others if f not in (*over, facet)]
        sums = sum_over(scores, codes, [*over, facet], within=rest)
        if sums.n_incomplete <= (1 - MOSTLY_COMPLETE) * len(sums.scores):
            over.append(facet)
    return over


def _tabulate_pairs(agreement: RaterAgreement, raters: pl.Series) -> pl.LazyFrame:
    labels, names = sort_labels(raters), ("rater_1", "rater_2")
    columns = vars(agreement.pairs) | {n: labels.gather(getattr(agreement.pairs, n)) for n in names}
    first, second = (order_as_first_seen(pl.col(name), raters) for name in names)
    # Every statistic is symmetric, so the rater who appears first in the input can lead.
    table = build_frame(columns).with_columns(
        rater_1=pl.when(first < second).then("rater_1").otherwise("rater_2"),
        rater_2=pl.when(first < second).then("rater_2").otherwise("rater_1"),
    )
    return store_checked(table.sort(first, second), RATER_PAIRS)


def _tabulate_overall(agreement: RaterAgreement) -> pl.LazyFrame:
    rows = [
        {"statistic": name, "value": agreement.reliability(name), "sem": agreement.sem(name)}
        for name in RELIABILITIES
        if name not in SHROUT_FLEISS
    ]
    rest = {
        name: v for name, v in agreement.overall.items() if "agreement" in name or "kappa" in name
    }
    for name in ("standardized_alpha", "kendall_w", "mean", "sd_single", "sd_average"):
        rest[name] = getattr(agreement, name)
    return store_rows([*rows, *zip_rows({"statistic": rest, "value": rest.values()})], AGREEMENT)

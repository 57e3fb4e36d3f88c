"""Drift of anchor items: what leaving the drifting ones fixed does to the results."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import scipy

from ....psychometrics.arrays import Floats
from ....schemas.checks import Check, subject_of
from ....schemas.errors import InputError, listed
from ....schemas.study.items import Fitting
from ....schemas.study.shared import ScaleSettings
from ....schemas.tables.items import DRIFT_IMPACT
from ...cache.task import cached_task
from ...calibration.data import CalibrationData
from ...calibration.items import CalibrationPlan
from ...calibration.linking import BankComparison
from ...scoring.scale import build_scale, find_cut_thetas, list_levels
from ...scoring.theta import Scorer, estimate_thetas
from ...tables import stack_if_any, store_rows, zip_rows
from ...validation.bank import ItemParameters, build_bank, read_parameters
from ...validation.forms import Sitting, read_marks
from ..evidence import MATERIAL, Harm
from .item_fit import RECALIBRATE

DISAGREEMENT, FEWEST_TO_DISAGREE = 0.28, 4  # SDs of theta; anchors
CHANCE = 0.001  # of holding sound anchors, all together


@dataclass(frozen=True)
class DriftImpact:
    """The findings on drift, and the share at each level with and without those anchors."""

    checks: list[Check]
    table: pl.LazyFrame | None = None


@cached_task("drift impact")
def judge_drift(
    comparisons: list[BankComparison],
    plan: CalibrationPlan,
    scorers: list[Scorer],
    bank: pl.DataFrame,
    scale: ScaleSettings | None,
) -> DriftImpact:
    """Judge each drifting anchor by rescoring with the drifting ones estimated as new items."""
    drift = stack_if_any(comparison.drift for comparison in comparisons)
    if drift is None:
        return DriftImpact(checks=[])
    forms, fitting = list(zip(plan.sittings, scorers, strict=True)), plan.fitting
    anchors = [*read_parameters(plan.anchors).values()]
    calibrated_on = dict(bank["item_id", "n"].rows())
    # The bank's own parameters are estimates too.
    bank_n = pl.col("item_id").replace_strict(calibrated_on, return_dtype=pl.Float64)
    z = pl.col("displacement").abs() / pl.col("se") / (1 + pl.col("n") / bank_n).sqrt().fill_null(1)
    # Sound anchors wander by more than their SEs say. Unless it moves scores far, a hold must
    # stand out from them.
    wander = (z**2).filter(~pl.col("drifting")).mean().sqrt().clip(1).fill_null(1)
    table = drift.collect().with_columns(z=z, wander=wander)
    drifting = table.filter(pl.col("drifting"))
    checks = _check_anchor_agreement(table.filter(~pl.col("drifting")), forms[0])
    if drifting.is_empty():
        return DriftImpact(checks=checks)
    sound = [anchor for anchor in anchors if anchor.id not in drifting["item_id"]]
    thetas = _rescore_with_sound_anchors(forms, sound, fitting)
    harm = shares = None
    if thetas is not None:
        now, freed = thetas
        touched = np.abs(freed - now) > 0
        harm = Harm.between(now[touched], freed[touched], scale, float(np.nanstd(now)))
        if scale and scale.levels and not forms[0][1].supplied:
            shares = _tabulate_level_shares(now, freed, scale, forms[0][0].booklet.battery)
    # Estimating an item again stirs the scores a little even where their mean stays put.
    matters = harm is None or abs(harm.shift) >= MATERIAL or harm.reaches(2 * MATERIAL)
    is_gross = harm is not None and abs(harm.shift) >= 3 * MATERIAL
    critical_z = -scipy.special.ndtri(CHANCE / 2 / len(anchors))
    for item, n, displacement, evidence, sound_rms_z in drifting[
        "item_id", "n", "displacement", "z", "wander"
    ].rows():
        holds = matters and evidence >= critical_z * (1 if is_gross else sound_rms_z)
        which = "it" if drifting.height == 1 else f"the {drifting.height} drifting anchors"
        effect = (
            f" For {harm.examinees:,} examinees, estimating {which} again {harm}." if harm else ""
        )
        checks.append(
            Check(
                check="drift",
                subject=item,
                verdict="held" if holds else "noted",
                finding=f"Anchor {item} has drifted from the bank by {displacement:+.2f} in "
                f"theta.{effect}",
                examinees=harm.examinees if harm else n,
                likely_cause=f"It has become {'harder' if displacement > 0 else 'easier'}, "
                "or its row is mistyped.",
                remedy=RECALIBRATE,
            )
        )
    return DriftImpact(checks=checks, table=shares)


def _check_anchor_agreement(rest: pl.DataFrame, form: tuple[Sitting, Scorer]) -> list[Check]:
    """Hold if the unflagged anchors scatter widely, as when so many drift that none stands out."""
    rest = rest.filter(pl.col("z") > 0)
    if rest.height < FEWEST_TO_DISAGREE:
        return []
    displacement, z = rest["displacement"].to_numpy(), rest["z"].to_numpy()
    # The SD of true displacements, as in DerSimonian and Laird's (1986) meta-analysis.
    spread = np.sqrt(max((z**2).sum() - len(z), 0) / ((z / displacement) ** 2).sum())
    if (
        spread < DISAGREEMENT * form[1].prior.sd
        or scipy.special.chdtrc(len(z), (z**2).sum()) > 1e-9
    ):
        return []
    gaps = np.abs(displacement - np.median(displacement))
    farthest = rest["item_id"].gather(np.argsort(-gaps)[: max((gaps > 1.25 * spread).sum(), 1)])
    return [
        Check(
            check="anchor_fit",
            subject=subject_of(battery=form[0].booklet.battery),
            verdict="held",
            finding="The anchors disagree with one another about the scale, "
            f"by {spread:.2f} in theta. "
            f"Farthest from the rest are {listed(farthest, 20)}.",
            examinees=int(rest["n"].to_numpy().max()),
            likely_cause="Many have drifted, as when they are known in advance, "
            "or their rows are mistyped.",
            remedy="Check the bank's rows. Then list those that changed under `recalibrate` in "
            "[model].",
        )
    ]


def _rescore_with_sound_anchors(
    forms: list[tuple[Sitting, Scorer]], sound: list[ItemParameters], fitting: Fitting
) -> tuple[Floats, Floats] | None:
    """Everyone's theta as it stands, and with only `sound` fixed. None if that fit fails."""
    fixed = {anchor.id for anchor in sound}
    affected = [s for s, scorer in forms if {item.id for item in scorer.parameters} - fixed]
    data = CalibrationData(affected, lambda booklet: booklet.operational)
    try:
        fit = data.fit(sound, fitting)[0]
    except InputError:
        return None
    if not fit.converged:
        return None
    refitted = read_parameters(build_bank(data.bank_rows(fit, None, sound, fit.population)))
    now, freed = [], []
    for sitting, scorer in forms:
        # A supplied table would hide the drift, since its scores do not follow the bank.
        scorer = scorer.supplying(None)
        mended = replace(scorer, parameters=tuple(refitted.get(i.id, i) for i in scorer.parameters))
        for marks in map(read_marks, sitting.chunks):
            now.append(estimate_thetas(marks, scorer)[0])
            freed.append(now[-1] if mended == scorer else estimate_thetas(marks, mended)[0])
    return np.concatenate(now), np.concatenate(freed)


def _tabulate_level_shares(
    now: Floats, freed: Floats, settings: ScaleSettings, battery: str | None
) -> pl.LazyFrame:
    scale, names = build_scale(settings), list_levels(settings)
    reachable = slice(len(names) - 1 - len(find_cut_thetas(settings)), None)

    def shares(theta: Floats) -> Floats:
        levels = scale.level(scale.report(theta[~np.isnan(theta)]))
        return np.bincount(levels, minlength=len(names))[reachable] / len(levels)

    columns = {
        "level": names[reachable],
        "share_with_drifting": shares(now),
        "share_without_drifting": shares(freed),
    }
    return store_rows(zip_rows(columns, battery=battery), DRIFT_IMPACT)

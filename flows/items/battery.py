"""One battery, from its checked responses to its scores and tables."""

from dataclasses import dataclass, replace

from ...schemas.checks import Check, noted
from ...schemas.study import ItemStudy
from ...tasks.cache import Stored, gather
from ...tasks.release.items.drift import Impact, judge_drift
from ...tasks.release.result import Battery, Tables
from ...tasks.reports.item_analysis import FormFit, booklet_tables, dif_table
from ...tasks.scoring.items import Scorer, supplied_thetas
from ...tasks.sems.calibrated_band import SavedMixtures, item_mixture
from ...tasks.tables import joined_if_any
from ...tasks.validation.forms import Sitting
from ...tasks.validation.plan import Blueprint
from ..steps.reported import reported
from .calibration import Calibrated
from .comparison import compared_models
from .scoring import on, score_sittings
from .screening import Screened


@dataclass(frozen=True)
class Finished:
    battery: Battery
    tables: Tables
    checks: list[Check]


def held(battery: Screened, fit: Calibrated | None) -> Finished:
    """The diagnostics alone."""
    record = fit.fits[0].record if fit and fit.fits else None
    tables = _diagnostics(battery, fit, [None] * len(battery.sittings))
    return Finished(Battery(battery.name, record), tables, [])


def scorers_of(study: ItemStudy, sittings: list[Sitting], fit: Calibrated) -> list[Scorer]:
    scale = study.scale
    scorers = [Scorer.of(s.booklet, fit.parameters, fit.prior, study.scoring) for s in sittings]
    if study.scoring.table and scale:
        supplied = supplied_thetas(study.scoring.table, [s.booklet for s in scorers], scale)
        scorers = [replace(s, supplied=own) for s, own in zip(scorers, supplied, strict=True)]
    return scorers


def scored(
    study: ItemStudy,
    people: Stored,
    battery: Screened,
    fit: Calibrated,
    saved: SavedMixtures,
    batteries: int,
) -> Finished:
    """`batteries` is the number in the test, among which the flags' false alarms are shared."""
    sittings, scale = battery.sittings, study.scale
    scorers, mixture, band_notes = scorers_of(study, sittings, fit), None, ()
    if study.scoring.band == "calibrated":
        forms = [(s.chunks, scorer) for s, scorer in zip(sittings, scorers, strict=True)]
        chosen = item_mixture.labelled(battery=battery.name)(forms, saved, bool(fit.anchors))
        mixture, band_notes = chosen.mixture, chosen.notes
    found = score_sittings(study, people, sittings, scorers, battery.tallies, mixture, batteries)
    difs = [dif_table.labelled(battery=battery.name).submit(people, sittings, d) for d in study.dif]
    record = fit.fits[0].record if fit.fits else None
    fitted: list[FormFit | None] = []
    for scorer, sums in zip(scorers, found.fit_sums, strict=True):
        estimated = tuple(item.id for item in scorer.parameters if item.id in fit.estimated)
        own = record.population_of(scorer.booklet.form) if record and estimated else None
        fitted.append(FormFit(scorer, sums, estimated, own, scale))
    scores, classification = reported(study, found.people.scores, battery.name)
    tables = replace(
        _diagnostics(battery, fit, fitted),
        classification=classification,
        dif=joined_if_any(dif.table for dif in gather(difs)),
    )
    compared, notes = {}, []
    if study.report.compare_models:
        compared, notes = compared_models(study, people, battery.name, sittings, battery.tallies)
    commonest = scorers[sittings.index(max(sittings, key=lambda sitting: sitting.examinees))]
    examinees = replace(found.people, scores=scores)
    summary = Battery(battery.name, record, fit.prior, examinees, compared, mixture, commonest)
    dif_notes = [note for dif in gather(difs) for note in dif.notes]
    checks = [*noted("models", notes), *noted("band", band_notes), *noted("dif", dif_notes)]
    return Finished(summary, tables, checks)


def _diagnostics(battery: Screened, fit: Calibrated | None, fitted: list[FormFit | None]) -> Tables:
    booklets = gather(
        on(booklet_tables, sitting).submit(sitting.booklet, sitting.examinees, tally, own)
        for sitting, tally, own in zip(battery.sittings, battery.tallies, fitted, strict=True)
    )
    comparisons = fit.comparisons if fit else []
    return Tables(
        **{name: joined_if_any(getattr(b, name) for b in booklets) for name in vars(booklets[0])},
        options=joined_if_any(keys.options for keys in battery.keys),
        linking=joined_if_any(comparison.linking for comparison in comparisons),
        drift=joined_if_any(comparison.drift for comparison in comparisons),
    )


def drift_impact(study: ItemStudy, plan: Blueprint, battery: Screened, fit: Calibrated) -> Impact:
    """A finding on each drifting anchor, by what leaving it fixed does to the scores."""
    drift = joined_if_any(comparison.drift for comparison in fit.comparisons)
    if fit.failed or drift is None:
        return Impact([])
    counted = [sitting.counted() for sitting in battery.sittings]
    forms = list(zip(counted, scorers_of(study, battery.sittings, fit), strict=True))
    calibrated_on = dict(plan.bank.read(["item_id", "n"]).rows())
    return judge_drift.labelled(battery=battery.name)(
        drift,
        forms,
        list(fit.anchors.values()),
        {item: calibrated_on[item] for item in fit.anchors},
        study.model.fitting,
        study.scale,
    )

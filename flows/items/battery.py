"""One battery, from its checked responses to its scores and tables."""

from dataclasses import dataclass, replace

from ...schemas.study import ItemStudy
from ...tasks.cache import Stored, gather
from ...tasks.items.analysis.dif import dif_table
from ...tasks.items.analysis.key_check import KeyFindings, check_keys
from ...tasks.items.analysis.statistics import Fitted, booklet_tables
from ...tasks.items.calibration.drift_impact import drift_impact
from ...tasks.items.forms import Sitting
from ...tasks.items.inputs.supplied_table import supplied_thetas
from ...tasks.items.results import Battery, Tables
from ...tasks.items.scoring.mixture import item_mixture
from ...tasks.items.scoring.score import Scorer
from ...tasks.reported.mixtures import Beside
from ...tasks.tables import joined_if_any
from ..steps.reported import reported
from .calibration import Calibrated
from .comparison import compared_models
from .scoring import on, score_sittings, tallies


@dataclass(frozen=True)
class Checked:
    """A battery whose responses have been counted and whose keys have been checked."""

    name: str | None
    sittings: list[Sitting]
    tallies: list[list[Stored]]
    keys: list[KeyFindings]


@dataclass(frozen=True)
class Finished:
    battery: Battery
    tables: Tables
    notes: list[str]


def checked(study: ItemStudy, name: str | None, sittings: list[Sitting]) -> Checked:
    tallied = tallies(sittings)
    keys = gather(
        on(check_keys, sitting).submit(sitting.booklet, own, study.key_check.accept)
        for sitting, own in zip(sittings, tallied, strict=True)
    )
    return Checked(name, sittings, tallied, keys)


def held(battery: Checked, fit: Calibrated | None) -> Finished:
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
    study: ItemStudy, people: Stored, battery: Checked, fit: Calibrated, saved: Beside
) -> Finished:
    sittings, scale = battery.sittings, study.scale
    scorers, mixture, band_notes = scorers_of(study, sittings, fit), None, ()
    if study.scoring.band == "calibrated":
        forms = [(s.chunks, scorer) for s, scorer in zip(sittings, scorers, strict=True)]
        chosen = item_mixture.labelled(battery=battery.name)(forms, saved, bool(fit.anchors))
        mixture, band_notes = chosen.mixture, chosen.notes
    found = score_sittings(study, people, sittings, scorers, battery.tallies, mixture)
    difs = [dif_table.labelled(battery=battery.name).submit(people, sittings, d) for d in study.dif]
    record = fit.fits[0].record if fit.fits else None
    fitted: list[Fitted | None] = []
    for scorer, sums in zip(scorers, found.fit_sums, strict=True):
        estimated = tuple(item.id for item in scorer.parameters if item.id in fit.estimated)
        own = record.population_of(scorer.booklet.form) if record and estimated else None
        fitted.append(Fitted(scorer, sums, estimated, own, scale))
    scores, classification = reported(study, found.people.scores, battery.name)
    tables = replace(
        _diagnostics(battery, fit, fitted),
        classification=classification,
        drift_impact=_impact(study, found.people.scores, sittings, scorers, fit),
        dif=joined_if_any(dif.table for dif in gather(difs)),
    )
    compared, notes = {}, []
    if study.report.compare_models:
        compared, notes = compared_models(study, people, battery.name, sittings, battery.tallies)
    commonest = scorers[sittings.index(max(sittings, key=lambda sitting: sitting.examinees))]
    examinees = replace(found.people, scores=scores)
    summary = Battery(battery.name, record, fit.prior, examinees, compared, mixture, commonest)
    notes += band_notes
    return Finished(summary, tables, [*notes, *(n for dif in gather(difs) for n in dif.notes)])


def _diagnostics(battery: Checked, fit: Calibrated | None, fitted: list[Fitted | None]) -> Tables:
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


def _impact(
    study: ItemStudy,
    scores: Stored,
    sittings: list[Sitting],
    scorers: list[Scorer],
    fit: Calibrated,
) -> Stored | None:
    drifting = {item for comparison in fit.comparisons for item in comparison.drifting}
    if not (drifting and study.scale and study.scale.levels) or study.scoring.table:
        return None
    moving = drifting | fit.estimated.keys()
    affected = [
        (sitting.counted(), scorer)
        for sitting, scorer in zip(sittings, scorers, strict=True)
        if moving & {item.id for item in scorer.parameters}
    ]
    sound = [anchor for anchor in fit.anchors.values() if anchor.id not in drifting]
    stage = drift_impact.labelled(battery=sittings[0].booklet.battery)
    return stage(scores, affected, sound, study.model.fitting, study.scale)

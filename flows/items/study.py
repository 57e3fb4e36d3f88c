"""A whole item test: validate, check the keys, calibrate, score, SEMs, report."""

from dataclasses import replace

from ...schemas.study import ItemStudy
from ...tasks.cache import Stored
from ...tasks.items import record
from ...tasks.items.bank import not_recalibrated, updated_bank, written_keys
from ...tasks.items.inputs.plan import Plan
from ...tasks.items.results import Results, Tables
from ...tasks.items.scoring.composite import battery_weights, by_battery, combine
from ...tasks.items.summary import outcome_of
from ...tasks.reported.mixtures import beside, mixture_file
from ...tasks.runs.outcome import Outcome
from ...tasks.tables import joined_if_any
from ..steps.reported import norm_table, reported
from ..steps.rescoring import check_named_runs, compared, with_rescore
from . import battery
from .calibration import calibrated
from .checking import check_norms, validated
from .reports import reports


def stages(study: ItemStudy) -> Outcome:
    plan, cohort = validated(study)
    check_norms(study, plan)
    saved = beside(study)
    kept = record.input_files(cohort.people, plan.forms, cohort.chunks, plan.bank)
    check_named_runs(study, kept)
    batteries = [
        battery.checked(study, name, sittings)
        for name in plan.batteries
        if (sittings := cohort.sittings(plan, name, study.missing))
    ]
    keys = [findings for each in batteries for findings in each.keys]
    miskeyed = any(findings.holds for findings in keys)
    calibrations = [
        None if miskeyed else calibrated(plan, b.sittings, study.model) for b in batteries
    ]
    fits = [fit for each in calibrations if each for fit in each.fits]
    comparisons = [found for each in calibrations if each for found in each.comparisons]
    holds = tuple(hold for step in (*keys, *fits) for hold in step.holds)
    finished = [
        battery.held(each, fit)
        if holds or fit is None
        else battery.scored(study, cohort.people, each, fit, saved)
        for each, fit in zip(batteries, calibrations, strict=True)
    ]
    tables = Tables(
        **{
            name: joined_if_any(getattr(f.tables, name) for f in finished)
            for name in vars(Tables())
        }
    )
    bank_notes = []
    if not holds:
        estimated = [fit.rows for fit in fits]
        bank = updated_bank(plan.bank, estimated, written_keys(plan.forms))
        bank_notes = not_recalibrated(plan.bank, estimated, study.model.recalibrate)
        tables = _with_examinees(study, plan, cohort.people, finished, replace(tables, bank=bank))
        norms = norm_table(study)
        kept |= record.scoring_files({f.battery.name: f.battery.prior for f in finished}, norms)
        if used := [f.battery.mixture for f in finished if f.battery.mixture]:
            kept["bank.mixture.json"] = mixture_file("items", saved, used)
    rescore = compared(study, tables.published, kept)
    steps = (*keys, *filter(None, calibrations), *fits, *comparisons, *finished, rescore)
    notes = dict.fromkeys([*(note for step in steps for note in step.notes), *bank_notes])
    results = Results(
        cohort.people.rows or 0, tables, tuple(f.battery for f in finished), holds, tuple(notes)
    )
    return with_rescore(outcome_of(results, reports(study, results, rescore)), rescore, kept)


def _with_examinees(
    study: ItemStudy, plan: Plan, people: Stored, finished: list[battery.Finished], tables: Tables
) -> Tables:
    own = {each.battery.name or "": each.battery.people for each in finished if each.battery.people}
    if len(plan.batteries) == 1:
        return replace(tables, **vars(*own.values()))
    weights = battery_weights(study.composite, plan.batteries)
    combined = combine(
        people,
        {name: own[name].scores if name in own else None for name in plan.batteries if name},
        [weights[name] for name in plan.batteries],
        study.scoring.band,
        study.scoring.level,
        study.scale,
    )
    scores, classification = reported(study, combined.scores)
    subtests = {name: each.subtests for name, each in own.items() if each.subtests}
    return replace(
        tables,
        scores=scores,
        battery_scores=combined.battery_scores,
        sems=by_battery({name: each.sems for name, each in own.items()}),
        subtests=by_battery(subtests) if subtests else None,
        classification=joined_if_any([tables.classification, classification]),
    )

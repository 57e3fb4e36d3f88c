"""A whole item test: validate, screen, calibrate, score, SEMs, report."""

from dataclasses import replace

from ...psychometrics.irt.person_fit import rate_for_each
from ...schemas.checks import noted
from ...schemas.study import ItemStudy
from ...tasks.cache import Stored
from ...tasks.release.result import ItemResults, Outcome, Tables, outcome_of
from ...tasks.release.review import review_item_tables
from ...tasks.release.runs import record_responses, record_scoring
from ...tasks.sems.calibrated_band import load_mixtures, mixture_file
from ...tasks.sems.composite import battery_weights, by_battery, combine, count_weighted
from ...tasks.tables import joined_if_any
from ...tasks.validation.bank import not_recalibrated, updated_bank, written_keys
from ...tasks.validation.plan import Blueprint
from ..steps.release import consult_history, with_checks
from ..steps.reported import norm_table, reported
from ..steps.rescoring import check_named_runs, compared, runs_folder, with_rescore
from . import battery
from .calibration import calibrated
from .checking import check_norms, validated
from .reports import reports
from .screening import screen_test


def stages(study: ItemStudy) -> Outcome:
    plan, cohort = validated(study)
    check_norms(study, plan)
    saved = load_mixtures(study)
    kept = record_responses(cohort.people, plan.forms, cohort.chunks, plan.bank)
    check_named_runs(study, kept)
    history = consult_history(study, kept, runs_folder())
    gate = history.gate
    batteries, findings = screen_test(study, plan, cohort, history)
    # Wrong data are not calibrated. Drift is, since the calibration shows what it costs.
    is_sound = all(hold.check == "drift" for hold in gate.holds(findings))
    fits = [calibrated(plan, b.sittings, study.model) if is_sound else None for b in batteries]
    impacts = []
    for each, fit in zip(batteries, fits, strict=True):
        if fit:
            impacts.append(battery.drift_impact(study, plan, each, fit))
            findings += [*fit.checks, *impacts[-1].checks]
    is_held = bool(gate.holds(findings))
    weighted = count_weighted(study.composite, plan.batteries)
    finished = [
        battery.held(each, fit)
        if is_held or fit is None
        else battery.scored(study, cohort.people, each, fit, saved, weighted)
        for each, fit in zip(batteries, fits, strict=True)
    ]
    joined = {
        name: joined_if_any(getattr(f.tables, name) for f in finished) for name in vars(Tables())
    }
    tables = replace(Tables(**joined), drift_impact=joined_if_any(own.table for own in impacts))
    findings += [check for each in finished for check in each.checks]
    if not is_held:
        estimated = [own.rows for fit in fits if fit for own in fit.fits]
        bank = updated_bank(plan.bank, estimated, written_keys(plan.forms))
        findings += noted("bank", not_recalibrated(plan.bank, estimated, study.model.recalibrate))
        tables = _with_examinees(study, plan, cohort.people, finished, replace(tables, bank=bank))
        norms = norm_table(study)
        kept |= record_scoring({f.battery.name: f.battery.prior for f in finished}, norms)
        if used := [f.battery.mixture for f in finished if f.battery.mixture]:
            kept["bank.mixture.json"] = mixture_file("items", saved, used)
        scores = [(f.battery.name, f.battery.people.scores) for f in finished if f.battery.people]
        rate = rate_for_each(study.scoring.false_alarm_rate, weighted)
        findings += review_item_tables(tables, scores, rate, study.report.min_group_size)
        findings += gate.unused(findings)
    rescore = compared(study, tables.published, kept)
    checks = tuple(gate.decide([*findings, *rescore.checks]))
    summaries = tuple(each.battery for each in finished)
    results = ItemResults(cohort.people.rows or 0, tables, summaries, checks, weighted)
    outcome = with_rescore(outcome_of(results, reports(study, results, rescore)), rescore, kept)
    return with_checks(outcome, checks, gate)


def _with_examinees(
    study: ItemStudy,
    plan: Blueprint,
    people: Stored,
    finished: list[battery.Finished],
    tables: Tables,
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

"""An item test, from its files to what is published. Start reading at `run_item_test`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from ..psychometrics.irt.person_fit import sidak_rate
from ..schemas.checks import Check, not_run, noted
from ..schemas.errors import InputError, raise_if_any
from ..schemas.study import ItemStudy
from ..schemas.tables.shared import SavedMixture
from ..tasks.cache.store import count_rows
from ..tasks.cache.task import unmapped
from ..tasks.calibration.items import ItemCalibration, calibrate_items, plan_calibration
from ..tasks.calibration.new_bank import calibrate_field_test, update_bank
from ..tasks.release.history import History, check_against_history, consult_history
from ..tasks.release.items.completeness import check_bank_rows, check_estimates
from ..tasks.release.items.drift import judge_drift
from ..tasks.release.items.screen import ScreenedBattery, Screening, compare_anchors, screen_test
from ..tasks.release.publish import Publication
from ..tasks.release.record import record_marks, record_scoring, record_test
from ..tasks.release.result import Battery, Result, collect_tables
from ..tasks.release.runs import Output, Run
from ..tasks.reports.item_analysis import FormFit, find_dif, tabulate_form
from ..tasks.scoring.items import plan_scoring, score_thetas
from ..tasks.scoring.reported import read_norm_table
from ..tasks.scoring.theta import Scorer
from ..tasks.sems.calibrated_band import (
    SavedMixtures,
    find_item_mixture,
    load_mixtures,
    record_mixtures,
)
from ..tasks.sems.composite import combine_batteries, count_weighted, weigh_batteries
from ..tasks.sems.items import ChunkSems, compute_classical_sems, compute_sems, find_flag_cuts
from ..tasks.sems.scores import PersonTables, assemble_scores
from ..tasks.validation.bank import read_parameters
from ..tasks.validation.forms import Sitting, for_each_chunk, group_by_sitting, split_into_chunks
from ..tasks.validation.plan import Blueprint, plan_test
from ..tasks.validation.responses import (
    Cohort,
    find_keys_among_codes,
    find_response_problems,
    validate_responses,
)
from .ending import conclude, finish_scores

COMPARED_MODELS = ("1pl", "2pl", "3pl")
Tables = dict[str, pl.LazyFrame | None]


def run_item_test(study: ItemStudy, runs: Path) -> Publication:
    """Validate, screen, calibrate, score and report. `runs` holds the earlier runs."""
    blueprint, cohort = validate_test(study)
    marks = record_marks.submit(cohort.chunks)
    norms, mixtures = read_norm_table(study, blueprint.batteries), load_mixtures(study)
    history = consult_history(study, runs)
    screened, findings = screen_test(blueprint, cohort, study.missing, Screening.of(study))
    record = record_test(blueprint, cohort) | marks.result()
    findings = [*check_inputs(study, blueprint, cohort, history, record), *findings]

    # Wrong data are not calibrated. Drift is, since the calibration shows what it costs.
    calibrated: list[CalibratedBattery] = []
    if all(hold.check == "drift" for hold in history.gate.holds(findings)):
        calibrated = [calibrate_battery(study, blueprint, own.sittings) for own in screened]
        findings += [found for battery in calibrated for found in battery.findings]
    if history.gate.holds(findings):
        held = collect_held(cohort, screened, calibrated)
        return conclude(study, held, findings, record, history)

    shared = ItemInput(
        study=study,
        blueprint=blueprint,
        cohort=cohort,
        history=history,
        norms=norms,
        mixtures=mixtures,
    )
    scored = [score_battery(shared, *own) for own in zip(screened, calibrated, strict=True)]
    estimated = [rows for battery in calibrated for rows in battery.estimated]
    new_bank = update_bank(blueprint, estimated, study.model.recalibrate)
    result = collect_scored(shared, scored, new_bank.bank)
    findings += [*(found for battery in scored for found in battery.findings), new_bank.checks]
    record |= record_scoring({own.name: own.prior for own in result.batteries}, norms)
    record |= record_mixtures("items", mixtures, [own.mixture for own in result.batteries])
    return conclude(study, result, findings, record, history)


def validate_test(study: ItemStudy) -> tuple[Blueprint, Cohort]:
    """Read the items, bank and responses. One InputError has the faults of all three."""
    model, source = study.model, study.responses
    try:
        blueprint = plan_test(
            study.items or source, model.bank, model.type, model.recalibrate, study.key_check.accept
        )
        weigh_batteries(study.composite, blueprint.batteries)
        if "D" in model.model_fields_set:
            blueprint.require_metric(model.D)
        raise_if_any(find_keys_among_codes(source, blueprint.forms))
    except InputError as error:
        more = find_response_problems(source, study.items, has_bank=bool(model.bank))
        raise InputError(*error.problems, *more) from None
    return blueprint, validate_responses(source, items=blueprint.sheets, full_output=True)


def check_inputs(
    study: ItemStudy,
    blueprint: Blueprint,
    cohort: Cohort,
    history: History,
    record: Mapping[str, Output],
) -> list[list[Check]]:
    """The findings on the files as wholes: against earlier runs, and against each other."""
    findings = [check_against_history(Run.under_way(study, record), history)]
    if study.model.bank:
        findings.append(check_bank_rows(blueprint.bank, next(iter(history.released), None)))
    if len(study.responses.file) > 1 and not cohort.files:
        findings.append([not_run("file_fit", "In long files, one examinee can be in several.")])
    return findings


@dataclass(frozen=True)
class CalibratedBattery:
    """One battery's items on their scale. It has no `scorers` if the calibration failed."""

    calibration: ItemCalibration
    is_anchored: bool
    scorers: list[Scorer]  # one for each form
    estimated: list[pl.DataFrame]  # new rows for the bank
    tables: list[Tables]
    findings: list[list[Check]]


def calibrate_battery(
    study: ItemStudy, blueprint: Blueprint, sittings: list[Sitting]
) -> CalibratedBattery:
    """Check the anchors, calibrate the new items onto their scale, and then the field test."""
    plan, link = plan_calibration(sittings, blueprint, study.model), study.model.link
    free, comparisons = compare_anchors(plan)
    calibration = plan.from_bank or calibrate_items(
        plan.sittings,
        bank=plan.anchors,
        prior=plan.prior,
        free=None if link == "fixed" else free,
        link=link,
        **dict(plan.fitting),
    )
    bank, prior, estimated, scorers = calibration.bank, calibration.prior, [calibration.rows], []
    tables: list[Tables] = [{"linking": own.linking, "drift": own.drift} for own in comparisons]
    findings = [calibration.checks, *(own.checks for own in comparisons), plan.checks]
    if not calibration.failed:
        booklets = [sitting.booklet for sitting in sittings]
        scorers = plan_scoring(booklets, bank, prior, study.scoring, study.scale)
        if calibration.record:
            findings.append(check_estimates(calibration.rows, plan.sittings, prior))
        if plan.has_field_test:
            trial = calibrate_field_test(
                sittings, [bank, plan.anchors_on_trial], prior, plan.fitting
            )
            estimated.append(trial.rows)
            findings.insert(1, trial.checks)
        if comparisons:
            impact = judge_drift(comparisons, plan, scorers, blueprint.bank, study.scale)
            tables.append({"drift_impact": impact.table})
            findings.append(impact.checks)
    return CalibratedBattery(
        calibration=calibration,
        is_anchored=not plan.anchors.is_empty(),
        scorers=scorers,
        estimated=estimated,
        tables=tables,
        findings=findings,
    )


@dataclass(frozen=True)
class ItemInput:
    """What every battery of a test is scored with."""

    study: ItemStudy
    blueprint: Blueprint
    cohort: Cohort
    history: History
    norms: pl.LazyFrame | None
    mixtures: SavedMixtures

    @property
    def flag_tests(self) -> int:
        """The batteries among which the flags' false alarms are shared."""
        return count_weighted(self.study.composite, self.blueprint.batteries)


@dataclass(frozen=True)
class ScoredBattery:
    """One battery's part of the result."""

    battery: Battery
    tables: list[Tables]
    findings: list[list[Check]]


def score_battery(
    shared: ItemInput, screened: ScreenedBattery, calibrated: CalibratedBattery
) -> ScoredBattery:
    """Score every form, and make the battery's tables of examinees, items and forms."""
    study, sittings, scorers = shared.study, screened.sittings, calibrated.scorers
    calibration, chosen = calibrated.calibration, None
    if study.scoring.band == "calibrated":
        chosen = find_item_mixture(sittings, scorers, shared.mixtures, calibrated.is_anchored)
    mixture = chosen and chosen.mixture
    people, sems = score_forms(shared, screened, calibration, scorers, mixture, shared.flag_tests)
    difs = [find_dif.submit(shared.cohort.people, sittings, by) for by in study.dif]
    fits = [FormFit.of(*own, calibration, study.scale) for own in zip(scorers, sems, strict=True)]
    forms = tabulate_form.map(sittings, screened.tallies, fits)
    finished = finish_scores(study, people.scores, shared.norms, shared.history, screened.name)
    compared, notes = compare_models(shared, screened) if study.report.compare_models else ({}, [])
    sizes = [sitting.examinees for sitting in sittings]
    battery = Battery(
        name=screened.name,
        scores=finished["scores"],
        mixture=mixture,
        calibration=calibration.record,
        prior=calibration.prior,
        people=replace(people, scores=finished["scores"]),
        compared=compared,
        commonest_scorer=scorers[sizes.index(max(sizes))],
    )
    tables = [
        {name: table for name, table in finished.items() if name != "scores"},
        *forms.result(),
        *({"options": key.options} for key in screened.keys),
        *({"dif": dif.result().table} for dif in difs),
        *calibrated.tables,
    ]
    findings = [noted("models", notes), noted("band", chosen.notes if chosen else ())]
    return ScoredBattery(battery, tables, findings + [dif.result().checks for dif in difs])


def score_forms(
    shared: ItemInput,
    screened: ScreenedBattery,
    calibration: ItemCalibration,
    scorers: list[Scorer],
    mixture: SavedMixture | None = None,
    flag_tests: int = 1,
) -> tuple[PersonTables, list[list[ChunkSems]]]:
    """Map scoring and the SEMs over every chunk of every form, and put the chunks together."""
    sittings, scoring, scale = screened.sittings, shared.study.scoring, shared.study.scale
    chunks, booklets = split_into_chunks(sittings, [scorer.booklet for scorer in scorers])
    bank, prior = unmapped(calibration.bank), unmapped(calibration.prior)
    band = scoring.band if mixture or scoring.band == "model" else "personal"
    method = "number_correct" if scoring.by_raw_score else "pattern"

    thetas = score_thetas.map(
        chunks, bank, items=booklets, theta=scoring.theta, method=method, prior=prior
    )
    cuts = find_flag_cuts.map(scorers, scoring.false_alarm_rate, flag_tests)
    item_means = for_each_chunk(sittings, (key.item_means for key in screened.keys))
    classical = compute_classical_sems.map(chunks, booklets, item_means)
    sems = compute_sems.map(
        chunks,
        bank,
        thetas.result(),
        items=booklets,
        band=band,
        level=scoring.level,
        scale=unmapped(scale if mixture else None),  # only the calibrated band reads the cuts
        prior=prior,
        cuts=for_each_chunk(sittings, cuts.result()),
        mixture=unmapped(mixture),
    ).result()
    by_chunk = zip(thetas.result(), (own.columns for own in sems), classical.result(), strict=True)
    by_form = dict(
        zip((s.booklet.form for s in sittings), group_by_sitting(sittings, by_chunk), strict=True)
    )
    people = assemble_scores(shared.cohort.people, screened.name, by_form, scale, band)
    return people, group_by_sitting(sittings, sems)


def compare_models(
    shared: ItemInput, screened: ScreenedBattery
) -> tuple[dict[str, PersonTables], list[str]]:
    """The paper's three models, each calibrated on these data alone, and notes on any left out."""
    study, compared, notes = shared.study, {}, []
    if any(item.points > 1 for s in screened.sittings for item in s.booklet.operational):
        return {}, ["The models were not compared: that needs right/wrong items only."]
    for model in COMPARED_MODELS:
        sittings = [sitting.counted().with_model(model) for sitting in screened.sittings]
        fit = calibrate_items(sittings, **dict(study.model.fitting))
        if fit.failed:
            notes.append(f"The {model.upper()} did not converge, so it is not in the comparison.")
            continue
        parameters = read_parameters(fit.bank)
        scorers = [Scorer.of(s.booklet, parameters, fit.prior, study.scoring) for s in sittings]
        compared[model] = score_forms(shared, screened, fit, scorers)[0]
    return compared, notes


def collect_scored(shared: ItemInput, scored: list[ScoredBattery], bank: pl.DataFrame) -> Result:
    """The result of a scored test: its one battery, or the composite of several."""
    study, names = shared.study, shared.blueprint.batteries
    batteries = [own.battery for own in scored]
    people = {own.name or "": own.people for own in batteries if own.people}
    if len(names) == 1:
        person_tables = vars(*people.values())
    else:
        weights = {name or "": w for name, w in weigh_batteries(study.composite, names).items()}
        person_tables = combine_batteries(
            shared.cohort.people, people, weights, study.scoring, study.scale
        )
        assert person_tables["scores"] is not None
        person_tables = person_tables | finish_scores(
            study, person_tables["scores"], shared.norms, shared.history
        )
    parts = [*(tables for own in scored for tables in own.tables), person_tables, {"bank": bank}]
    return Result(
        examinees=count_rows(shared.cohort.people),
        tables=collect_tables(parts),
        batteries=batteries,
        flag_rate=sidak_rate(study.scoring.false_alarm_rate, shared.flag_tests),
    )


def collect_held(
    cohort: Cohort, screened: list[ScreenedBattery], calibrated: list[CalibratedBattery]
) -> Result:
    """The result of a held test: statistics of items and forms, and nothing on any examinee."""
    parts = [tables for battery in calibrated for tables in battery.tables]
    for battery in screened:
        parts += tabulate_form.map(battery.sittings, battery.tallies, None).result()
        parts += [{"options": key.options} for key in battery.keys]
    records = [own.calibration.record for own in calibrated] or [None] * len(screened)
    return Result(
        examinees=count_rows(cohort.people),
        tables=collect_tables(parts),
        batteries=[
            Battery(own.name, calibration=record)
            for own, record in zip(screened, records, strict=True)
        ],
        flag_rate=None,
    )

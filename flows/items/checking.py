"""Everything that can refuse an item test before it is calibrated."""

from pathlib import Path

from ...schemas.errors import InputError, Problem, counted, noting, raise_if_any
from ...schemas.study import ItemStudy
from ...tasks.calibration.items import require_calibratable
from ...tasks.release.runs import record_responses
from ...tasks.scoring.items import supplied_thetas
from ...tasks.scoring.norms import require_known_batteries
from ...tasks.sems.calibrated_band import load_mixtures
from ...tasks.sems.composite import battery_weights
from ...tasks.validation.forms import Sitting
from ...tasks.validation.plan import Blueprint, plan_test
from ...tasks.validation.responses import (
    AnswerSheet,
    Cohort,
    keys_among_missing_codes,
    response_problems,
    validate,
)
from ..steps.release import consult_history, preview
from ..steps.reported import norm_table
from .screening import screen_test


def validated(study: ItemStudy) -> tuple[Blueprint, Cohort]:
    model, accepted = study.model, study.key_check.accept
    try:
        plan = plan_test(
            study.items or study.responses, model.bank, model.type, model.recalibrate, accepted
        )
        battery_weights(study.composite, plan.batteries)
        if "D" in model.model_fields_set:
            plan.require_metric(model.D)
        raise_if_any(keys_among_missing_codes(study.responses, plan.forms))
    except InputError as error:
        more = response_problems(study.responses, study.items, has_bank=bool(model.bank))
        raise InputError(*error.problems, *more) from None
    return plan, validate(study.responses, [AnswerSheet.of(form) for form in plan.forms])


def check_norms(study: ItemStudy, plan: Blueprint) -> None:
    if table := norm_table(study):
        require_known_batteries(table, plan.batteries)


def check(study: ItemStudy, runs: Path) -> list[str]:
    """The lines of `scoreband check`. `runs` holds the study's earlier runs, if it has any."""
    problems: list[Problem] = []
    lines: list[str] = []
    with noting(problems):
        plan, cohort = validated(study)
        items = {item.id for form in plan.forms for item in form.items}
        lines += [
            f"{counted(cohort.people.rows or 0, 'examinee')}, {counted(len(plan.forms), 'form')}",
            f"{counted(len(items), 'item')}, {len(plan.fixed):,} of them from the bank",
        ]
        for name in plan.batteries:
            _note_refusals(study, plan, cohort.sittings(plan, name, study.missing), problems)
        check_norms(study, plan)
        kept = record_responses(cohort.people, plan.forms, cohort.chunks, plan.bank)
        history = consult_history(study, kept, runs)
        lines += preview(screen_test(study, plan, cohort, history)[1], history.gate)
    with noting(problems):
        norm_table(study)
    with noting(problems):
        load_mixtures(study)
    raise_if_any(dict.fromkeys(problems))
    return lines


def _note_refusals(
    study: ItemStudy, plan: Blueprint, sittings: list[Sitting], problems: list[Problem]
) -> None:
    """Add to `problems` what a run would refuse one battery for."""
    if not sittings:
        return
    if study.scoring.table and study.scale:
        with noting(problems):
            supplied_thetas(study.scoring.table, [s.booklet for s in sittings], study.scale)
    anchors = list(plan.fixed_parameters().values())
    with noting(problems):
        require_calibratable([s.counted() for s in sittings], anchors, study.model.fitting)

"""A whole item test: validate, calibrate, score, SEMs, report."""

from dataclasses import asdict, replace

from ...schemas.errors import counted
from ...schemas.study import ItemStudy
from ...tasks.items.bank import updated_bank
from ...tasks.items.plan import Plan, plan_test
from ...tasks.items.results import Battery, Results, Tables
from ...tasks.items.score import Scorer
from ...tasks.items.statistics import BookletSums, form_table, item_table
from ...tasks.items.validate import Cohort, Sheet, validate
from ...tasks.outcome import Outcome
from .calibration import calibrated
from .reports import reports
from .scoring import score_sittings, tallies


def _validated(study: ItemStudy) -> tuple[Plan, Cohort]:
    model = study.model
    plan = plan_test(
        study.items or study.responses,
        model.bank,
        model.type,
        model.recalibrate,
        study.key_check.accept,
    )
    return plan, validate(study.responses, [Sheet.of(form) for form in plan.forms])


def check(study: ItemStudy) -> list[str]:
    plan, cohort = _validated(study)
    items = {item.id for form in plan.forms for item in form.items}
    return [
        f"{counted(cohort.people.rows or 0, 'examinee')}, {counted(len(plan.forms), 'form')}",
        f"{counted(len(items), 'item')}, {len(plan.fixed):,} of them from the bank",
    ]


def stages(study: ItemStudy) -> Outcome:
    plan, cohort = _validated(study)
    sittings = cohort.sittings(plan, None, study.missing)
    sums = tallies(sittings)
    fit = calibrated(plan, sittings, study.model.fitting)
    holds = [hold for each in fit.fits for hold in each.holds]
    notes = [note for each in fit.fits for note in each.notes]
    booklets = [
        BookletSums(s.booklet, s.examinees, own) for s, own in zip(sittings, sums, strict=True)
    ]
    tables, battery = Tables(), Battery(None, fit.record)
    if not holds:
        scorers = [
            Scorer.of(s.booklet, fit.parameters, fit.prior, study.scoring.theta) for s in sittings
        ]
        scored = score_sittings(cohort.people, sittings, scorers, sums, study.scoring)
        booklets = [
            replace(each, scorer=scorer, fit_sums=own)
            for each, scorer, own in zip(booklets, scorers, scored.fit_sums, strict=True)
        ]
        tables = Tables(
            **vars(scored.people), bank=updated_bank(plan.bank, [f.rows for f in fit.fits])
        )
        compared = {}
        for model in ("1pl", "2pl", "3pl") * study.report.compare_models:
            own = [
                replace(
                    s,
                    booklet=replace(
                        s.booklet, items=tuple(replace(i, model=model) for i in s.booklet.items)
                    ),
                )
                for s in sittings
            ]
            other = calibrated(replace(plan, fixed=()), own, study.model.fitting)
            scorers = [
                Scorer.of(s.booklet, other.parameters, other.prior, study.scoring.theta)
                for s in own
            ]
            compared[model] = score_sittings(
                cohort.people, own, scorers, sums, study.scoring
            ).people
        battery = Battery(None, fit.record, fit.prior, scored.people, compared)
    tables = replace(tables, items=item_table(booklets), forms=form_table(booklets))
    results = Results(cohort.people.rows or 0, tables, (battery,), tuple(holds), tuple(notes))
    return Outcome(
        tables=tables.published,
        files=reports(study, results),
        holds=holds,
        notes=notes,
        manifest={"calibration": asdict(fit.record) if fit.record else None},
    )

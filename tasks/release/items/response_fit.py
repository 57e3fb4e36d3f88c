"""Checks that each form, file, group, run of rows and item fits the bank and the key."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ....psychometrics.arrays import Bools, Ints
from ....schemas.checks import Check, not_run, passed, subject_of
from ....schemas.errors import counted
from ....schemas.study.shared import ScaleSettings
from ...cache.store import count_rows
from ...cache.task import cached_task
from ...tables import read_columns
from ...validation.forms import Booklet, Sitting, read_marks
from ..evidence import Suspect, partition_by, partition_groups, pass_partitions
from .diagnosis import (
    EVIDENCE_FOR_A_FORM,
    FEWEST_ITEMS,
    Fault,
    diagnose,
    diagnose_beside_form,
    diagnose_extremes,
    lies_in_few_items,
)
from .item_fit import check_items, check_shared_items
from .readings import Reading, WorkingModel, draw_sample, read_marks_at, refit_working_model
from .repairs import propose_sheet_repairs
from .suspects import find_suspects, survey_form

FEWEST_ON_A_FORM = 5
FEWEST_FOR_RUNS = 32
SHEETS_DIAGNOSED = 400  # of one suspect
BENDS_THE_MODEL = 0.08  # of the examinees
SCATTERED_EVIDENCE = 9.0  # the least log-likelihood ratio for a single sheet
FEWEST_SCATTERED, SCATTERED_SHARE = 10, 0.001


@dataclass(frozen=True)
class _Form:
    sitting: Sitting
    rows: Ints  # of its examinees in the input
    cohort: Reading  # a sample of their sheets, with every item at its working parameters

    @property
    def sampled(self) -> Ints:
        """The input rows of the sheets in `cohort`."""
        return self.rows[draw_sample(len(self.rows), self.cohort.examinees)]

    def sheets_at(self, rows: Ints) -> Reading:
        """Read the form's sheets at these input rows."""
        return replace(
            self.cohort, marks=read_marks_at(self.sitting, np.searchsorted(self.rows, rows))
        )


@cached_task("response fit")
def check_responses(
    people: pl.LazyFrame,
    files: dict[str, int],
    group_by: tuple[str, ...],
    sittings: list[Sitting],
    model: WorkingModel,
    scale: ScaleSettings | None,
) -> list[Check]:
    """One battery's checks of fit. `files` has the number of examinees in each input file."""
    battery, scale = sittings[0].booklet.battery, scale if model.banked else None
    forms = list(_load_forms(people, sittings, model))
    partitions = partition_groups(people, group_by)
    if len(files) > 1:
        names = pl.Series(list(files)).gather(np.repeat(np.arange(len(files)), [*files.values()]))
        partitions.insert(0, partition_by(names, "file_fit", "file"))
    usable = [form for form in forms if len(form.cohort.known) >= FEWEST_ITEMS / 2]
    surveys = [survey_form(f.sitting, f.cohort, f.rows, partitions) for f in usable]
    suspects = find_suspects(surveys, partitions) if surveys else []
    blamed = np.zeros(count_rows(people), dtype=bool)
    in_units = list(_diagnose_suspects(suspects, usable, model, blamed, scale))
    rest = next(iter(_sample_other_sheets(blamed, forms, model).values()))
    model = replace(model, parameters=rest.parameters)
    cleared = [
        (form, sample)
        for form in forms
        if (sample := _sample_unblamed_sheets(form, forms, model, blamed))
    ]
    booklets = [form.sitting.booklet for form in forms]
    by_form = {
        sample.booklet.form: _check_form(
            sample, int((~blamed[form.rows]).sum()), booklets, model, scale
        )
        for form, sample in cleared
    }
    checks = [check for _, rows in by_form.values() for check in rows]
    for suspect, fault, size in in_units:
        # A fault of the whole form shows in its groups too.
        wider = [by_form[name] for name in fault.forms if name in by_form]
        is_separate = fault.is_gross and not any(f and f.holds and f.is_repaired for f, _ in wider)
        ids = () if is_separate else tuple(check.id for _, rows in wider for check in rows)
        subject = subject_of(suspect.subject, battery=battery)
        checks.append(
            replace(_word_fault(suspect.check, subject, suspect.title, size, fault), follows=ids)
        )
    for form, survey in zip(usable, surveys, strict=True):
        checks += _check_scattered(form, survey.least_likely[~blamed[survey.least_likely]], forms)
    samples = [
        (replace(form.cohort, marks=sample.marks, parameters=model.parameters), len(form.rows))
        for form, sample in cleared
    ]
    for_runs = [f for f, survey in zip(usable, surveys, strict=True) if survey.runs is not None]
    checks += _report_coverage(forms, [form for form, _ in cleared], for_runs, battery)
    return [*checks, *check_shared_items(samples), *pass_partitions(partitions if usable else [])]


def _check_form(
    reading: Reading,
    size: int,
    forms: list[Booklet],
    model: WorkingModel,
    scale: ScaleSettings | None,
) -> tuple[Fault | None, list[Check]]:
    """The fault of a form as a whole, if it has one, and the findings on it or on its items."""
    fault = diagnose([reading], forms, scale, model.banked, EVIDENCE_FOR_A_FORM)
    by_item, name = list(check_items(reading, size, model.banked, scale)), reading.booklet.form
    if len(reading.booklet.operational) >= FEWEST_ITEMS:
        fault = fault or diagnose_extremes(reading.shares, (name,))
    names_items = any(check.verdict == "held" for check in by_item) and lies_in_few_items(reading)
    if fault is None or (names_items and not fault.is_repaired):
        return None, by_item
    subject = subject_of(name, battery=reading.booklet.battery)
    row = _word_fault("form_fit", subject, name and f"form {name}", size, fault)
    return fault, [row, *by_item]


def _load_forms(
    people: pl.LazyFrame, sittings: list[Sitting], model: WorkingModel
) -> Iterator[_Form]:
    everyone = np.arange(count_rows(people))
    rows_by_form: dict[str | None, Ints] = {None: everyone}
    if sittings[0].booklet.form is not None:
        by_form = partition_by(read_columns(people, ["form"]).to_series(), "form_fit", "form")
        units = by_form.rows_of(np.arange(len(by_form.names)))
        rows_by_form = {by_form.names[unit]: rows for unit, rows in units}
    for sitting, sample in zip(sittings, model.samples, strict=True):
        cohort = Reading(
            booklet=sitting.booklet, marks=read_marks(sample), parameters=model.parameters
        )
        yield _Form(sitting=sitting, rows=rows_by_form[sitting.booklet.form], cohort=cohort)


def _diagnose_suspects(
    suspects: list[Suspect],
    forms: list[_Form],
    model: WorkingModel,
    blamed: Bools,
    scale: ScaleSettings | None,
) -> Iterator[tuple[Suspect, Fault, int]]:
    """Each fault, with the number of sheets that it touches. Their rows are marked in `blamed`."""
    if not suspects:
        return
    booklets = [form.sitting.booklet for form in forms]
    samples = [s.rows[draw_sample(len(s.rows), SHEETS_DIAGNOSED)] for s in suspects]
    wanted = np.unique(np.concatenate(samples))
    # Read every suspect's sheets in one pass over the chunks.
    rows_by_form = [(form, np.intersect1d(wanted, form.rows, assume_unique=True)) for form in forms]
    read = [(form, rows, form.sheets_at(rows)) for form, rows in rows_by_form if len(rows)]
    for suspect, sample in zip(suspects, samples, strict=True):
        if blamed[suspect.rows].mean() > 0.8:
            continue
        doubted = blamed.copy()
        doubted[suspect.rows] = True
        # A suspect that is most of the cohort stays in the sample that it is compared with.
        is_minority = doubted.sum() <= (len(blamed) + blamed.sum()) / 2
        rest = _sample_other_sheets(doubted if is_minority else blamed, forms, model)
        sheets, cohorts = [], []
        for form, rows, everyone in read:
            if (is_sampled := np.isin(rows, sample[~blamed[sample]])).any():
                cohorts.append(rest[form.sitting.booklet.form])
                marks, displacements = everyone.marks[:, is_sampled], cohorts[-1].displacements
                sheets.append(replace(cohorts[-1], marks=marks, form_displacements=displacements))
        if not sheets:
            continue
        fault = diagnose(sheets, booklets, scale)
        if not (fault and fault.holds and fault.is_repaired):
            against_form = diagnose_beside_form(sheets, cohorts)
            if against_form and (
                (against_form.holds and against_form.cause) or not (fault and fault.holds)
            ):
                fault = against_form
        # Absent examinees are often listed together.
        if fault and not (fault.is_absence and suspect.check == "rows_fit"):
            on_forms = [form.rows for form in forms if form.sitting.booklet.form in fault.forms]
            touched = np.intersect1d(suspect.rows, np.concatenate(on_forms), assume_unique=True)
            yield suspect, fault, int((~blamed[touched]).sum())
            blamed[touched] |= fault.holds


def _sample_other_sheets(
    rows: Bools, forms: list[_Form], model: WorkingModel
) -> dict[str | None, Reading]:
    """Each form's sample to compare a suspect with, by form.

    Where `rows` mark many examinees, they are left out and the working model is fitted again, since
    a large faulty set would bend the model and so hide itself.
    """
    if rows.mean() < BENDS_THE_MODEL:
        return {form.cohort.booklet.form: form.cohort for form in forms}
    rest = [(form.cohort.booklet, form.cohort.marks[:, ~rows[form.sampled]]) for form in forms]
    parameters = refit_working_model(model, rest)
    return {
        booklet.form: Reading(
            booklet=booklet, marks=marks if marks.size else form.cohort.marks, parameters=parameters
        )
        for form, (booklet, marks) in zip(forms, rest, strict=True)
    }


def _sample_unblamed_sheets(
    form: _Form, forms: list[_Form], model: WorkingModel, blamed: Bools
) -> Reading | None:
    """The form's sample without the sheets already blamed, or None if too few are left."""
    cohort = form.cohort
    clean = ~blamed[form.sampled]
    if (clean & np.isfinite(cohort.shares)).sum() < FEWEST_ON_A_FORM:
        return None
    seen = Counter[str]()
    for other in forms:
        seen.update({item.id: other.cohort.examinees for item in other.cohort.booklet.operational})
    local_items = frozenset(
        item.id
        for item in cohort.booklet.operational
        if item.id not in model.banked
        and (item.id not in model.parameters or seen[item.id] < 1.5 * cohort.examinees)
    )
    known = {
        item: parameters for item, parameters in model.parameters.items() if item not in local_items
    }
    return Reading(
        booklet=cohort.booklet,
        marks=cohort.marks[:, clean],
        parameters=known,
        local_items=local_items,
    )


def _word_fault(
    check: str, subject: str | None, title: str | None, size: int, fault: Fault
) -> Check:
    sheets = f"The {counted(size, 'answer sheet')}" + (f" of {title}" if title else "")
    cause = f"They {fault.cause}." if fault.cause else "None of the usual repairs mends them."
    verdict = "held" if fault.holds else "noted"
    return Check(
        check=check,
        subject=subject,
        verdict=verdict,
        finding=f"{sheets} {fault.finding}.",
        examinees=size,
        likely_cause=cause,
        remedy=fault.remedy,
    )


def _check_scattered(form: _Form, rows: Ints, forms: list[_Form]) -> Iterator[Check]:
    """Single sheets that a repair suits far better than the key does, and than guessing does."""
    if len(rows) < FEWEST_SCATTERED or len(form.cohort.known) < FEWEST_ITEMS:
        return
    reading, booklet = form.sheets_at(rows), form.sitting.booklet
    plain = np.maximum(reading.log_likelihood, reading.log_likelihood_of_guessing(reading.shares))
    bar = plain + max(SCATTERED_EVIDENCE, np.log(len(form.rows)))
    repairs = propose_sheet_repairs(reading, [other.sitting.booklet for other in forms])
    counts = [(int((repair.reading.log_likelihood > bar).sum()), repair) for repair in repairs]
    count, repair = max(counts, key=lambda pair: pair[0])
    if count >= FEWEST_SCATTERED / 2:
        many = count >= max(FEWEST_SCATTERED, SCATTERED_SHARE * len(form.rows))
        on_form = f" of form {booklet.form}" if booklet.form else ""
        yield Check(
            check="scattered_fit",
            subject=subject_of(booklet.form, battery=booklet.battery),
            verdict="held" if many else "noted",
            finding=f"At least {count:,} answer sheets{on_form}, in no one group or batch, "
            "fit far better once repaired. "
            "They are among those with the lowest scores or the worst fit.",
            examinees=count,
            likely_cause=f"They {repair.cause}.",
            remedy=repair.remedy,
        )


def _report_coverage(
    forms: list[_Form],
    checked: list[_Form],
    for_runs: list[_Form],
    battery: str | None,
) -> list[Check]:
    """The rows that say what was checked, and what could not be."""

    def examinees(some: list[_Form]) -> int:
        return sum(len(form.rows) for form in some)

    of_battery, checks = subject_of("some" if checked else None, battery=battery), []
    if checked:
        finding = (
            f"{counted(len(checked), 'form')} checked against the key, the bank and each other."
        )
        checks += [passed("form_fit", finding, examinees(checked))]
        checks += [passed("item_fit", "No item is far out of line.", examinees(checked))]
    if small := len(forms) - len(checked):
        why = f"{counted(small, 'form')} had under {FEWEST_ON_A_FORM} answer sheets to check."
        checks.append(not_run("form_fit", why, of_battery))
    if for_runs := [form for form in for_runs if len(form.rows) >= FEWEST_FOR_RUNS]:
        checks.append(passed("rows_fit", "No run of rows stands out.", examinees(for_runs)))
        checks.append(
            passed("scattered_fit", "No repair suits single sheets.", examinees(for_runs))
        )
    else:
        why = (
            f"Runs of rows need {FEWEST_FOR_RUNS} examinees and {FEWEST_ITEMS} items on a form, "
            "and rows that are not sorted by their responses."
        )
        checks.append(not_run("rows_fit", why, subject_of(battery=battery)))
    return checks

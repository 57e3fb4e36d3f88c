"""Do the responses behave as the bank and key say: each form, file, group, run of rows and item?"""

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
        """The rows of `cohort`."""
        return self.rows[draw_sample(len(self.rows), self.cohort.examinees)]

    def sheets_at(self, rows: Ints) -> Reading:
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
    forms = list(_forms(people, sittings, model))
    partitions = partition_groups(people, group_by)
    if len(files) > 1:
        names = pl.Series(list(files)).gather(np.repeat(np.arange(len(files)), [*files.values()]))
        partitions.insert(0, partition_by(names, "file_fit", "file"))
    usable = [form for form in forms if len(form.cohort.known) >= FEWEST_ITEMS / 2]
    surveys = [survey_form(f.sitting, f.cohort, f.rows, partitions) for f in usable]
    suspects = find_suspects(surveys, partitions) if surveys else []
    blamed = np.zeros(count_rows(people), dtype=bool)
    in_units = list(_diagnose_suspects(suspects, usable, model, blamed, scale))
    rest = next(iter(_rest_of_each_form(blamed, forms, model).values()))
    model = replace(model, parameters=rest.parameters)
    cleared = [(form, own) for form in forms if (own := _whole_form(form, forms, model, blamed))]
    booklets = [form.sitting.booklet for form in forms]
    by_form = {
        own.booklet.form: _check_form(own, int((~blamed[form.rows]).sum()), booklets, model, scale)
        for form, own in cleared
    }
    checks = [check for _, own in by_form.values() for check in own]
    for suspect, fault, size in in_units:
        # A fault of the whole form shows in its groups too.
        wider = [by_form[name] for name in fault.forms if name in by_form]
        is_its_own = fault.is_gross and not any(w and w.holds and w.is_repaired for w, _ in wider)
        ids = () if is_its_own else tuple(check.id for _, own in wider for check in own)
        subject = subject_of(suspect.subject, battery=battery)
        checks.append(
            replace(_row(suspect.check, subject, suspect.title, size, fault), follows=ids)
        )
    for form, survey in zip(usable, surveys, strict=True):
        checks += _scattered(form, survey.least_likely[~blamed[survey.least_likely]], forms)
    samples = [
        (replace(form.cohort, marks=own.marks, parameters=model.parameters), len(form.rows))
        for form, own in cleared
    ]
    for_runs = [f for f, survey in zip(usable, surveys, strict=True) if survey.runs is not None]
    checks += _coverage(forms, [form for form, _ in cleared], for_runs, battery)
    return [*checks, *check_shared_items(samples), *pass_partitions(partitions if usable else [])]


def _check_form(
    given: Reading,
    size: int,
    forms: list[Booklet],
    model: WorkingModel,
    scale: ScaleSettings | None,
) -> tuple[Fault | None, list[Check]]:
    """The fault of a form as a whole, if it has one, and the findings on it or on its items."""
    fault = diagnose([given], forms, scale, model.banked, EVIDENCE_FOR_A_FORM)
    by_item, name = list(check_items(given, size, model.banked, scale)), given.booklet.form
    if len(given.booklet.operational) >= FEWEST_ITEMS:
        fault = fault or diagnose_extremes(given.shares, (name,))
    names_items = any(check.verdict == "held" for check in by_item) and lies_in_few_items(given)
    if fault is None or (names_items and not fault.is_repaired):
        return None, by_item
    subject = subject_of(name, battery=given.booklet.battery)
    row = _row("form_fit", subject, name and f"form {name}", size, fault)
    return fault, [row, *by_item]


def _forms(people: pl.LazyFrame, sittings: list[Sitting], model: WorkingModel) -> Iterator[_Form]:
    everyone = np.arange(count_rows(people))
    rows_by_form: dict[str | None, Ints] = {None: everyone}
    if sittings[0].booklet.form is not None:
        by_form = partition_by(read_columns(people, ["form"]).to_series(), "form_fit", "form")
        units = by_form.rows_of(np.arange(len(by_form.names)))
        rows_by_form = {by_form.names[unit]: rows for unit, rows in units}
    for sitting, sample in zip(sittings, model.samples, strict=True):
        cohort = Reading(sitting.booklet, read_marks(sample), model.parameters)
        yield _Form(sitting, rows_by_form[sitting.booklet.form], cohort)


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
    samples = [own.rows[draw_sample(len(own.rows), SHEETS_DIAGNOSED)] for own in suspects]
    wanted = np.unique(np.concatenate(samples))
    # Every suspect's sheets in one reading of the chunks.
    held_rows = [(form, np.intersect1d(wanted, form.rows, assume_unique=True)) for form in forms]
    read = [(form, rows, form.sheets_at(rows)) for form, rows in held_rows if len(rows)]
    for suspect, sample in zip(suspects, samples, strict=True):
        if blamed[suspect.rows].mean() > 0.8:
            continue
        doubted = blamed.copy()
        doubted[suspect.rows] = True
        # The greater part of a cohort is no exception to it, and so is measured against itself.
        is_minority = doubted.sum() <= (len(blamed) + blamed.sum()) / 2
        rest = _rest_of_each_form(doubted if is_minority else blamed, forms, model)
        sheets, cohorts = [], []
        for form, rows, everyone in read:
            if (own := np.isin(rows, sample[~blamed[sample]])).any():
                cohorts.append(rest[form.sitting.booklet.form])
                usual = cohorts[-1].displacements
                sheets.append(replace(cohorts[-1], marks=everyone.marks[:, own], usual=usual))
        if not sheets:
            continue
        fault = diagnose(sheets, booklets, scale)
        if not (fault and fault.holds and fault.is_repaired):
            beside = diagnose_beside_form(sheets, cohorts)
            if beside and ((beside.holds and beside.cause) or not (fault and fault.holds)):
                fault = beside
        # Absent examinees are often listed together.
        if fault and not (fault.is_absence and suspect.check == "rows_fit"):
            on_forms = [form.rows for form in forms if form.sitting.booklet.form in fault.forms]
            touched = np.intersect1d(suspect.rows, np.concatenate(on_forms), assume_unique=True)
            yield suspect, fault, int((~blamed[touched]).sum())
            blamed[touched] |= fault.holds


def _rest_of_each_form(
    rows: Bools, forms: list[_Form], model: WorkingModel
) -> dict[str | None, Reading]:
    """Each form's sample as a yardstick. A large faulty part would bend it, and so hide itself."""
    if rows.mean() < BENDS_THE_MODEL:
        return {form.cohort.booklet.form: form.cohort for form in forms}
    rest = [(form.cohort.booklet, form.cohort.marks[:, ~rows[form.sampled]]) for form in forms]
    parameters = refit_working_model(model, rest)
    return {
        booklet.form: Reading(booklet, marks if marks.size else form.cohort.marks, parameters)
        for form, (booklet, marks) in zip(forms, rest, strict=True)
    }


def _whole_form(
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
    own = frozenset(
        item.id
        for item in cohort.booklet.operational
        if item.id not in model.banked
        and (item.id not in model.parameters or seen[item.id] < 1.5 * cohort.examinees)
    )
    known = {item: its for item, its in model.parameters.items() if item not in own}
    return Reading(cohort.booklet, cohort.marks[:, clean], known, own)


def _row(check: str, subject: str | None, title: str | None, size: int, fault: Fault) -> Check:
    sheets = f"The {counted(size, 'answer sheet')}" + (f" of {title}" if title else "")
    cause = f"They {fault.cause}." if fault.cause else "None of the usual repairs mends them."
    verdict = "held" if fault.holds else "noted"
    return Check(check, subject, verdict, f"{sheets} {fault.finding}.", size, cause, fault.remedy)


def _scattered(form: _Form, rows: Ints, forms: list[_Form]) -> Iterator[Check]:
    """Single sheets that a repair suits far better than the key does, and than guessing does."""
    if len(rows) < FEWEST_SCATTERED or len(form.cohort.known) < FEWEST_ITEMS:
        return
    given, booklet = form.sheets_at(rows), form.sitting.booklet
    plain = np.maximum(given.log_likelihood, given.log_likelihood_of_guessing(given.shares))
    bar = plain + max(SCATTERED_EVIDENCE, np.log(len(form.rows)))
    repairs = propose_sheet_repairs(given, [other.sitting.booklet for other in forms])
    counts = [(int((repair.reading.log_likelihood > bar).sum()), repair) for repair in repairs]
    count, repair = max(counts, key=lambda pair: pair[0])
    if count >= FEWEST_SCATTERED / 2:
        many = count >= max(FEWEST_SCATTERED, SCATTERED_SHARE * len(form.rows))
        on_form = f" of form {booklet.form}" if booklet.form else ""
        yield Check(
            "scattered_fit",
            subject_of(booklet.form, battery=booklet.battery),
            "held" if many else "noted",
            f"At least {count:,} answer sheets{on_form}, in no one group or batch, fit far better "
            "once repaired. They are among those with the lowest scores or the worst fit.",
            count,
            f"They {repair.cause}.",
            repair.remedy,
        )


def _coverage(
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
        found = f"{counted(len(checked), 'form')} checked against the key, the bank and each other."
        checks += [passed("form_fit", found, examinees(checked))]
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

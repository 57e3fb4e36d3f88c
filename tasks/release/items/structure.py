"""Whether each form's items make one score: one dimension, sound categories, more than noise."""

import string
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....psychometrics.arrays import Ints, ratio
from ....psychometrics.classical import item_statistics, item_sums
from ....psychometrics.irt.responses import Responses
from ....psychometrics.screening.structure import (
    RARE,
    alpha_upper_limit,
    find_clearest_split,
    stray_evidence,
)
from ....schemas.checks import Check, not_run, passed, subject_of, subject_of_set
from ....schemas.errors import listed
from ....schemas.study.shared import ScaleSettings
from ...cache.task import cached_task
from ...validation.forms import NOT_ADMINISTERED, Booklet, Item, read_marks
from ..evidence import FEWEST_EXAMINEES, Harm, judge_split
from .diagnosis import explain_blanks
from .readings import Reading, WorkingModel

MOSTLY_ANSWERED = 0.8  # items that examinees meet by their earlier answers correlate oddly
FEWEST_ITEMS, FEWEST_FOR_NOISE = 6, 15
NOISE = 0.3  # alpha is surely below this
ROUTED = 2.0  # SDs between two forms' mean scores on their shared items; a cut score gives 2.6
FORMS_COMPARED = 20
STRAY_EVIDENCE = 9.0


@cached_task("structure")
def check_structure(
    booklets: list[Booklet], model: WorkingModel, scale: ScaleSettings | None
) -> list[Check]:
    """Check the dimension and the end categories of one battery's forms, on their samples."""
    checks, examined = [], 0
    forms = [
        Reading(booklet=booklet, marks=read_marks(sample), parameters=model.parameters)
        for booklet, sample in zip(booklets, model.samples, strict=True)
    ]
    for reading in forms:
        checks += _check_end_categories(reading, scale if model.banked else None)
        if (
            not _is_routed(reading, forms)
            and (findings := _check_one_dimension(reading, bool(model.banked))) is not None
        ):
            checks, examined = checks + findings, examined + 1
    if not examined:
        why = (
            f"One dimension was not checked. That needs {FEWEST_EXAMINEES} examinees on a form of "
            f"{FEWEST_ITEMS} items, to which their answers did not route them."
        )
        checks.append(not_run("one_dimension", why, subject_of(battery=booklets[0].battery)))
    return checks


def _is_routed(reading: Reading, forms: list[Reading]) -> bool:
    """Whether a score on shared items decided the form, as in a multistage test.

    Within one route, items no longer go together as they do in the cohort.
    """
    for other in forms[:FORMS_COMPARED]:
        ids = {i.id for i in reading.booklet.operational} & {
            i.id for i in other.booklet.operational
        }
        if (
            other is not reading
            and ids
            and min(reading.examinees, other.examinees) >= FEWEST_EXAMINEES
        ):
            ours, theirs = (_sum_scores(sheets, ids) for sheets in (reading, other))
            if abs(ours.mean() - theirs.mean()) > ROUTED * (ours.std() + theirs.std()) / 2:
                return True
    return False


def _sum_scores(reading: Reading, ids: set[str]) -> Ints:
    items = [item for item in reading.booklet.operational if item.id in ids]
    return reading.booklet.scored(reading.marks, "scoring", items).codes.clip(0).sum(axis=1)


def _check_one_dimension(reading: Reading, is_banked: bool) -> list[Check] | None:
    """The finding on whether the form measures one thing. None if there are too few data."""
    booklet = reading.booklet
    codes = booklet.scored(reading.marks, "calibration").codes
    codes = codes[(codes >= 0).any(axis=1)]
    if len(codes) < FEWEST_EXAMINEES:
        return None
    varied = codes.max(axis=0) > np.where(codes >= 0, codes, codes.max()).min(axis=0)
    used = ((codes >= 0).mean(axis=0) >= MOSTLY_ANSWERED) & varied
    if used.sum() < FEWEST_ITEMS:
        return None
    items = [item for item, is_used in zip(booklet.operational, used, strict=True) if is_used]
    codes, subject = codes[:, used], subject_of(booklet.form, battery=booklet.battery)
    subtests = np.array([item.subtest or "" for item in items])
    stems = np.array([item.id.rstrip(string.digits) for item in items])
    named = [labels == label for labels in (subtests, stems) for label in np.unique(labels)]
    split = find_clearest_split(np.where(codes >= 0, codes, np.nan), named=named)
    remedies = (
        "Set `reverse` in the items file for the items that run against the trait.",
        "Give each set its own `battery` in the items file.",
    )
    check = judge_split(split, [i.id for i in items], "items", subject, len(codes), remedies)
    if check.verdict == "passed":
        return [_check_noise(codes, subject, is_banked) or check]
    cause, remedy = explain_blanks(reading, items)
    if cause and check.verdict == "held":
        return [replace(check, likely_cause=f"The sheets {cause}.", remedy=remedy)]
    return [check]


def _check_noise(codes: Ints, subject: str | None, is_banked: bool) -> Check | None:
    """A hold if alpha is surely so low that the scores are noise."""
    complete, items = int((codes >= 0).all(axis=1).sum()), codes.shape[1]
    if complete < FEWEST_EXAMINEES or items < FEWEST_FOR_NOISE:
        return None
    alpha = item_statistics(item_sums(Responses(codes))).alpha
    highest = alpha_upper_limit(alpha, complete, items)
    # A banked test may be given to a narrow class, or to one picked by score (alpha below 0).
    if not highest < NOISE or (is_banked and (highest <= 0 or alpha >= NOISE / 2)):
        return None
    return Check(
        check="one_dimension",
        subject=subject,
        verdict="held",
        finding=f"The {items} items do not go together (alpha {alpha:.2f}), "
        "so the scores are noise.",
        examinees=len(codes),
        likely_cause="The columns were sorted apart from one another, "
        "or the key is wrong throughout.",
        remedy="Check the key, and export the responses again.",
    )


def _check_end_categories(reading: Reading, scale: ScaleSettings | None) -> Iterator[Check]:
    """Find rare end scores that are unrelated to ability, as a misread missing code would be."""
    items = reading.booklet.operational
    if all(item.points == 1 for item in items):
        return
    codes, marks = reading.booklet.scored(reading.marks, "calibration").codes, reading.marks.copy()
    shares = np.where(codes >= 0, codes / np.array([item.points for item in items]), 0)
    shares -= (codes >= 0) * shares.sum(axis=0) / (codes >= 0).sum(axis=0).clip(1)
    total, others = shares.sum(axis=1), (codes >= 0).sum(axis=1) - 1.0
    stray: list[tuple[Item, int]] = []
    for place, item in enumerate(items):
        rows = np.flatnonzero((reading.marks[item.column] >= 0) & (codes[:, place] >= 0))
        scores, standing = codes[rows, place], ratio(total - shares[:, place], others)[rows]
        for end in (0, item.points) if item.points > 1 else ():
            is_rare = (is_at_end := scores == end).sum() < RARE * len(rows)
            if is_rare and stray_evidence(standing, scores, end) >= STRAY_EVIDENCE:
                stray.append((item, int(reading.marks[item.column, rows[is_at_end][0]])))
                marks[item.column, rows[is_at_end]] = NOT_ADMINISTERED
    if not stray:
        yield passed("end_category", "The lowest and highest scores go with ability.")
        return
    harm = Harm.between(reading.thetas(), replace(reading, marks=marks).thetas(), scale)
    ids, form = list(dict.fromkeys(item.id for item, _ in stray)), reading.booklet.form
    values = listed(dict.fromkeys(item.options[mark] for item, mark in stray))
    yield Check(
        check="end_category",
        subject=subject_of(subject_of_set(ids), form and f"form {form}"),
        verdict="held" if harm.reaches() else "noted",
        finding=f"On {listed(ids)}, the score {values} is rare and goes to able and weak examinees "
        "alike. "
        f"Reading it as missing {harm}.",
        examinees=None,
        likely_cause="It is a code for a missing response, or a typing slip.",
        remedy="Correct it. If it is a code, narrow min_score or max_score, "
        "and list it in [responses].",
    )

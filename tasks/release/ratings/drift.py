"""Drift of anchors: raters, tasks and criteria that no longer rate as they were anchored."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ....psychometrics.arrays import Bools, Floats
from ....psychometrics.facets import FacetsFit
from ....schemas.checks import Check, not_run, passed
from ....schemas.errors import listed
from ...validation.facets_model import name_anchors
from ...validation.panel import ID
from .marking import Marking

SIZE = 0.3  # logits
# The model's SE leaves out the examinees' errors and the anchor's own, each about as large again.
SE_FACTOR, SUSPECT_Z, CLEAR_Z = 2.0, 2.0, 4.0
FEWEST_ANCHORS, FEWEST_RATINGS = 2, 30
EVIDENCE_FOR_EACH = 0.05  # the log-likelihood that a rating gains from free thresholds
STRETCHED = 2.0  # times the anchors' spread, and more where they are few


def check_drift(marking: Marking) -> Iterator[Check]:
    """Check the anchored thresholds and facets. Examinees' anchors are not: examinees change."""
    anchors = marking.fit.options.anchors
    if wrong := list(_check_thresholds(marking)):
        yield from wrong  # under wrong thresholds, every other anchor looks wrong too
        return
    for facet in (facet for facet in marking.panel.facets if facet in anchors):
        yield from _check_anchor_labels(marking, facet)
        elements = marking.fit.elements[facet]
        usable = (
            elements.anchored & (elements.n_used >= FEWEST_RATINGS) & _is_shared(marking, facet)
        )
        if usable.sum() < FEWEST_ANCHORS:
            why = (
                f"Drift of {facet} was not checked. That needs {FEWEST_ANCHORS} anchors, each with "
                f"{FEWEST_RATINGS} ratings of examinees whom another {facet} has too."
            )
            yield not_run("drift", why, f"each {facet}")
            continue
        # The first-order displacement is too small, as the examinees take up part of it.
        displacement = np.nan_to_num(elements.displacement)
        z = np.where(usable, np.abs(displacement) / elements.se, 0)
        suspect = (z >= SUSPECT_Z) & (np.abs(displacement) >= SIZE * marking.fit.options.units / 4)
        if not suspect.any():
            yield passed("drift", "No anchor has drifted.")
        elif usable.sum() > 2 and (whole := _check_anchor_set(marking, facet, usable)):
            yield whole
        else:
            most = max((usable.sum() - 1) // 2, 1)  # the majority is taken as sound
            suspect[np.argsort(-z)[most:]] = False
            yield from _confirm_drift(marking, facet, suspect, is_one_of_two=usable.sum() == 2)


def _check_thresholds(marking: Marking) -> Iterator[Check]:
    """Anchored thresholds against free ones, which joint estimation can make twice as wide."""
    fit = marking.fit
    if not fit.options.thresholds or len(fit.persons.labels) < FEWEST_RATINGS:
        return
    refitted = marking.refit(marking.ratings, thresholds={})
    if refitted is None or refitted.loglik - fit.loglik < EVIDENCE_FOR_EACH * fit.n_used:
        return
    then, now = (
        np.hstack([fitted.scales[name].threshold for name in fit.scales])
        for fitted in (fit, refitted)
    )
    if len(then) != len(now) or (both := np.isfinite(then * now)).sum() < 2:
        return
    then, now = then[both] - then[both].mean(), now[both] - now[both].mean()
    stretch = float(then @ now / max(then @ then, 1e-9))
    if 1 / 3 < stretch < 4 or np.abs(now - then).max() < fit.options.units:
        return
    yield Check(
        check="anchor_fit",
        subject="thresholds",
        verdict="held",
        finding=f"These ratings spread the thresholds {stretch:.2g} times as widely as their "
        "anchors do.",
        examinees=len(fit.persons.labels),
        likely_cause="Their signs are flipped."
        if stretch < 0
        else "They are in other units, or another scale's.",
        remedy="Correct the anchors file.",
    )


def _check_anchor_labels(marking: Marking, facet: str) -> Iterator[Check]:
    """Hold unanchored elements whose label nearly matches an unused anchor's."""

    def normalise(label: str) -> str:
        return re.sub(r"(?<!\d)0+(?=\d)|[\W_]", "", label.casefold())

    anchors, labels = marking.fit.options.anchors[facet], marking.fit.ratings.texts(facet)
    unused = {normalise(name): name for name in anchors.keys() - set(labels)}
    if lost := [label for label in labels if label not in anchors and normalise(label) in unused]:
        yield Check(
            check="anchor_fit",
            subject=f"labels of {facet}",
            verdict="held",
            finding=f"No anchor has the label of {facet} {listed(lost)}, "
            "so each is estimated afresh.",
            examinees=marking.examinees(np.isin(labels, lost)[marking.codes[facet]]),
            likely_cause=f"The anchors spell {lost[0]} as {unused[normalise(lost[0])]}.",
            remedy="Spell the labels in one way.",
        )


def _is_shared(marking: Marking, facet: str) -> Bools:
    """Whether each element has enough ratings of examinees whom another element has too."""
    person, element = marking.codes[ID], marking.codes[facet]
    has_another = (
        np.bincount(person, element != element[np.unique(person, return_index=True)[1]][person]) > 0
    )
    return np.bincount(element, has_another[person]) >= FEWEST_RATINGS


def _free_anchors(marking: Marking, facet: str, which: Bools) -> dict[str, Any]:
    """The anchors without those of these elements."""
    anchors, labels = dict(marking.fit.options.anchors), marking.fit.ratings.texts(facet)
    free = {label for label, is_free in zip(labels, which, strict=True) if is_free}
    return anchors | {facet: {k: v for k, v in anchors[facet].items() if k not in free}}


def _measure_displacements(
    marking: Marking, facet: str, refitted: FacetsFit
) -> tuple[Floats, Floats]:
    """How far each element moved when it was freed, in logits and as a z value."""
    fit, units = marking.fit, marking.fit.options.units
    anchored, free = fit.elements[facet].measure, refitted.elements[facet].measure
    # Joint estimation stretches measures by about L / (L - 1), for L ratings of an examinee.
    # The anchors may have been made with that stretch or without it.
    centre, stretch = np.nanmean(anchored), 1 - len(fit.persons.labels) / len(fit.ratings.score)
    plain, shrunk = free - anchored, (free - centre) * stretch + centre - anchored
    moved = np.nan_to_num(np.median([plain, shrunk, 0 * plain], axis=0))
    return moved / units, np.nan_to_num(np.abs(moved) / (SE_FACTOR * refitted.elements[facet].se))


def _confirm_drift(
    marking: Marking, facet: str, suspect: Bools, is_one_of_two: bool
) -> Iterator[Check]:
    """Free the suspects together, and anchor the least displaced again until all are clear."""
    while suspect.any():
        refitted = marking.refit(marking.ratings, anchors=_free_anchors(marking, facet, suspect))
        if refitted is None:
            yield not_run(
                "drift", f"Freeing the doubtful {facet} anchors leaves no link.", f"each {facet}"
            )
            return
        moved, z = _measure_displacements(marking, facet, refitted)
        doubtful = suspect & ((np.abs(moved) < SIZE) | (z < CLEAR_Z))
        if doubtful.any():
            suspect = suspect & ~(doubtful & (z <= np.median(z[doubtful])))
            continue
        names, labels = name_anchors(marking.fit.options.anchors), marking.fit.ratings.texts(facet)
        then, now = marking.fit.elements[facet].measure, refitted.elements[facet].measure
        for place in np.flatnonzero(suspect):
            touched = marking.codes[facet] == place
            harm, name = marking.harm(refitted, touched), names[facet, labels[place]]
            lower = (now[place] - then[place]) * marking.fit.options.sign(facet) < 0
            words = (
                ("harder", "easier")
                if facet != marking.panel.rater
                else ("harsher", "more lenient")
            )
            yield Check(
                check="drift",
                subject=name,
                verdict="held" if harm and harm.reaches() else "noted",
                finding=f"Anchored {facet} {labels[place]} has drifted from {then[place]:.2f} to "
                f"{now[place]:.2f}. For its examinees, freeing the drifting anchors {harm}.",
                examinees=marking.examinees(touched),
                likely_cause=f"It has become {words[not lower]}, "
                f"or its label now stands for another {facet}."
                + " With two anchors, it may be the other that has moved."
                * bool(is_one_of_two),
                remedy="To estimate it from these ratings, "
                f'add "{name}" to `recalibrate` in [mfrm].',
            )
        return
    yield passed("drift", "No anchor has drifted.")


def _check_anchor_set(marking: Marking, facet: str, usable: Bools) -> Check | None:
    """Hold a facet's anchors if they are flipped, in other units or under the wrong labels.

    With one anchor kept for the origin, the others should come back on a line of slope 1.
    """
    elements = marking.fit.elements[facet]
    free = usable.copy()
    free[np.argmax(np.where(usable, elements.n_used, 0))] = False
    refitted = marking.refit(marking.ratings, anchors=_free_anchors(marking, facet, free))
    if refitted is None:
        return None
    usable = usable & np.isfinite(refitted.elements[facet].measure)
    then, now = elements.measure[usable], refitted.elements[facet].measure[usable]
    gaps = now - then - np.median(now - then)
    noise = np.maximum(
        SE_FACTOR * refitted.elements[facet].se[usable], SIZE * marking.fit.options.units / 2
    )
    if np.mean(np.abs(gaps) > 2 * noise) < 0.25 or not (np.ptp(then) and np.ptp(now)):
        return None
    r, stretch = np.corrcoef(then, now)[0, 1], now.std() / then.std()
    if r < -0.6:
        cause = "Their signs are flipped, as if they gave leniency for severity."
    elif r > 0.7 and abs(np.log(stretch)) > np.log(STRETCHED + 10 / len(then)):
        cause = f"They are in other units: these ratings spread them {stretch:.2g} times as widely."
    elif r < 0.5 and np.mean(np.abs(gaps) > CLEAR_Z * noise) >= 0.4:
        cause = "They stand against the wrong labels, or are another assessment's."
    else:
        return None
    finding = f"The anchors of {facet} as a whole do not fit these ratings (r = {r:.2f})."
    examinees, remedy = len(marking.fit.persons.labels), "Correct the anchors file."
    return Check(
        check="anchor_fit",
        subject=facet,
        verdict="held",
        finding=finding,
        examinees=examinees,
        likely_cause=cause,
        remedy=remedy,
    )

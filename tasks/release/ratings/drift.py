"""Has the scale moved: anchored raters, tasks and criteria that no longer rate as anchored."""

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
    """Each facet with anchors. Examinees' own anchors are not checked: examinees do change."""
    anchors = marking.fit.options.anchors
    if wrong := list(_thresholds(marking)):
        yield from wrong  # under wrong thresholds, every other anchor looks wrong too
        return
    for facet in (facet for facet in marking.panel.facets if facet in anchors):
        yield from _misspelt(marking, facet)
        own = marking.fit.elements[facet]
        usable = own.anchored & (own.n_used >= FEWEST_RATINGS) & _is_shared(marking, facet)
        if usable.sum() < FEWEST_ANCHORS:
            why = (
                f"Drift of {facet} was not checked. That needs {FEWEST_ANCHORS} anchors, each with "
                f"{FEWEST_RATINGS} ratings of examinees whom another {facet} has too."
            )
            yield not_run("drift", why, f"each {facet}")
            continue
        # The first-order displacement is too small, as the examinees take up part of it.
        moved = np.nan_to_num(own.displacement)
        z = np.where(usable, np.abs(moved) / own.se, 0)
        suspect = (z >= SUSPECT_Z) & (np.abs(moved) >= SIZE * marking.fit.options.units / 4)
        if not suspect.any():
            yield passed("drift", "No anchor has drifted.")
        elif usable.sum() > 2 and (whole := _wrong_as_a_whole(marking, facet, usable)):
            yield whole
        else:
            most = max((usable.sum() - 1) // 2, 1)  # the majority is taken as sound
            suspect[np.argsort(-z)[most:]] = False
            yield from _drifting(marking, facet, suspect, is_one_of_two=usable.sum() == 2)


def _thresholds(marking: Marking) -> Iterator[Check]:
    """Anchored thresholds against free ones, which joint estimation can make twice as wide."""
    fit = marking.fit
    if not fit.options.thresholds or len(fit.persons.labels) < FEWEST_RATINGS:
        return
    again = marking.refit(marking.ratings, thresholds={})
    if again is None or again.loglik - fit.loglik < EVIDENCE_FOR_EACH * fit.n_used:
        return
    then, now = (
        np.hstack([own.scales[name].threshold for name in fit.scales]) for own in (fit, again)
    )
    if len(then) != len(now) or (both := np.isfinite(then * now)).sum() < 2:
        return
    then, now = then[both] - then[both].mean(), now[both] - now[both].mean()
    stretch = float(then @ now / max(then @ then, 1e-9))
    if 1 / 3 < stretch < 4 or np.abs(now - then).max() < fit.options.units:
        return
    yield Check(
        "anchor_fit",
        "thresholds",
        "held",
        f"These ratings spread the thresholds {stretch:.2g} times as widely as their anchors do.",
        len(fit.persons.labels),
        "Their signs are flipped."
        if stretch < 0
        else "They are in other units, or another scale's.",
        "Correct the anchors file.",
    )


def _misspelt(marking: Marking, facet: str) -> Iterator[Check]:
    """A new rater is nothing unusual, unless an unused anchor has nearly their label."""

    def plain(label: str) -> str:
        return re.sub(r"(?<!\d)0+(?=\d)|[\W_]", "", label.casefold())

    anchors, labels = marking.fit.options.anchors[facet], marking.fit.ratings.texts(facet)
    unused = {plain(name): name for name in anchors.keys() - set(labels)}
    if lost := [label for label in labels if label not in anchors and plain(label) in unused]:
        yield Check(
            "anchor_fit",
            f"labels of {facet}",
            "held",
            f"No anchor has the label of {facet} {listed(lost)}, so each is estimated afresh.",
            marking.examinees(np.isin(labels, lost)[marking.codes[facet]]),
            f"The anchors spell {lost[0]} as {unused[plain(lost[0])]}.",
            "Spell the labels in one way.",
        )


def _is_shared(marking: Marking, facet: str) -> Bools:
    person, element = marking.codes[ID], marking.codes[facet]
    has_another = (
        np.bincount(person, element != element[np.unique(person, return_index=True)[1]][person]) > 0
    )
    return np.bincount(element, has_another[person]) >= FEWEST_RATINGS


def _freed(marking: Marking, facet: str, which: Bools) -> dict[str, Any]:
    """The anchors without those of these elements."""
    anchors, labels = dict(marking.fit.options.anchors), marking.fit.ratings.texts(facet)
    free = {label for label, is_free in zip(labels, which, strict=True) if is_free}
    return anchors | {facet: {k: v for k, v in anchors[facet].items() if k not in free}}


def _displacements(marking: Marking, facet: str, again: FacetsFit) -> tuple[Floats, Floats]:
    """In logits, and as z values."""
    fit, units = marking.fit, marking.fit.options.units
    anchored, free = fit.elements[facet].measure, again.elements[facet].measure
    # Joint estimation stretches measures by about L / (L - 1), for L ratings of an examinee.
    # The anchors may have been made with that stretch or without it.
    centre, stretch = np.nanmean(anchored), 1 - len(fit.persons.labels) / len(fit.ratings.score)
    plain, shrunk = free - anchored, (free - centre) * stretch + centre - anchored
    moved = np.nan_to_num(np.median([plain, shrunk, 0 * plain], axis=0))
    return moved / units, np.nan_to_num(np.abs(moved) / (SE_FACTOR * again.elements[facet].se))


def _drifting(marking: Marking, facet: str, suspect: Bools, is_one_of_two: bool) -> Iterator[Check]:
    """Suspects are freed together, and the least displaced go back until the rest are clear."""
    while suspect.any():
        again = marking.refit(marking.ratings, anchors=_freed(marking, facet, suspect))
        if again is None:
            yield not_run(
                "drift", f"Freeing the doubtful {facet} anchors leaves no link.", f"each {facet}"
            )
            return
        moved, z = _displacements(marking, facet, again)
        doubtful = suspect & ((np.abs(moved) < SIZE) | (z < CLEAR_Z))
        if doubtful.any():
            suspect = suspect & ~(doubtful & (z <= np.median(z[doubtful])))
            continue
        names, labels = name_anchors(marking.fit.options.anchors), marking.fit.ratings.texts(facet)
        then, now = marking.fit.elements[facet].measure, again.elements[facet].measure
        for place in np.flatnonzero(suspect):
            touched = marking.codes[facet] == place
            harm, name = marking.harm(again, touched), names[facet, labels[place]]
            lower = (now[place] - then[place]) * marking.fit.options.sign(facet) < 0
            words = (
                ("harder", "easier")
                if facet != marking.panel.rater
                else ("harsher", "more lenient")
            )
            yield Check(
                "drift",
                name,
                "held" if harm and harm.reaches() else "noted",
                f"Anchored {facet} {labels[place]} has drifted from {then[place]:.2f} to "
                f"{now[place]:.2f}. For its examinees, freeing the drifting anchors {harm}.",
                marking.examinees(touched),
                f"It has become {words[not lower]}, or its label now stands for another {facet}."
                + " With two anchors, it may be the other that has moved." * bool(is_one_of_two),
                f'To estimate it from these ratings, add "{name}" to `recalibrate` in [mfrm].',
            )
        return
    yield passed("drift", "No anchor has drifted.")


def _wrong_as_a_whole(marking: Marking, facet: str, usable: Bools) -> Check | None:
    """With one anchor kept for the origin, the others should come back on a line of slope 1."""
    own = marking.fit.elements[facet]
    free = usable.copy()
    free[np.argmax(np.where(usable, own.n_used, 0))] = False
    again = marking.refit(marking.ratings, anchors=_freed(marking, facet, free))
    if again is None:
        return None
    usable = usable & np.isfinite(again.elements[facet].measure)
    then, now = own.measure[usable], again.elements[facet].measure[usable]
    gaps = now - then - np.median(now - then)
    noise = np.maximum(
        SE_FACTOR * again.elements[facet].se[usable], SIZE * marking.fit.options.units / 2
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
    return Check("anchor_fit", facet, "held", finding, examinees, cause, remedy)

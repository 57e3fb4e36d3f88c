"""Do raters, tasks and criteria measure one thing, on a scale whose end categories belong?"""

from collections.abc import Iterator

import numpy as np
import scipy

from ....psychometrics.arrays import Bools, Floats, Ints
from ....psychometrics.long import combine
from ....psychometrics.screening.structure import (
    RARE,
    PartMeans,
    find_clearest_split,
    fisher_z,
    stray_evidence,
)
from ....schemas.checks import Check, not_run, passed, subject_of
from ....schemas.errors import counted
from ...validation.panel import ID
from ..evidence import FEWEST_EXAMINEES, judge_split
from .marking import Marking

FEWEST_SHARED = 10  # examinees whom an element shares with others
CHANCE = 0.001  # of a false alarm, for all of a facet's elements together
USUAL, POOR, UNRELATED, REVERSED = 0.3, 0.25, 0.12, -0.25  # correlations
STRAY_EVIDENCE = 5.0
# Where nothing states the scale's ends, a score given once or twice is as often a slip as not.
LONE, LONE_EVIDENCE = 2, 2.0
MOST_CRITERIA = 200


def check_agreement(marking: Marking, tasks: tuple[str, ...]) -> Iterator[Check]:
    """Check each element against the others of its facet, and then the raters as a whole.

    `tasks` are the facets of separate scripts.
    """
    for facet in marking.panel.facets:
        yield from _check_elements(marking, facet)
    if rater := marking.panel.rater:
        script = combine([marking.codes[facet] for facet in (ID, *tasks) if facet != rater])
        parts = PartMeans.of(marking.levelled, script, marking.codes[rater])
        paired = ~np.isnan(parts.others)
        if (n := len(np.unique(parts.owner[paired]))) < FEWEST_SHARED:
            return
        pooled = PartMeans(
            of_rating=parts.of_rating,
            owner=parts.owner,
            element=0 * parts.element,
            mean=parts.mean,
            others=parts.others,
        )
        r = pooled.correlations(1)[0]
        if r[0] > REVERSED and fisher_z(r, POOR, np.array(n))[0] >= 3:
            yield Check(
                check="agreement",
                subject=rater,
                verdict="held",
                finding=f"Raters of the same work do not agree at all (r = {r[0]:.2f}).",
                examinees=marking.examinees(paired[parts.of_rating]),
                likely_cause="Ratings were joined to the wrong examinees, "
                "or some raters reverse the scale.",
                remedy="Check how the ratings were put together.",
            )


def _correlate_elements(marking: Marking, facet: str, kept: Bools) -> tuple[Floats, Floats]:
    """Among the `kept` ratings, each element's r with the others (NaN if too few), and its n."""
    size = len(marking.fit.ratings.labels[facet])
    if not kept.any():
        return np.full(size, np.nan), np.zeros(size)
    parts = PartMeans.of(
        marking.levelled[kept], marking.codes[ID][kept], marking.codes[facet][kept]
    )
    r, n = parts.correlations(size)
    return np.where(n >= FEWEST_SHARED, r, np.nan), n


def _check_elements(marking: Marking, facet: str) -> Iterator[Check]:
    """Find the elements of a facet whose ratings correlate poorly with the others'."""
    element, labels = marking.codes[facet], marking.fit.ratings.texts(facet)
    kept, outlying = np.ones(len(element), dtype=bool), []
    r, n = _correlate_elements(marking, facet, kept)
    checked = int(np.isfinite(r).sum())
    # The worst leaves first, since it makes those who share its examinees look poor too.
    while np.isfinite(r).any():
        doubt = fisher_z(r, max(float(np.nanmedian(r)), USUAL), n)
        worst = int(np.argmax(np.where(r < POOR, doubt, -np.inf)))
        worst_r, size = float(r[worst]), n[worst : worst + 1]
        if not worst_r < POOR:
            break
        r, n = _correlate_elements(marking, facet, kept & (element != worst))
        typical = float(np.nanmedian(r)) if np.isfinite(r).any() else 0.0
        is_poor = typical >= USUAL and worst_r < typical / 2
        z = fisher_z(np.array([worst_r]), typical if is_poor else 0, size)[0]
        if is_poor:  # the others' correlation is an estimate too
            z /= np.sqrt(1 + size[0] / n[np.isfinite(r)].sum())
        if not ((is_poor or worst_r < REVERSED) and z >= -scipy.special.ndtri(CHANCE / checked)):
            break
        outlying.append((worst, worst_r, int(size[0])))
        kept &= element != worst
    if not checked:
        why = f"No {facet} shares {FEWEST_SHARED} examinees with another, so none is compared."
        yield not_run("agreement", why, f"each {facet}")
    elif not outlying:
        yield passed("agreement", "Each agrees with the others about as well as is usual.")
    mended = marking.refit(marking.ratings.filter(kept)) if outlying and kept.any() else None
    for place, r, n in outlying:
        touched = element == place
        harm = marking.harm(mended, touched)
        finding = (
            f"The ratings of {facet} {labels[place]} correlate {r:.2f} with the other ratings of "
            f"the same {counted(n, 'examinee')}." + (f" Leaving them out {harm}." if harm else "")
        )
        cause = "They were joined to the wrong examinees, or were not given with care."
        if not np.ptp(marking.fit.ratings.score[touched]):
            cause = "They are all the same score."
        elif r < REVERSED:
            cause = "They run in reverse, with the lowest score for the best work."
        matters = harm is None or harm.reaches() or not harm.examinees
        # A criterion such as handwriting can be weak and still belong.
        verdict = "held" if matters and (facet == marking.panel.rater or r < UNRELATED) else "noted"
        remedy = "Correct these ratings, or take them out of the file."
        subject = f"{facet} {labels[place]}"
        yield Check(
            check="agreement",
            subject=subject,
            verdict=verdict,
            finding=finding,
            examinees=marking.examinees(touched),
            likely_cause=cause,
            remedy=remedy,
        )


def check_criteria(marking: Marking, tasks: tuple[str, ...]) -> Iterator[Check]:
    """Check that the criteria are one dimension. Tasks may differ freely, as stations do."""
    persons = len(marking.fit.persons.labels)
    for facet in marking.panel.facets:
        labels = marking.fit.ratings.texts(facet)
        if facet in (marking.panel.rater, *tasks) or not 4 <= len(labels) <= MOST_CRITERIA:
            continue
        parts = PartMeans.of(marking.levelled, marking.codes[ID], marking.codes[facet])
        if persons < FEWEST_EXAMINEES or len(parts.mean) < 0.8 * persons * len(labels):
            yield not_run("one_dimension", f"Too few examinees have every {facet}.", facet)
            continue
        means = np.full((persons, len(labels)), np.nan)
        means[parts.owner, parts.element] = parts.mean
        remedies = ("Reverse the ratings of one set.", "Score each set in a study of its own.")
        noun = f"levels of {facet}"
        yield judge_split(find_clearest_split(means, 2), labels, noun, facet, persons, remedies)


def check_end_categories(marking: Marking, tasks: tuple[str, ...]) -> Iterator[Check]:
    """Find rare lowest or highest scores that do not go with the examinees' other ratings.

    Without anchors, even one stray rating adds a threshold, and so moves every measure.
    """
    ratings, options, person = marking.fit.ratings, marking.fit.options, marking.codes[ID]
    if len(marking.fit.persons.labels) < FEWEST_SHARED:
        yield not_run("end_category", f"End categories need {FEWEST_SHARED} examinees.")
        return
    # What each rating should be: its rater's and criterion's level, and the examinee's other work.
    usual = marking.shares - marking.levelled
    standing = PartMeans.of(marking.levelled, person, np.arange(len(person)))
    expectations = [usual + standing.others[standing.of_rating]]
    # A missing script gets the code on every criterion, so only other scripts can show it.
    if separate := [marking.codes[f] for f in (marking.panel.rater, *tasks) if f]:
        scripts = PartMeans.of(marking.levelled, person, combine(separate))
        expectations.append(usual + scripts.others[scripts.of_rating])
    for number, name in enumerate(ratings.scale_names):
        on_scale: Bools = ratings.scale == number
        scores: Ints = ratings.score[on_scale]
        for end in {scores.min(), scores.max()} if len(scores) else ():
            is_lone = bool((scores == end).sum() <= LONE)
            evidence = max(
                stray_evidence(expected[on_scale], scores, end)
                for expected in expectations[: 2 - is_lone]
            )
            is_fixed = options.range_of(name) or name in options.thresholds
            bar = LONE_EVIDENCE if is_lone and not is_fixed else STRAY_EVIDENCE
            if evidence >= bar and (scores == end).mean() < RARE:
                scale = name if options.partial_credit else None
                yield _judge_stray_score(
                    marking, on_scale & (ratings.score == end), end * marking.panel.step, scale
                )
    yield passed("end_category", "The lowest and highest ratings go with ability.")


def _judge_stray_score(marking: Marking, stray: Bools, score: float, scale: str | None) -> Check:
    harm = marking.harm(marking.refit(marking.ratings.filter(~stray)))
    return Check(
        check="end_category",
        subject=subject_of(f"{score:g}", scale),
        verdict="held" if harm is None or harm.reaches() else "noted",
        finding=f"The score {score:g}{f' for {scale}' if scale else ''} is given "
        f"{counted(int(stray.sum()), 'time')}, to examinees whose other ratings do not lead one to "
        "expect it." + (f" Across all examinees, leaving it out {harm}." if harm else ""),
        examinees=harm.examinees if harm else marking.examinees(stray),
        likely_cause="It is a typing slip, or a code for a missing rating.",
        remedy="Correct it, or list it under `missing`. With `score_range` set in [ratings], "
        "a score "
        "outside it is refused with its line.",
    )

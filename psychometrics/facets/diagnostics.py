"""What the residuals say: personal errors, unexpected ratings and bias."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from ..arrays import Floats, Ints, ratio, within
from ..long import combine, example_rows
from ..residuals import PersonalErrors, residual_variance
from .estimate import adjust_extreme_totals
from .fit import FacetsFit
from .ratings import category_probabilities, solve_shifts


def _codes(fit: FacetsFit, facets: Sequence[str]) -> list[Ints]:
    if unknown := [facet for facet in facets if facet not in fit.elements]:
        raise ValueError(f"{unknown[0]!r} is not a facet; the facets are {', '.join(fit.elements)}")
    return [fit.ratings.codes[facet] for facet in facets]


def _expected_scores(fit: FacetsFit, rows: Ints) -> Floats:
    return fit.fitted.expected_scores(fit.fitted.logit[rows], fit.ratings.scale[rows])


def personal_errors(fit: FacetsFit, parts: str | Sequence[str] | None = None) -> PersonalErrors:
    """Lohman & Al-Mahrazi's personal SEMs for ratings, in the order of `fit.persons.labels`.

    `psem_item` takes single ratings as parts (Eq. 4). `psem_subtest` takes the levels of the
    facet or facets in `parts` (Eq. 6), and is NaN for an examinee with fewer than two. SEMs are
    in raw-score points; `theta`, its standard errors and the band are in user units.
    """
    persons, counted, size = fit.persons, fit.counts_for_person, len(fit.persons.labels)
    residual, person = fit.fitted.residual[counted], fit.ratings.codes[fit.person_facet][counted]
    by_item, by_part = residual_variance(residual, within(person, size)), np.full(size, np.nan)
    if parts:
        levels = _codes(fit, [parts] if isinstance(parts, str) else parts)
        part = combine([person, *(level[counted] for level in levels)])
        owner = person[example_rows(part)]
        variance = residual_variance(residual, within(owner, size), within(part, len(owner)))
        by_part = np.where(np.bincount(owner, minlength=size) > 1, variance, np.nan)
    rated = np.where(persons.n_used > 0, 1, np.nan)
    return PersonalErrors(
        theta=persons.measure,
        se_theta=persons.se,
        extreme=persons.extreme * fit.options.sign(fit.person_facet),
        sem_irt=np.sqrt(persons.information) * rated,
        psem_item=np.sqrt(by_item) * rated,
        psem_subtest=np.sqrt(by_part),
    )


@dataclass(frozen=True)
class PartScores:
    """Each examinee's ratings at each level of one facet, with one entry for each such part."""

    person: Ints  # a place in `fit.persons.labels`
    element: Ints  # a place in the facet's labels
    n: Ints
    observed: Floats  # mean rating
    expected: Floats
    p: Floats  # by examinee: that one measure explains all their parts; NaN with fewer than two


def part_scores(fit: FacetsFit, facet: str) -> PartScores:
    """Compare each examinee's observed and expected mean rating at each level of `facet`.

    The test is a chi-square on parts - 1 df: the sum of squared part residuals over their
    variances.
    """
    persons, fitted, (levels,) = fit.persons, fit.fitted, _codes(fit, [facet])
    codes, size = fit.ratings.codes[fit.person_facet], len(persons.labels)
    rows = np.flatnonzero(fit.counts_for_person)
    part = combine([codes[rows], levels[rows]])
    example = rows[example_rows(part)]
    total, n, owner = within(part, len(example)), np.bincount(part), codes[example]
    squares = ratio(np.square(total(fitted.residual[rows])), total(fitted.variance[rows]))
    df = np.bincount(owner, minlength=size) - 1
    p = scipy.special.chdtrc(np.maximum(df, 1), within(owner, size)(squares))
    return PartScores(
        person=owner,
        element=levels[example],
        n=n,
        observed=total(fit.ratings.score[rows].astype(float)) / n,
        expected=total(_expected_scores(fit, rows)) / n,
        p=np.where((df > 0) & (persons.extreme == 0), p, np.nan),
    )


def fair_curve(fit: FacetsFit, measure: ArrayLike) -> Floats:
    """Return the fair average (in score points) at each examinee measure (in user units).

    Rating scales are weighted by their use.
    """
    options, fitted = fit.options, fit.fitted
    sign = options.sign(fit.person_facet)
    logit = sign * (np.asarray(measure, dtype=float) - options.origin) / options.units
    logit += sum(
        elements.typical_effect for f, elements in fit.elements.items() if f != options.person
    )
    use = np.bincount(fit.ratings.scale, minlength=len(fitted.steps.top)) * (fitted.steps.top > 0)
    curve = np.zeros(len(logit))
    for scale in np.flatnonzero(use):
        for part, p in category_probabilities(logit, np.full(len(logit), scale), fitted.offsets):
            curve[part] += use[scale] / use.sum() * (fitted.steps.score[:, scale] @ p)
    return curve


@dataclass(frozen=True)
class UnexpectedRatings:
    """Ratings with large standardised residuals `z`, the largest first."""

    row: Ints  # positions in the input
    labels: dict[str, NDArray[Any]]
    score: Ints
    expected: Floats
    z: Floats


def unexpected_ratings(fit: FacetsFit, beyond: float = 3.0) -> UnexpectedRatings:
    """List the ratings whose standardised residual lies beyond +/- `beyond`."""
    ratings, z = fit.ratings, fit.fitted.z
    rows = np.flatnonzero(np.abs(z) > beyond)
    rows = rows[np.argsort(-np.abs(z[rows]), kind="stable")]
    labels = {facet: ratings.labels[facet][codes[rows]] for facet, codes in ratings.codes.items()}
    expected = _expected_scores(fit, rows)
    return UnexpectedRatings(
        row=ratings.row[rows],
        labels=labels,
        score=ratings.score[rows],
        expected=expected,
        z=z[rows],
    )


@dataclass(frozen=True)
class Bias:
    """One entry for each combination of elements that has ratings in the joint estimation."""

    labels: dict[str, NDArray[Any]]
    n: Ints
    observed: Floats  # total score
    expected: Floats
    size: Floats  # user units; positive where the scores are higher than the measures predict
    se: Floats
    t: Floats
    p: Floats  # two-sided, on n - 1 degrees of freedom
    extreme: Ints  # -1 or 1 where the total was moved inward


def bias(fit: FacetsFit, *facets: str, extreme_adjustment: float = 0.5) -> Bias:
    """Estimate interactions such as rater by criterion, with measures and thresholds fixed.

    The size is the shift, in user units, that makes a combination's expected total equal its
    observed one. An extreme total is first moved inward by `extreme_adjustment` score points.
    """
    if not facets or not 0 < extreme_adjustment < 1:
        raise ValueError("bias needs facets, and an extreme_adjustment between 0 and 1")
    ratings, fitted, rows = fit.ratings, fit.fitted, np.flatnonzero(fit.fitted.used)
    codes = [column[rows] for column in _codes(fit, facets)]
    group, scale = combine(codes), ratings.scale[rows]
    example = example_rows(group)
    total, n = within(group, len(example)), np.bincount(group)
    observed = total(fitted.step[rows].astype(float))
    target = adjust_extreme_totals(
        observed, total(fitted.steps.top[scale].astype(float)), extreme_adjustment
    )
    shift, information = solve_shifts(group, target, fitted.logit[rows], scale, fitted.offsets)
    t = shift * np.sqrt(information)
    return Bias(
        labels={f: ratings.labels[f][c[example]] for f, c in zip(facets, codes, strict=True)},
        n=n,
        observed=total(ratings.score[rows].astype(float)),
        expected=total(_expected_scores(fit, rows)),
        size=fit.options.units * shift,
        se=ratio(fit.options.units, np.sqrt(information)),
        t=t,
        p=np.where(n > 1, 2 * scipy.special.stdtr(np.maximum(n - 1, 1), -np.abs(t)), np.nan),
        extreme=np.sign(observed - target).astype(np.int8),
    )

"""The tables of a fit: FACETS' Tables 7 and 8, and Huebner & Skar's Tables 2 to 5."""

from dataclasses import dataclass
from math import nan, sqrt
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from ..arrays import Bools, Floats, Ints, ratio, within
from ..irt.curves import LogitItems, central_moment, mean_score
from ..long import combine, example_rows
from ..residuals import mean_square_sums, mean_squares
from .estimate import JointEstimates
from .options import FacetsOptions
from .ratings import DeclaredScales, Ratings, Steps, category_probabilities
from .subsets import Origin


@dataclass(frozen=True)
class FittedRatings:
    """One value per rating, in the order of `Ratings`, whose `row` leads back to the input.

    Scores are counted in steps from the lowest estimable category of the rating's scale.

    A rating that is neither `used` nor `served` has zero for its logit, residual and moments.
    """

    used: Bools  # in the joint estimation
    served: Bools  # used only to measure its one extreme element
    logit: Floats
    step: Ints
    residual: Floats
    variance: Floats
    fourth: Floats  # central moment
    log_p: Floats
    steps: Steps
    offsets: Floats

    @property
    def z(self) -> Floats:
        """Standardised residuals; NaN for the ratings that were set aside."""
        return ratio(self.residual, np.sqrt(self.variance) * self.used)

    def expected_scores(self, logit: Floats, scale: Ints) -> Floats:
        """Return the expected score at each logit, on the given scale even if it is squeezed."""
        expected = np.empty(len(logit))
        for part, p in category_probabilities(logit, scale, self.offsets):
            expected[part] = (p * self.steps.score[:, scale[part]]).sum(axis=0)
        return expected

    def counts_for(self, extreme: Ints, codes: Ints) -> Bools:
        """Mark the ratings that measure their element of one facet.

        `extreme` has a value for each element, and `codes` for each rating.
        """
        return self.used | (self.served & (extreme != 0)[codes]) if extreme.any() else self.used


def compute_residuals(ratings: Ratings, column: Ints, estimates: JointEstimates) -> FittedRatings:
    """Compute each rating's logit, residual and moments. `column` is `DeclaredScales.column`."""
    used, steps = estimates.screened.used, estimates.steps
    step, known = steps.step[ratings.scale, column], used | estimates.served
    logit = np.zeros(len(step))
    for facet, codes in ratings.codes.items():
        logit += estimates.effects[facet][codes]
    logit[~known] = 0
    values = np.empty((4, len(step)))
    for part, p in category_probabilities(logit, ratings.scale, estimates.offsets):
        values[0, part] = step[part] - mean_score(p)
        values[1, part], values[2, part] = central_moment(p, 2), central_moment(p, 4)
        chosen = p.take(step[part] * p.shape[1] + np.arange(p.shape[1]))
        values[3, part] = np.log(np.maximum(chosen, 1e-300))
    values[:, ~known] = 0
    residual, variance, fourth, log_p = values
    return FittedRatings(
        used=used,
        served=estimates.served,
        logit=logit,
        step=step,
        residual=residual,
        variance=variance,
        fourth=fourth,
        log_p=log_p,
        steps=steps,
        offsets=estimates.offsets,
    )


@dataclass(frozen=True)
class Separation:
    """The spread of a facet's measures against their errors, in the measures' units.

    With fewer than two elements, whatever needs a spread is NaN.
    """

    n: int
    mean: float
    sd: float
    mse: float  # the mean squared standard error
    adjusted_variance: float  # SA squared = SD squared - MSE, at least 0: the paper's row "SA"
    reliability: float  # R
    separation: float  # G
    strata: float  # H
    chi_square: float  # of "all elements have the same measure"
    df: int
    p: float


def separation(measure: ArrayLike, se: ArrayLike, *, population: bool = False) -> Separation:
    """Compute a facet's reliability R, separation G, strata H and fixed chi-square.

    `measure` and `se` have one value per element, in the same units; elements where either is not
    finite are left out. The variance divides by n - 1, or by n if `population` is set.
    """
    measures, errors = np.asarray(measure, dtype=float), np.asarray(se, dtype=float)
    known = np.isfinite(measures) & np.isfinite(errors)
    measures, squares, n = measures[known], np.square(errors[known]), int(known.sum())
    mean, mse = (float(measures.mean()), float(squares.mean())) if n else (nan, nan)
    if n < 2:
        return Separation(
            n=n,
            mean=mean,
            sd=nan,
            mse=mse,
            adjusted_variance=nan,
            reliability=nan,
            separation=nan,
            strata=nan,
            chi_square=nan,
            df=0,
            p=nan,
        )
    variance = float(measures.var(ddof=0 if population else 1))
    adjusted = max(variance - mse, 0.0)
    ratio = sqrt(adjusted / mse)
    common = np.average(measures, weights=1 / squares)
    chi_square = float(((measures - common) ** 2 / squares).sum())
    return Separation(
        n=n,
        mean=mean,
        sd=sqrt(variance),
        mse=mse,
        adjusted_variance=adjusted,
        reliability=adjusted / (adjusted + mse),
        separation=ratio,
        strata=(4 * ratio + 1) / 3,
        chi_square=chi_square,
        df=n - 1,
        p=float(scipy.special.chdtrc(n - 1, chi_square)),
    )


@dataclass(frozen=True)
class Elements:
    """One facet's elements in the order of their sorted labels; measures in user units."""

    labels: NDArray[Any]
    n: Ints  # ratings with a score
    n_used: Ints  # those that the measure rests on
    total_score: Floats  # of the latter, as given
    observed_average: Floats  # of all n
    fair_average: Floats
    measure: Floats  # NaN where no rating can measure the element
    se: Floats  # units / sqrt(information)
    information: Floats  # the sum of model variances, per squared logit
    infit: Floats  # the four fit statistics are NaN for an extreme element
    outfit: Floats
    infit_z: Floats
    outfit_z: Floats
    extreme: Ints  # -1 for the lowest possible score, 1 for the highest, else 0
    detached: Bools  # in a small cluster that only extreme scores link to the rest
    anchored: Bools
    group_anchored: Bools
    displacement: Floats  # about how far an anchored measure would move if freed; else NaN
    typical_effect: float  # the logits that the facet adds to other facets' fair averages

    def separation(self, *, population: bool = False, extremes: bool = True) -> Separation:
        """MSE, SA, R, G, H and the fixed chi-square, with or without the extreme elements."""
        kept = extremes | (self.extreme == 0)
        return separation(self.measure[kept], self.se[kept], population=population)


def _typical_effect(
    effects: Floats, extreme: Ints, origin: Origin, options: FacetsOptions
) -> float:
    """A facet's mean. Every anchor counts, so that it does not depend on who is in the file."""
    absent = np.array(list(origin.absent.values()))
    absent = origin.sign * (absent - options.origin) / options.units
    values = np.concatenate([effects[(extreme == 0) & ~np.isnan(effects)], absent])
    return float(values.mean()) if len(values) and options.fair == "mean" else 0.0


def _fair_average(logit: Floats, codes: Ints, ratings: Ratings, fitted: FittedRatings) -> Floats:
    """The expected score at each element's `logit`, averaged over the scales it was rated on."""
    pair = combine([ratings.scale, codes])
    example = example_rows(pair)
    element, scale = codes[example], ratings.scale[example]
    weight = (np.bincount(pair) * (fitted.steps.top[scale] > 0)).astype(float)
    expected = fitted.expected_scores(np.nan_to_num(logit[element]), scale)
    total = within(element, len(logit))
    return np.where(np.isnan(logit), np.nan, ratio(total(expected * weight), total(weight)))


def _fit_sums(ratings: Ratings, fitted: FittedRatings) -> dict[str, Floats]:
    """The sums behind infit and outfit for every facet, from one pass over the used ratings."""
    main, example = ratings.largest, example_rows(ratings.cell)
    sizes = {facet: len(labels) for facet, labels in ratings.labels.items()}

    def total(values: Floats) -> Floats:
        by_cell = within(ratings.cell, len(example))(values)
        return np.concatenate(
            [
                within(codes, sizes[facet])(values)
                if facet == main
                else within(codes[example], sizes[facet])(by_cell)
                for facet, codes in ratings.codes.items()
            ]
        )

    moments = (values * fitted.used for values in (fitted.residual, fitted.variance, fitted.fourth))
    sums = mean_square_sums(*moments, total=total)
    return dict(zip(sizes, np.split(sums, np.cumsum(list(sizes.values()))[:-1], 1), strict=True))


def describe_elements(
    ratings: Ratings,
    fitted: FittedRatings,
    estimates: JointEstimates,
    origins: dict[str, Origin],
    options: FacetsOptions,
) -> dict[str, Elements]:
    """Build each facet's table of measures, standard errors and fit (FACETS' Table 7)."""
    effects, extreme = estimates.effects, estimates.screened.extreme
    typical = {f: _typical_effect(effects[f], extreme[f], origins[f], options) for f in effects}
    sums, score, tables = _fit_sums(ratings, fitted), ratings.score.astype(float), {}
    aside = np.flatnonzero(~fitted.used)
    for facet, codes in ratings.codes.items():
        origin, size = origins[facet], len(effects[facet])
        total, total_aside = within(codes, size), within(codes[aside], size)
        counts = fitted.counts_for(extreme[facet], codes)
        n, given = np.bincount(codes, minlength=size), total(score)
        information = sums[facet][2] + total_aside(fitted.variance[aside] * counts[aside])
        others = sum(effect for other, effect in typical.items() if other != facet)
        grouped = (origin.group > 0) & (not origin.centred)
        displacement = np.full(size, np.nan)
        if (fixed := origin.anchored | grouped).any():
            newton_step = ratio(total(fitted.residual * fitted.used), sums[facet][2])
            displacement[fixed] = origin.sign * options.units * newton_step[fixed]
        fit, detached = mean_squares(sums[facet]), estimates.screened.detached[facet] != 0
        tables[facet] = Elements(
            labels=ratings.labels[facet],
            n=n,
            n_used=n - total_aside(1.0 - counts[aside]).astype(int),
            total_score=given - total_aside(score[aside] * ~counts[aside]),
            observed_average=ratio(given, n.astype(float)),
            fair_average=_fair_average(effects[facet] + others, codes, ratings, fitted),
            measure=options.origin + origin.sign * options.units * effects[facet],
            se=ratio(options.units, np.sqrt(information)),
            information=information,
            infit=fit.infit,
            outfit=fit.outfit,
            infit_z=fit.infit_z,
            outfit_z=fit.outfit_z,
            extreme=extreme[facet] * ~(detached & np.isnan(effects[facet])),
            detached=detached,
            anchored=origin.anchored,
            group_anchored=grouped,
            displacement=displacement,
            typical_effect=typical[facet],
        )
    return tables


@dataclass(frozen=True)
class RatingScale:
    """One set of thresholds, with a value for every category of the scale, used or not.

    Thresholds and measures are in user units, relative to the rating's location. A category that
    is not `modelled` has probability zero, and the next threshold spans the steps on both sides.
    """

    categories: Ints
    count: Ints
    modelled: Bools
    threshold: Floats  # NaN for the lowest modelled category and for those not modelled
    se: Floats  # with all other parameters taken as known
    average_measure: Floats  # should rise with the category
    outfit: Floats  # observed over expected squared standardised residuals in the category
    anchored: bool
    step: Ints  # the score that the model gives each category
    units: float

    @property
    def share(self) -> Floats:
        """Each category's share of the ratings."""
        return self.count / max(self.count.sum(), 1)

    @property
    def disordered(self) -> Bools:
        """Where a threshold lies below the one before it."""
        known = np.flatnonzero(~np.isnan(self.threshold))
        per_step = self.threshold[known] / np.diff(self.step[self.modelled])
        return np.isin(np.arange(len(self.threshold)), known[1:][np.diff(per_step) < 0])

    def as_anchors(self) -> dict[int, float]:
        """Return category -> threshold, as the `thresholds` option takes it."""
        values = np.nan_to_num(self.threshold[self.modelled]).tolist()
        return dict(zip(self.categories[self.modelled].tolist(), values, strict=True))

    def probabilities(self, measure: ArrayLike) -> Floats:
        """Category curves, as categories x measures."""
        step = self.step[self.modelled]
        offsets = np.full(max(step.max(initial=0), 1) + 1, np.inf)
        offsets[step] = np.nancumsum(self.threshold)[self.modelled] / self.units
        logit = np.atleast_1d(np.asarray(measure, dtype=float)) / self.units
        p = LogitItems(np.ones(1), offsets[1:, None]).probabilities(logit)[:, 0]
        return p[self.step] * self.modelled[:, None]


def _expected_sums(ratings: Ratings, fitted: FittedRatings) -> Floats:
    """By step and scale: the threshold's information, and the expected sum of squared z."""
    sums = np.zeros((2, *fitted.offsets.shape))
    used = fitted.used
    scale, mean = ratings.scale[used], (fitted.step - fitted.residual)[used]
    precision, steps = 1 / np.maximum(fitted.variance[used], 1e-100), len(fitted.offsets)
    for part, p in category_probabilities(fitted.logit[used], scale, fitted.offsets):
        starts = np.flatnonzero(np.diff(scale[part], prepend=-1))
        at_least = p.copy()
        for step in range(steps - 2, -1, -1):
            at_least[step] += at_least[step + 1]
        squares = p * np.square(np.arange(steps)[:, None] - mean[part]) * precision[part]
        for kind, values in enumerate((at_least * (1 - at_least), squares)):
            sums[kind][:, scale[part][starts]] += np.add.reduceat(values, starts, axis=1)
    return sums


def describe_scales(
    ratings: Ratings, declared: DeclaredScales, fitted: FittedRatings, units: float
) -> dict[str, RatingScale]:
    """Build each rating scale's table of thresholds and category use (FACETS' Table 8)."""
    shape, steps, anchored = declared.allowed.shape, fitted.steps, declared.anchored
    total = within(ratings.scale * shape[1] + declared.column, declared.allowed.size)
    count, count_used = declared.counts(ratings.scale), declared.counts(ratings.scale, fitted.used)
    logits = ratio(total(fitted.logit * fitted.used).reshape(shape), count_used.astype(float))
    squares = total(np.where(fitted.used, np.square(fitted.z), 0)).reshape(shape)
    information, expected = _expected_sums(ratings, fitted)
    tables = {}
    for scale, name in enumerate(ratings.scale_names):
        shown = declared.allowed[scale] | steps.present[scale]
        modelled, step = steps.present[scale, shown], steps.step[scale, shown]
        upper = np.flatnonzero(modelled)[1:]
        threshold, se = np.full((2, len(step)), np.nan)
        threshold[upper] = units * np.diff(fitted.offsets[step[modelled], scale])
        se[upper] = ratio(units, np.sqrt(np.maximum(information[step[upper], scale], 0)))
        tables[name] = RatingScale(
            categories=declared.scores[shown],
            count=count[scale, shown],
            modelled=modelled,
            threshold=threshold,
            se=se,
            average_measure=units * logits[scale, shown],
            outfit=ratio(squares[scale, shown], expected[step, scale] * modelled),
            anchored=bool(anchored[scale]),
            step=step,
            units=units,
        )
    return tables

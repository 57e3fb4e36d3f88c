"""Joint estimation: set extreme elements aside, solve for the rest, then measure the extremes.

Estimation works with effects: the logits that an element adds to a rating, whichever way its facet
is oriented.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..long import renumber
from .newton import Constraints, RatingLayout, maximise_likelihood
from .options import FacetsOptions
from .ratings import DeclaredScales, Ratings, Steps, solve_shifts
from .subsets import Divergence, NoFiniteSolutionError, Origin, require_connected

GROUP_ROUNDS = 200


@dataclass(frozen=True)
class NonExtreme:
    """What is left for joint estimation once the extreme elements are set aside."""

    used: Bools  # for each rating
    extreme: dict[str, Ints]  # for each element: -1 minimum, 1 maximum, else 0
    detached: dict[str, Ints]  # the same, for those that a `Divergence` showed to be extreme
    present: Bools  # scales x scores: anchored, or seen among the used ratings


def set_aside_extremes(
    ratings: Ratings,
    declared: DeclaredScales,
    anchored: dict[str, Bools],
    detached: dict[str, Ints],
) -> NonExtreme:
    """Set extreme elements aside until none is left: dropping one's ratings can expose another.

    `anchored` elements are never extreme, and `detached` ones are set aside from the start.
    """
    extreme: dict[str, Ints] = {facet: side.copy() for facet, side in detached.items()}
    used = np.ones(len(ratings.score), dtype=bool)
    for facet, side in detached.items():
        if side.any():
            used &= (side == 0)[ratings.codes[facet]]
    while True:
        seen = declared.counts(ratings.scale, used) > 0
        present = np.where(declared.anchored[:, None], np.isfinite(declared.thresholds), seen)
        lowest = present.argmax(axis=1)
        highest = present.shape[1] - 1 - present[:, ::-1].argmax(axis=1)
        used &= (present.sum(axis=1) > 1)[ratings.scale]
        above = (used & (declared.column > lowest[ratings.scale])).astype(float)
        below = (used & (declared.column < highest[ratings.scale])).astype(float)
        changed = False
        for facet, codes in ratings.codes.items():
            size = len(extreme[facet])
            ups, downs = np.bincount(codes, above, size), np.bincount(codes, below, size)
            side = np.sign(ups) - np.sign(downs)
            side[anchored[facet]] = 0
            if side.any():
                extreme[facet] += side.astype(np.int8)
                used &= (side == 0)[codes]
                changed = True
        if not changed:
            return NonExtreme(used=used, extreme=extreme, detached=detached, present=present)


def adjust_extreme_totals(observed: Floats, highest: Floats, adjustment: float) -> Floats:
    """Move totals of 0 or of `highest` inward by `adjustment` score points."""
    return observed + adjustment * ((observed == 0).astype(float) - (observed == highest))


def measure_extremes(
    ratings: Ratings,
    screened: NonExtreme,
    steps: Steps,
    effects: dict[str, Floats],
    offsets: Floats,
    adjustment: float,
) -> tuple[dict[str, Floats], Bools]:
    """Estimate the extreme elements' effects, which are NaN in `effects`.

    Each is measured from the ratings in which every other element has an estimate, and stays NaN
    without such a rating. Returns all the effects in logits, and a mask of the ratings so used.
    """
    rows = np.flatnonzero(~screened.used)
    rows = rows[steps.top[ratings.scale[rows]] > 0]
    parts = np.stack([effects[facet][codes[rows]] for facet, codes in ratings.codes.items()])
    alone, logit = np.isnan(parts).sum(axis=0) == 1, np.nansum(parts, axis=0)
    completed, served = {}, np.zeros(len(screened.used), dtype=bool)
    for facet, codes in ratings.codes.items():
        completed[facet] = effects[facet].copy()
        usable = alone & (screened.extreme[facet][codes[rows]] != 0)
        if usable.any():
            elements, group = renumber(codes[rows[usable]])
            scale = ratings.scale[rows[usable]]
            highest = np.bincount(group, steps.top[scale]).astype(float)
            target = adjust_extreme_totals(
                highest * (screened.extreme[facet][elements] > 0), highest, adjustment
            )
            shift, _ = solve_shifts(group, target, logit[usable], scale, offsets)
            completed[facet][elements] = shift
            served[rows[usable]] = True
    return completed, served


@dataclass(frozen=True)
class JointConvergence:
    """How Newton's method ended."""

    converged: bool
    iterations: int  # Newton steps
    largest_step: float  # the last one, in logits


@dataclass(frozen=True)
class JointEstimates:
    """The solution in logits, with the screening and the categories that it rests on."""

    effects: dict[str, Floats]  # NaN for an element that cannot be measured
    offsets: Floats  # steps x scales
    served: Bools  # the ratings that measured an extreme element
    convergence: JointConvergence
    screened: NonExtreme
    steps: Steps


class _ParameterMap:
    """Translates between effects by facet and the solver's two vectors."""

    def __init__(self, ratings: Ratings, layout: RatingLayout, free: dict[str, Bools]) -> None:
        self.ratings, self.layout, self.free = ratings, layout, free

    def pack(self, by_facet: dict[str, Any], by_offset: Any) -> tuple[Any, Any]:
        others = [by_facet[facet] for facet in self.layout.others]
        return by_facet[self.ratings.largest], np.concatenate([*others, by_offset[1:-1].T.ravel()])

    def unpack(self, main: Floats, rest: Floats) -> dict[str, Floats]:
        others = dict(zip(self.layout.others, np.split(rest, self.layout.bounds[1:]), strict=False))
        return {facet: others.get(facet, main) for facet in self.free}

    def constraints(self, origins: dict[str, Origin], free_offsets: Bools) -> tuple[Any, Any]:
        groups, taken = {}, 0
        for facet, origin in origins.items():
            groups[facet] = np.where(origin.group > 0, origin.group + taken, 0)
            taken += int(origin.group.max())
        free = self.pack(self.free, free_offsets)
        group = self.pack(groups, np.zeros(free_offsets.shape, dtype=np.intp))
        return Constraints(free[0], group[0]), Constraints(free[1], group[1])

    def divergence(self, main: Floats, rest: Floats) -> Divergence:
        offsets = self.layout.split(rest)[1].reshape(self.layout.counts.shape)
        return Divergence.along(self.unpack(main, rest), self.free, offsets)


def _starting_effects(
    ratings: Ratings,
    layout: RatingLayout,
    top: Ints,
    origins: dict[str, Origin],
    free: dict[str, Bools],
) -> dict[str, Floats]:
    """Anchors and group targets as given; the largest facet from the log-odds of its scores."""
    effects = {facet: origin.value.copy() for facet, origin in origins.items()}
    main = ratings.largest
    others = layout.cells @ np.concatenate([[], *(effects[facet] for facet in layout.others)])
    got = layout.by_main(layout.step.astype(float))
    missed = layout.by_main(top[layout.scale].astype(float)) - got
    count = np.maximum(layout.by_main(np.ones(len(layout.step))), 1)
    guess = np.log((got + 0.1) / (missed + 0.1)) - layout.by_main(others[layout.cell]) / count
    effects[main] = np.where(free[main], guess, effects[main])
    effects[main] += origins[main].shortfall(np.where(free[main], guess, np.nan))
    return effects


def _solve(
    ratings: Ratings,
    declared: DeclaredScales,
    screened: NonExtreme,
    steps: Steps,
    origins: dict[str, Origin],
    options: FacetsOptions,
) -> JointEstimates | Divergence:
    """Solve with these elements set aside, or return the direction in which estimates diverge."""
    used, person = screened.used, str(options.person)
    offsets, free_offsets = steps.starting_offsets(declared, declared.counts(ratings.scale, used))
    rated = {
        facet: np.bincount(codes, used, len(ratings.labels[facet])) > 0
        for facet, codes in ratings.codes.items()
    }

    def with_extremes(
        effects: dict[str, Floats], offsets: Floats
    ) -> tuple[dict[str, Floats], Bools]:
        known = {f: np.where(rated[f] | origins[f].anchored, effects[f], np.nan) for f in effects}
        adjustment = options.extreme_adjustment
        return measure_extremes(ratings, screened, steps, known, offsets, adjustment)

    if not used.any():  # fine where anchors measure a few extreme examinees
        effects, served = with_extremes({f: origin.value for f, origin in origins.items()}, offsets)
        if not served.any():
            raise NoFiniteSolutionError({}, (), person)
        return JointEstimates(
            effects=effects,
            offsets=offsets,
            served=served,
            convergence=JointConvergence(True, 0, 0.0),
            screened=screened,
            steps=steps,
        )

    require_connected(ratings, used, origins, rated, person)
    layout = RatingLayout(ratings, used, steps.step[ratings.scale, declared.column], offsets)
    free = {facet: rated[facet] & ~origin.anchored for facet, origin in origins.items()}
    mapping = _ParameterMap(ratings, layout, free)
    constraints = mapping.constraints(origins, free_offsets)
    effects, iterations = _starting_effects(ratings, layout, steps.top, origins, free), 0
    rounds = 0
    # A group anchor counts its extreme members, whose measures follow from the others'.
    while True:
        start = mapping.pack(effects, -offsets)
        solution = maximise_likelihood(
            layout, start, constraints, options.tolerance, options.max_iterations
        )
        if solution.divergence is not None:
            return mapping.divergence(*solution.divergence)
        rounds, iterations = rounds + 1, iterations + solution.iterations
        effects = mapping.unpack(solution.main, solution.rest)
        offsets = layout.offsets_at(solution.rest)
        measured, served = with_extremes(effects, offsets)
        gaps = {
            facet: origin.shortfall(measured[facet]) * free[facet]
            for facet, origin in origins.items()
            if options.group_extremes and not origin.centred
        }
        settled = all(np.abs(gap).max() < options.tolerance for gap in gaps.values())
        if settled or not solution.converged or rounds == GROUP_ROUNDS:
            record = JointConvergence(
                settled and solution.converged, iterations, solution.largest_step
            )
            return JointEstimates(
                effects=measured,
                offsets=offsets,
                served=served,
                convergence=record,
                screened=screened,
                steps=steps,
            )
        effects = {facet: effect + gaps.get(facet, 0) for facet, effect in effects.items()}


def estimate_measures(
    ratings: Ratings, declared: DeclaredScales, origins: dict[str, Origin], options: FacetsOptions
) -> JointEstimates:
    """Estimate effects and thresholds by joint maximum likelihood, in logits.

    Small clusters without a finite estimate are set aside, and the rest is solved again.
    """
    anchored = {facet: origin.anchored for facet, origin in origins.items()}
    detached: dict[str, Ints] = {f: np.zeros(len(mask), np.int8) for f, mask in anchored.items()}
    squeezed = np.array([options.squeezes(name) for name in ratings.scale_names])
    while True:
        screened = set_aside_extremes(ratings, declared, anchored, detached)
        steps = Steps.number(screened.present, declared.scores, squeezed)
        result = _solve(ratings, declared, screened, steps, origins, options)
        if isinstance(result, JointEstimates):
            return result
        step, top = steps.step[ratings.scale, declared.column], steps.top[ratings.scale]
        widened: dict[str, Ints] = {f: side + result.sides[f] for f, side in detached.items()}
        if not result.is_local(ratings, screened.used, step, top, widened):
            raise result.error(ratings, str(options.person))
        detached = widened

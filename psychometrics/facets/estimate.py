"""From screened ratings to measures: extreme scores, starting values, constraints, Newton."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..long import renumber
from .newton import Constraints, RatingLayout, maximise
from .options import FacetsOptions
from .ratings import DeclaredScales, Ratings, Steps, matching_shift
from .subsets import Escape, NoFiniteSolutionError, Origin, require_connected

GROUP_ROUNDS = 200


@dataclass(frozen=True)
class NonExtreme:
    """What is left for joint estimation once the extreme elements are set aside."""

    used: Bools  # for each rating
    extreme: dict[str, Ints]  # for each element: -1 minimum, 1 maximum, else 0
    detached: dict[str, Ints]  # those of them that escapes.py found
    present: Bools  # scales x scores: anchored, or seen among the used ratings


def screen(
    ratings: Ratings,
    declared: DeclaredScales,
    anchored: dict[str, Bools],
    detached: dict[str, Ints],
) -> NonExtreme:
    """Set extreme elements aside until none is left: losing one's ratings can expose another."""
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
        found = False
        for facet, codes in ratings.codes.items():
            size = len(extreme[facet])
            ups, downs = np.bincount(codes, above, size), np.bincount(codes, below, size)
            side = np.sign(ups) - np.sign(downs)
            side[anchored[facet]] = 0
            if side.any():
                extreme[facet] += side.astype(np.int8)
                used &= (side == 0)[codes]
                found = True
        if not found:
            return NonExtreme(used, extreme, detached, present)


def inward(observed: Floats, highest: Floats, adjustment: float) -> Floats:
    """Total scores, with the lowest and highest possible moved towards the middle."""
    return observed + adjustment * ((observed == 0).astype(float) - (observed == highest))


def measure_extremes(
    ratings: Ratings,
    screened: NonExtreme,
    steps: Steps,
    effects: dict[str, Floats],
    offsets: Floats,
    adjustment: float,
) -> tuple[dict[str, Floats], Bools]:
    """Fill in extreme elements' effects, which are NaN on entry; also say which ratings served.

    Each is measured from the ratings in which every other element has an estimate. An element
    without such a rating stays NaN.
    """
    rows = np.flatnonzero(~screened.used)
    rows = rows[steps.top[ratings.scale[rows]] > 0]
    parts = np.stack([effects[facet][codes[rows]] for facet, codes in ratings.codes.items()])
    alone, logit = np.isnan(parts).sum(axis=0) == 1, np.nansum(parts, axis=0)
    completed, served = {}, np.zeros(len(screened.used), dtype=bool)
    for facet, codes in ratings.codes.items():
        completed[facet] = effects[facet].copy()
        own = alone & (screened.extreme[facet][codes[rows]] != 0)
        if own.any():
            elements, group = renumber(codes[rows[own]])
            scale = ratings.scale[rows[own]]
            highest = np.bincount(group, steps.top[scale]).astype(float)
            target = inward(highest * (screened.extreme[facet][elements] > 0), highest, adjustment)
            shift, _ = matching_shift(group, target, logit[own], scale, offsets)
            completed[facet][elements] = shift
            served[rows[own]] = True
    return completed, served


@dataclass(frozen=True)
class JointConvergence:
    converged: bool
    iterations: int  # Newton steps
    largest_step: float  # the last one, in logits


@dataclass(frozen=True)
class Estimates:
    effects: dict[str, Floats]  # NaN for an element that cannot be measured
    offsets: Floats  # steps x scales
    served: Bools  # the ratings that measured an extreme element
    convergence: JointConvergence
    screened: NonExtreme
    steps: Steps


class _Joint:
    """Translates between effects by facet and the solver's two vectors."""

    def __init__(self, ratings: Ratings, design: RatingLayout, free: dict[str, Bools]) -> None:
        self.ratings, self.design, self.free = ratings, design, free

    def pack(self, by_facet: dict[str, Any], by_offset: Any) -> tuple[Any, Any]:
        others = [by_facet[facet] for facet in self.design.others]
        return by_facet[self.ratings.largest], np.concatenate([*others, by_offset[1:-1].T.ravel()])

    def unpack(self, main: Floats, rest: Floats) -> dict[str, Floats]:
        found = dict(zip(self.design.others, np.split(rest, self.design.bounds[1:]), strict=False))
        return {facet: found.get(facet, main) for facet in self.free}

    def constraints(self, origins: dict[str, Origin], free_offsets: Bools) -> tuple[Any, Any]:
        groups, taken = {}, 0
        for facet, origin in origins.items():
            groups[facet] = np.where(origin.group > 0, origin.group + taken, 0)
            taken += int(origin.group.max())
        free = self.pack(self.free, free_offsets)
        group = self.pack(groups, np.zeros(free_offsets.shape, dtype=np.intp))
        return Constraints(free[0], group[0]), Constraints(free[1], group[1])

    def escape(self, main: Floats, rest: Floats) -> Escape:
        offsets = self.design.split(rest)[1].reshape(self.design.counts.shape)
        return Escape.along(self.unpack(main, rest), self.free, offsets)


def _starting_effects(
    ratings: Ratings,
    design: RatingLayout,
    top: Ints,
    origins: dict[str, Origin],
    free: dict[str, Bools],
) -> dict[str, Floats]:
    """Anchors and group targets as given; the largest facet from the log-odds of its scores."""
    effects = {facet: origin.value.copy() for facet, origin in origins.items()}
    main = ratings.largest
    others = design.cells @ np.concatenate([[], *(effects[facet] for facet in design.others)])
    got = design.by_main(design.step.astype(float))
    missed = design.by_main(top[design.scale].astype(float)) - got
    count = np.maximum(design.by_main(np.ones(len(design.step))), 1)
    guess = np.log((got + 0.1) / (missed + 0.1)) - design.by_main(others[design.cell]) / count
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
) -> Estimates | Escape:
    used, person = screened.used, str(options.person)
    offsets, free_offsets = steps.starting_offsets(declared, declared.counts(ratings.scale, used))
    rated = {
        facet: np.bincount(codes, used, len(ratings.labels[facet])) > 0
        for facet, codes in ratings.codes.items()
    }

    def completed(effects: dict[str, Floats], offsets: Floats) -> tuple[dict[str, Floats], Bools]:
        known = {f: np.where(rated[f] | origins[f].anchored, effects[f], np.nan) for f in effects}
        adjustment = options.extreme_adjustment
        return measure_extremes(ratings, screened, steps, known, offsets, adjustment)

    if not used.any():  # fine where anchors measure a few extreme examinees
        effects, served = completed({f: origin.value for f, origin in origins.items()}, offsets)
        if not served.any():
            raise NoFiniteSolutionError({}, (), person)
        return Estimates(effects, offsets, served, JointConvergence(True, 0, 0.0), screened, steps)

    require_connected(ratings, used, origins, rated, person)
    design = RatingLayout(ratings, used, steps.step[ratings.scale, declared.column], offsets)
    free = {facet: rated[facet] & ~origin.anchored for facet, origin in origins.items()}
    joint = _Joint(ratings, design, free)
    constraints = joint.constraints(origins, free_offsets)
    effects, iterations = _starting_effects(ratings, design, steps.top, origins, free), 0
    rounds = 0
    # A group anchor counts its extreme members, whose measures follow from the others'.
    while True:
        start = joint.pack(effects, -offsets)
        solution = maximise(design, start, constraints, options.tolerance, options.max_iterations)
        if solution.escape is not None:
            return joint.escape(*solution.escape)
        rounds, iterations = rounds + 1, iterations + solution.iterations
        effects = joint.unpack(solution.main, solution.rest)
        offsets = design.offsets_at(solution.rest)
        measured, served = completed(effects, offsets)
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
            return Estimates(measured, offsets, served, record, screened, steps)
        effects = {facet: effect + gaps.get(facet, 0) for facet, effect in effects.items()}


def estimate(
    ratings: Ratings, declared: DeclaredScales, origins: dict[str, Origin], options: FacetsOptions
) -> Estimates:
    """Set aside what has no finite estimate, and solve for the rest."""
    anchored = {facet: origin.anchored for facet, origin in origins.items()}
    detached: dict[str, Ints] = {f: np.zeros(len(held), np.int8) for f, held in anchored.items()}
    squeezed = np.array([options.squeezes(name) for name in ratings.scale_names])
    while True:
        screened = screen(ratings, declared, anchored, detached)
        steps = Steps.number(screened.present, declared.scores, squeezed)
        found = _solve(ratings, declared, screened, steps, origins, options)
        if isinstance(found, Estimates):
            return found
        step, top = steps.step[ratings.scale, declared.column], steps.top[ratings.scale]
        both: dict[str, Ints] = {f: side + found.sides[f] for f, side in detached.items()}
        if not found.is_local(ratings, screened.used, step, top, both):
            raise found.error(ratings, str(options.person))
        detached = both

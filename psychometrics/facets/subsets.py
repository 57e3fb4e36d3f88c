"""Whether the measures are identified: origins, connected subsets and finite solutions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ..arrays import Bools, Floats, Ints, ratio
from ..long import combine, example_rows, renumber
from .options import FacetsOptions
from .ratings import Ratings

SAME = 1e-6  # shifts closer than this are equal; the trial shifts have SD 1
SHOWN = 6  # labels or subsets in a message


@dataclass(frozen=True)
class Origin:
    """The constraints on one facet's effects: the logits that its elements add to a rating."""

    sign: int  # 1 where a higher measure means higher scores, else -1
    anchored: Bools
    group: Ints  # elements with the same number above 0 keep their mean
    value: Floats  # the anchored effect, or the element's share in its group's target
    centred: bool
    absent: dict[str, float]  # anchors, in user units, whose elements are not in the data

    def shortfall(self, effects: Floats) -> Floats:
        """What each element must gain for its group's mean to be on target. NaNs do not count."""
        known = ~np.isnan(effects)
        gaps = np.bincount(self.group, np.where(known, self.value - effects, 0)).astype(float)
        gaps = np.nan_to_num(ratio(gaps, np.bincount(self.group, known).astype(float)))
        gaps[0] = 0
        return gaps[self.group]


def build_origin(facet: str, ratings: Ratings, options: FacetsOptions) -> Origin:
    """Build a facet's constraints from its anchors, group anchors or centring."""
    size = len(ratings.labels[facet])
    sign = options.sign(facet)
    anchors, groups = options.anchors.get(facet, {}), options.group_anchors.get(facet, {})
    centred = not (anchors or groups or facet in (options.noncentered or ()))
    anchored, group, value = np.zeros(size, bool), np.full(size, int(centred)), np.zeros(size)
    absent = {}
    if anchors or groups:
        place = {text: code for code, text in enumerate(ratings.texts(facet))}
        absent = {text: measure for text, measure in anchors.items() if text not in place}
        for number, members in enumerate([anchors, *groups.values()]):
            for text in members.keys() & place.keys():
                code = place[text]
                anchored[code], group[code] = number == 0, number
                value[code] = sign * (members[text] - options.origin) / options.units
    return Origin(
        sign=sign, anchored=anchored, group=group, value=value, centred=centred, absent=absent
    )


@dataclass(frozen=True)
class Subset:
    """Ratings whose elements can be compared with one another."""

    ratings: int
    elements: dict[str, tuple[Any, ...]]


class DisconnectedError(ValueError):
    """The measures have no unique solution. The message quotes no examinee's label.

    `subsets` come largest first. `facets` are those that cannot be compared across subsets; with
    a single subset, they are the facets that no anchor or centring holds in place.
    """

    def __init__(self, subsets: tuple[Subset, ...], facets: tuple[str, ...], person: str) -> None:
        super().__init__(subsets, facets, person)
        self.subsets, self.facets, self.person = subsets, facets, person

    def __str__(self) -> str:
        names = " and ".join(self.facets)
        if len(self.subsets) == 1:
            return (
                f"nothing fixes the origin of {names}: centre all but one of them, or anchor "
                "elements that occur in these ratings"
            )
        lines = [
            f"the ratings form {len(self.subsets):,} subsets, across which {names} measures "
            "cannot be compared. Add overlapping ratings, or anchor each subset"
        ]
        for number, subset in enumerate(self.subsets[:SHOWN], 1):
            elements = {facet: subset.elements[facet] for facet in self.facets}
            parts = describe_members(elements, self.person)
            lines.append(f"  subset {number} ({subset.ratings:,} ratings): {'; '.join(parts)}")
        return "\n".join(lines)


def list_labels(labels: tuple[Any, ...]) -> str:
    """List the first few labels for a message, and count the rest."""
    more = f" and {len(labels) - SHOWN:,} more" if len(labels) > SHOWN else ""
    return ", ".join(map(str, labels[:SHOWN])) + more


def describe_members(elements: dict[str, tuple[Any, ...]], person: str) -> list[str]:
    """Each facet's elements for a message: examinees are counted, never named."""
    return [
        f"{len(labels):,} of {facet}" if facet == person else f"{facet} {list_labels(labels)}"
        for facet, labels in elements.items()
    ]


def _merge_elements(codes: list[Ints], classes: list[Ints]) -> tuple[list[Ints], list[Ints]]:
    """Join elements whose ratings agree in every other facet (Weeks & Williams, 1964).

    This settles nearly every real design and leaves a few rows for the numerical check.
    """
    rows = [joined[column] for joined, column in zip(classes, codes, strict=True)]
    merged = True
    while merged:
        merged = False
        for facet in np.argsort([-len(joined) for joined in classes], kind="stable"):
            column_classes, size = rows[facet], int(classes[facet].max()) + 1
            others = [row for index, row in enumerate(rows) if index != facet]
            context = combine(others, len(column_classes))
            partner = column_classes[example_rows(context)][context]
            if (partner == column_classes).all():
                continue
            links = scipy.sparse.coo_array(
                (np.ones(len(column_classes), bool), (column_classes, partner)), (size, size)
            )
            joined = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
            joined = joined.astype(np.intp)
            classes[facet], rows[facet] = joined[classes[facet]], joined[column_classes]
            keep = example_rows(context)  # a context now has one class, so one row says it all
            rows, merged = [row[keep] for row in rows], True
    return rows, classes


def _free_shifts(codes: list[Ints], origins: list[Origin], rated: list[Bools]) -> list[Floats]:
    """A random change of every element that alters no rating and breaks no constraint."""
    start = [renumber(np.where(o.anchored, 0, 1 + np.arange(len(o.anchored))))[1] for o in origins]
    rows, classes = _merge_elements(codes, start)
    design, constraints, movable = [], [], []
    for row, joined, origin, seen in zip(rows, classes, origins, rated, strict=True):
        size, grouped = int(joined.max()) + 1, seen & (origin.group > 0)
        free = np.bincount(joined[seen], minlength=size) > 0
        free[joined[origin.anchored]] = False
        movable.append(free)
        entries = (np.ones(len(row)), (np.arange(len(row)), row))
        design.append(scipy.sparse.coo_array(entries, (len(row), size)))
        group = origin.group[grouped]
        entries = (1 / np.bincount(group)[group], (group, joined[grouped]))
        constraints.append(scipy.sparse.coo_array(entries, (int(origin.group.max()) + 1, size)))
    blocks = [scipy.sparse.hstack(design), scipy.sparse.block_diag(constraints)]
    free = np.concatenate(movable)
    shift = np.zeros(len(free))
    if free.any():
        system = scipy.sparse.csc_array(scipy.sparse.vstack(blocks))[:, free]
        trial = np.random.default_rng(0).normal(size=free.sum())
        limits = {"atol": 1e-15, "btol": 1e-15, "conlim": 0, "iter_lim": 20 * len(trial) + 100}
        shift[free] = trial - scipy.sparse.linalg.lsqr(system, system @ trial, **limits)[0]
    by_facet = np.split(shift, np.cumsum([len(free) for free in movable])[:-1])
    return [shifts[joined] for shifts, joined in zip(by_facet, classes, strict=True)]


def _equal_shifts(shifts: Floats) -> Ints:
    distinct, place = np.unique(shifts, return_inverse=True)
    return np.cumsum(np.diff(distinct, prepend=distinct[0]) > SAME, dtype=np.intp)[place]


def require_connected(
    ratings: Ratings, used: Bools, origins: dict[str, Origin], rated: dict[str, Bools], person: str
) -> None:
    """Raise DisconnectedError unless the used ratings and the constraints fix every measure.

    The design is connected when no change of measures that respects the anchors and the centring
    leaves every rating's logit as it was. That is a rank condition, so it also catches a rater who
    is confounded with a task, and accepts panels that only anchors connect.
    """
    codes = {facet: column[used] for facet, column in ratings.codes.items()}
    by_facet = _free_shifts(list(codes.values()), list(origins.values()), list(rated.values()))
    shifts = dict(zip(codes, by_facet, strict=True))
    loose = [facet for facet in codes if np.abs(shifts[facet]).max() > SAME]
    if not loose:
        return
    kinds = {facet: _equal_shifts(shifts[facet])[codes[facet]] for facet in loose}
    subset = combine(list(kinds.values()))
    by_subset = np.split(np.argsort(subset, kind="stable"), np.cumsum(np.bincount(subset))[:-1])
    by_subset.sort(key=lambda rows: (-len(rows), rows[0]))
    subsets = tuple(
        Subset(
            len(rows),
            {f: tuple(ratings.labels[f][np.unique(codes[f][rows])].tolist()) for f in codes},
        )
        for rows in by_subset
    )
    split = [facet for facet in loose if np.ptp(kinds[facet]) > 0]
    raise DisconnectedError(subsets, tuple(split or loose), person)


class NoFiniteSolutionError(ValueError):
    """The likelihood rises for ever as some measures or thresholds move apart.

    `elements` lists those that move against the bulk of their facet, and `scales` the rating
    scales whose thresholds do. The message quotes no examinee's label.
    """

    def __init__(
        self, elements: dict[str, tuple[Any, ...]], scales: tuple[str, ...], person: str
    ) -> None:
        super().__init__(elements, scales, person)
        self.elements, self.scales, self.person = elements, scales, person

    def __str__(self) -> str:
        parts = describe_members(self.elements, self.person)
        if self.scales:
            parts.append(f"the thresholds of scale {list_labels(self.scales)}")
        return (
            f"the ratings have no finite solution ({'; '.join(parts) or 'all measures'}): they are "
            "too few or too perfectly ordered to say how far apart these lie. Add ratings, merge "
            "rare categories, or anchor the measures and thresholds"
        )


NOTICEABLE = 0.05  # of the largest move
MOST_DETACHED = 0.05  # of the ratings


@dataclass(frozen=True)
class Divergence:
    """A direction in which the likelihood rises for ever.

    Take an examinee with top marks from one rater, whose other rater rated nobody else. Examinee
    and lone rater can rise together for ever. Sparse designs nearly always hold a few such
    clusters, so they are detached and treated like extreme elements. Anything larger is an error.
    """

    sides: dict[str, Ints]  # 1 or -1 where an element's effect leaves the bulk of its facet
    scales: Bools  # whose thresholds move

    @classmethod
    def along(
        cls, moves: dict[str, Floats], free: dict[str, Bools], offsets: Floats
    ) -> "Divergence":
        """Find the elements and scales that move apart in a Newton step that never ends."""
        largest = max(np.abs(move).max(initial=0) for move in (*moves.values(), offsets))
        sides = {}
        for facet, move in moves.items():
            still = move[free[facet]] if free[facet].sum() * 2 > len(move) else move
            apart = (move - np.quantile(still, 0.5, method="lower")) * free[facet]
            sides[facet] = (np.sign(apart) * (np.abs(apart) > NOTICEABLE * largest)).astype(np.int8)
        return cls(sides, (np.abs(offsets) > NOTICEABLE * largest).any(axis=1))

    def is_local(
        self, ratings: Ratings, used: Bools, step: Ints, top: Ints, detached: dict[str, Ints]
    ) -> bool:
        """Say whether only a few elements diverge, each extreme on every rating that links it."""
        sides = np.stack([self.sides[facet][codes] for facet, codes in ratings.codes.items()])
        diverging = np.count_nonzero(sides, axis=0)
        link = used & (diverging == 1)
        lost = np.any([detached[facet][codes] for facet, codes in ratings.codes.items()], axis=0)
        return bool(
            not self.scales.any()
            and link.any()
            and lost.mean() <= MOST_DETACHED
            and (step == top * (sides.sum(axis=0) > 0))[link].all()
        )

    def error(self, ratings: Ratings, person: str) -> NoFiniteSolutionError:
        """Build the error that names the diverging elements and scales."""
        elements = {
            facet: tuple(ratings.labels[facet][side != 0].tolist())
            for facet, side in self.sides.items()
            if side.any()
        }
        scales = tuple(ratings.scale_names[scale] for scale in np.flatnonzero(self.scales))
        return NoFiniteSolutionError(elements, scales, person)

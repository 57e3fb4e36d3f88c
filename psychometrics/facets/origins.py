"""What fixes each facet's origin: anchors, group anchors or centring.

Estimation works with effects: the logits that an element adds to a rating, whichever way its
facet is oriented.
"""

from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints, ratio
from .options import FacetsOptions
from .ratings import Ratings


@dataclass(frozen=True)
class Origin:
    """The constraints on one facet's elements."""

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


def origin_of(facet: str, ratings: Ratings, options: FacetsOptions) -> Origin:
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
    return Origin(sign, anchored, group, value, centred, absent)

"""What the fitted model expects of each rating."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints, ratio
from ..irt.curves import central_moment, mean_score
from .estimate import Estimates
from .ratings import Ratings
from .scales import Steps, probabilities


@dataclass(frozen=True)
class Fitted:
    """One value per rating, in the order of `Ratings`, whose `row` leads back to the input.

    Scores are counted in steps from the lowest estimable category of the rating's scale.
    """

    used: Bools  # in the joint estimation
    served: Bools  # measured its one extreme element instead; other ratings hold zeros below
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
        """On the scale as it was given, even where the model squeezes it."""
        expected = np.empty(len(logit))
        for part, p in probabilities(logit, scale, self.offsets):
            expected[part] = (p * self.steps.score[:, scale[part]]).sum(axis=0)
        return expected

    def counts_for(self, extreme: Ints, codes: Ints) -> Bools:
        """The ratings that each element of one facet is measured from."""
        return self.used | (self.served & (extreme != 0)[codes]) if extreme.any() else self.used


def expect(ratings: Ratings, column: Ints, found: Estimates) -> Fitted:
    used, steps = found.screened.used, found.steps
    step, known = steps.step[ratings.scale, column], used | found.served
    logit = np.zeros(len(step))
    for facet, codes in ratings.codes.items():
        logit += found.effects[facet][codes]
    logit[~known] = 0
    values = np.empty((4, len(step)))
    for part, p in probabilities(logit, ratings.scale, found.offsets):
        values[0, part] = step[part] - mean_score(p)
        values[1, part], values[2, part] = central_moment(p, 2), central_moment(p, 4)
        chosen = p.take(step[part] * p.shape[1] + np.arange(p.shape[1]))
        values[3, part] = np.log(np.maximum(chosen, 1e-300))
    values[:, ~known] = 0
    residual, variance, fourth, log_p = values
    return Fitted(
        used, found.served, logit, step, residual, variance, fourth, log_p, steps, found.offsets
    )

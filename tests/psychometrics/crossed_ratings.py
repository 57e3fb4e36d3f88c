"""Simulated ratings for the many-facet tests, by derivations that share no code with the model."""

import numpy as np
from scipy.special import softmax

TAU = np.array([-1.8, -0.6, 0.6, 1.8])
NAMES = ("person", "genre", "rater", "criterion")


def draw(logit, rng, tau=TAU):
    by_category = np.cumsum(logit[:, None] - np.append(0, tau), axis=1)
    return 1.0 + np.argmax(by_category + rng.gumbel(size=by_category.shape), axis=1)


def crossed(shape=(12, 2, 3, 3), seed=0):
    """Scores from 1 to 5, facets, and the true measures."""
    rng = np.random.default_rng(seed)
    facets = dict(zip(NAMES, np.indices(shape).reshape(4, -1), strict=True))
    truth = {f: np.linspace(-0.4, 0.4, n) * (n > 1) for f, n in zip(NAMES, shape, strict=True)}
    truth["person"] = rng.normal(0, 1, shape[0])
    logit = truth["person"][facets["person"]] - sum(truth[f][facets[f]] for f in NAMES[1:])
    return draw(logit, rng), facets, truth


def only(kept, scores, facets):
    return scores[kept], {facet: labels[kept] for facet, labels in facets.items()}


def probabilities(logit, tau):
    return softmax(np.cumsum(np.asarray(logit)[:, None] - np.append(0, tau), axis=1), axis=1)


def locations(fit, facets):
    measures = [fit.elements[f].measure[facets[f]] for f in NAMES]
    return measures[0] - sum(measures[1:])

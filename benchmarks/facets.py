"""The many-facet fit beside PyPI mirt's `fit_mfrm`, on simulated ratings and one thread.

    python benchmarks/facets.py           # 480,000 ratings, side by side
    python benchmarks/facets.py --sparse  # 36,000 examinees and 11,000 raters, scoreband alone

mirt maximises the marginal likelihood and scoreband the joint one, so the estimates differ a
little; both are compared with the true severities. Both times include the fit statistics.
"""

import argparse
import os
import resource

import numpy as np
from scoreband.psychometrics.facets import fit_facets
from threadpoolctl import threadpool_limits
from timing import best_of, report

os.environ["RAYON_NUM_THREADS"] = "1"

THRESHOLDS = np.array([-1.8, -0.6, 0.6, 1.8])


def simulate(
    panels: np.ndarray, criteria: int, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
    """Scores, facets and true severities, for raters given as examinees x tasks x seats."""
    person, task, seat, criterion = np.indices((*panels.shape, criteria)).reshape(4, -1)
    rater = panels[person, task, seat]
    severity = rng.normal(0, 0.5, rater.max() + 1)
    logit = rng.normal(0, 1.2, len(panels))[person] - severity[rater]
    logit -= 0.3 * task + np.linspace(-0.5, 0.5, criteria)[criterion]
    by_category = np.cumsum(logit[:, None] - np.append(0, THRESHOLDS), axis=1)
    scores = np.argmax(by_category + rng.gumbel(size=by_category.shape), axis=1)
    return (
        scores,
        {"person": person, "task": task, "rater": rater, "criterion": criterion},
        severity,
    )


def random_pairs(persons: int, tasks: int, raters: int, rng: np.random.Generator) -> np.ndarray:
    first = rng.integers(raters, size=(persons, tasks))
    return np.stack([first, (first + rng.integers(1, raters, first.shape)) % raters], axis=2)


def error(estimate: np.ndarray, truth: np.ndarray) -> float:
    return float(np.std(estimate - truth))


def side_by_side(rng: np.random.Generator) -> None:
    from mirt import fit_mfrm
    from mirt.models.mfrm import Facet, PolytomousMFRM

    persons = 20_000
    scores, facets, severity = simulate(random_pairs(persons, 2, 200, rng), 6, rng)
    wide = {name: codes.reshape(persons, -1) for name, codes in facets.items()}

    def peer() -> np.ndarray:
        model = PolytomousMFRM(6, 5, [Facet("task", 2), Facet("rater", 200)])
        levels = {name: wide[name] for name in ("task", "rater")}
        fit_mfrm(model, scores.reshape(persons, -1), levels, item_indices=wide["criterion"])
        return model.facet_parameters["rater"]

    ours, fit = best_of(lambda: fit_facets(scores, facets), 5)
    theirs, found = best_of(peer, 1)
    agreement = (
        f"severity RMSE {error(fit.elements['rater'].measure, severity):.3f}, "
        f"mirt {error(found, severity):.3f}; last step {fit.convergence.largest_step:.0e}"
    )
    report("Many-facet fit, 480,000 ratings", ours, theirs, 20, agreement)


def sparse(rng: np.random.Generator) -> None:
    persons, raters = 36_000, 11_000
    in_turn = np.arange(persons) * raters // persons
    designs = {
        "random pairs": random_pairs(persons, 1, raters, rng),
        "a ring of neighbours": (in_turn[:, None, None] + np.arange(2)) % raters,
    }
    for name, panels in designs.items():
        scores, facets, _ = simulate(panels, 9, rng)
        seconds, fit = best_of(lambda s=scores, f=facets: fit_facets(s, f), 1)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{len(scores):,} ratings, {name}: {seconds:.1f} s, {peak:.0f} MB, {fit.convergence}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sparse", action="store_true")
    with threadpool_limits(1):
        (sparse if parser.parse_args().sparse else side_by_side)(np.random.default_rng(1))

"""Calibration and theta beside PyPI mirt 1.2.0, on simulated responses."""

import argparse
import warnings
from functools import partial
from typing import Any

import mirt
import numpy as np
from scoreband.psychometrics import Items, Priors, calibrate, score
from timing import best_of, report

SUBTESTS = np.repeat([0, 1, 2], [20, 20, 25])
ITEMS = len(SUBTESTS)
peer_fit = partial(mirt.fit_mirt, n_quadpts=61, accelerate="squarem", compute_standard_errors=False)


def simulated(model: str, examinees: int, random: np.random.Generator) -> tuple[Items, np.ndarray]:
    steps = 3 if model in ("gpcm", "grm") else 1
    count = ITEMS if steps == 1 else 20
    b = random.normal(-0.5, 0.8, (count, 1)) + np.linspace(-1, 1, steps) * (steps > 1)
    a = np.ones(count) if model == "1pl" else random.lognormal(0.15, 0.3, count)
    c = random.uniform(0.1, 0.25, count) * (model == "3pl")
    items = Items.from_abc(a, b, c, graded=model == "grm")
    return items, items.draw(random.normal(size=examinees), random).astype(np.int64)


def compare_fits(what: str, target: float, ours: Any, peer: Any) -> tuple[Any, Any]:
    (our_time, fit), (peer_time, theirs) = best_of(ours), best_of(peer, 1)
    assert fit.converged
    gain = fit.loglik - theirs.log_likelihood
    report(what, our_time, peer_time, target, f"log-likelihood {gain:+.2f}")
    return fit, theirs


def calibrations(examinees: int, random: np.random.Generator) -> None:
    for model, target in (("1pl", 50), ("2pl", 25), ("3pl", 10), ("gpcm", 10), ("grm", 10)):
        x = simulated(model, examinees, random)[1]
        # The peer has no priors, so log-likelihoods compare only with ours off.
        ours = partial(calibrate, x, model, priors=Priors(None, None, None))
        peer = partial(peer_fit, x, model.upper())
        theirs = compare_fits(f"{model.upper()} calibration", target, ours, peer)[1]
        if model in ("2pl", "3pl"):
            thetas(model, x, theirs)


def thetas(model: str, x: np.ndarray, theirs: Any) -> None:
    """Both score from the peer's item parameters."""
    given = theirs.model.parameters
    items = Items.from_abc(given["discrimination"], given["difficulty"], given.get("guessing", 0))
    for method, target in (
        ("wle", 25 if model == "2pl" else 10),
        ("ml", 10),
        ("map", 10),
        ("eap", 2),
    ):
        our_time, people = best_of(partial(score, x, items, method, SUBTESTS), 5)
        peer_time, scores = best_of(partial(mirt.fscores, theirs, x, method.upper()), 2)
        gaps = np.abs(people.theta - np.ravel(scores.theta))[np.abs(people.theta) < 4]
        what = f"{model.upper()} {method.upper()}, ours with both PSEMs"
        report(what, our_time, peer_time, target, f"median theta gap {np.median(gaps):.0e}")


def designs(examinees: int, random: np.random.Generator) -> None:
    truth, x = simulated("2pl", examinees, random)
    booklet = random.integers(5, size=examinees)
    absent = (np.arange(ITEMS) // 13 - booklet[:, None]) % 5 > 1
    ours = partial(calibrate, np.where(absent, np.nan, x))
    peer = partial(peer_fit, np.where(absent, -1, x), "2PL")
    compare_fits("2PL, five booklets", 10, ours, peer)

    anchors = np.arange(20)
    fixed = truth.take(anchors)
    x = truth.draw(random.normal(0.4, 1.1, examinees), random).astype(np.int64)
    known = mirt.TwoParameterLogistic(n_items=len(anchors))
    known.set_parameters(discrimination=fixed.slope, difficulty=fixed.difficulties[0])
    ours = partial(calibrate, x, anchors=(anchors, fixed))
    whole = mirt.TwoParameterLogistic(n_items=ITEMS)
    peer = partial(mirt.fixed_item_calibration, x, whole, anchors.tolist(), known, n_quadpts=61)
    compare_fits("2PL, 20 anchors and a free cohort", 10, ours, peer)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examinees", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for benchmark in (calibrations, designs):
        benchmark(arguments.examinees, np.random.default_rng(arguments.seed))

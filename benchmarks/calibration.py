"""Calibration beside the fastest of PyPI mirt, R mirt and TAM, on simulated responses."""

from functools import partial

import mirt
import numpy as np
from cohorts import Cohort, simulated
from peers import exact_loglik, fastest_fit
from scoreband.psychometrics import Priors, calibrate
from timing import best_of, report

NO_PRIORS = Priors(None, None, None)  # the peers have none, so only thus do likelihoods compare


def compare(what: str, cohort: Cohort, target: float = 10) -> None:
    seconds, fit = best_of(partial(calibrate, cohort.ours, cohort.models, priors=NO_PRIORS))
    peer = fastest_fit(cohort)
    agreement = f"log-likelihood {fit.loglik - peer.loglik:+.2f}" + ", not converged" * (
        not fit.converged
    )
    size = " x ".join(f"{count:,}" for count in cohort.ours.shape)
    report(f"{what}, {size} ({peer.name})", seconds, peer.seconds, target, agreement)


def anchored() -> None:
    cohort, anchors = simulated(["2pl"] * 65, 100_000, mean=0.4), np.arange(20)
    fixed = cohort.truth.take(anchors)
    known = {"discrimination": fixed.slope, "difficulty": fixed.difficulties[0]}
    seconds, fit = best_of(partial(calibrate, cohort.ours, anchors=(anchors, fixed)))
    peer, theirs = best_of(
        lambda: mirt.fixed_item_calibration(
            cohort.theirs,
            mirt.TwoParameterLogistic(n_items=65),
            anchors.tolist(),
            known,
            n_quadpts=61,
            compute_standard_errors=False,
        ),
        1,
    )
    population = theirs.latent_mean.item(), theirs.latent_cov.item() ** 0.5
    gain = fit.loglik - exact_loglik(theirs.fit_result.model, cohort.theirs, *population)
    report(
        "2PL with 20 anchors, 100,000 x 65 (PyPI mirt)",
        seconds,
        peer,
        10,
        f"log-likelihood {gain:+.2f}",
    )


if __name__ == "__main__":
    for model, target in (("1pl", 50), ("2pl", 25), ("3pl", 10), ("rasch", 10)):
        compare(model.upper(), simulated([model] * 65, 100_000), target)
    for model in ("pcm", "gpcm", "grm"):
        compare(model.upper(), simulated([model] * 20, 100_000))
    anchored()
    compare("2PL in 5 booklets", simulated(["2pl"] * 65, 100_000, forms=5, share=0.4))
    compare("2PL in 40 forms, 90% missing", simulated(["2pl"] * 400, 40_000, forms=40, share=0.1))
    compare("Mixed 2PL and GPCM", simulated(["2pl"] * 40 + ["gpcm"] * 5, 20_000))
    compare("2PL", simulated(["2pl"] * 5, 100_000))
    compare("2PL", simulated(["2pl"] * 500, 10_000))
    for model in ("2pl", "gpcm"):
        compare(model.upper(), simulated([model] * 20, 1_000))

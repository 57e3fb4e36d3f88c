"""Theta, item SEs, S-X2, DIF and linking beside PyPI mirt, on simulated responses."""

from functools import partial

import mirt
import numpy as np
from cohorts import Cohort, simulated
from mirt.utils.empirical import mantel_haenszel
from peers import pypi_fit
from scoreband.psychometrics import Items, Population, calibrate, score
from scoreband.psychometrics.dif import dif, dif_sums
from scoreband.psychometrics.irt.item_fit import item_fit, item_fit_sums
from scoreband.psychometrics.irt.linking import Link, LinkWeights, link
from scoreband.psychometrics.irt.responses import Responses
from timing import best_of, report

CLOSE = 1e-4  # in theta


def peer_model(items: Items) -> mirt.TwoParameterLogistic:
    kind = mirt.ThreeParameterLogistic if items.floor.any() else mirt.TwoParameterLogistic
    model = kind(n_items=len(items))
    given = {
        "discrimination": items.slope,
        "difficulty": items.difficulties[0],
        "guessing": items.floor,
    }
    model.set_parameters(**{name: given[name] for name in model.parameters})
    model._is_fitted = True
    return model


def thetas(cohort: Cohort, wle_target: float = 10) -> None:
    """Both score from the true item parameters. Ours also gives both PSEMs."""
    (examinees, count), model = cohort.ours.shape, peer_model(cohort.truth)
    for method, target in (("wle", wle_target), ("ml", 10), ("map", 10), ("eap", 2)):
        ours, people = best_of(
            partial(score, cohort.ours, cohort.truth, method, np.arange(count) * 3 // count), 5
        )
        peer, theirs = best_of(partial(mirt.fscores, model, cohort.theirs, method.upper()), 3)
        gap = np.median(np.abs(people.theta - np.ravel(theirs.theta)))
        what = (
            f"{method.upper()} with both PSEMs, {cohort.models[0].upper()}, {examinees:,} x {count}"
        )
        report(what, ours, peer, target, f"median theta gap {gap:.0e}")
    for nodes in (101, 201, 301):  # the peer's 49 are too few for a long test
        if gap < CLOSE:
            break
        peer, theirs = best_of(partial(mirt.fscores, model, cohort.theirs, "EAP", n_quadpts=nodes))
        gap = np.median(np.abs(people.theta - np.ravel(theirs.theta)))
        report(f"The same, the peer on {nodes} nodes", ours, peer, 2, f"median theta gap {gap:.0e}")


def item_statistics(cohort: Cohort) -> None:
    x, size = cohort.ours, " x ".join(f"{count:,}" for count in cohort.ours.shape)
    ours, errors = best_of(lambda: calibrate(x).standard_errors())
    peer, theirs = best_of(partial(pypi_fit, cohort, compute_standard_errors=True), 1)
    gap = np.abs(errors.a / theirs.standard_errors["discrimination"] - 1).max()
    report(f"2PL with item SEs, {size}", ours, peer, 10, f"SEs within {gap:.1%}")

    fitted = theirs.model.parameters
    items = Items.from_abc(fitted["discrimination"], fitted["difficulty"])
    ours, fit = best_of(
        lambda: item_fit(item_fit_sums(Responses.of(x), items.categories), items, Population(), 2)
    )
    peer, table = best_of(partial(mirt.itemfit, theirs, x, ["S_X2"]), 1)
    gap = np.median(np.abs(fit.s_x2 / np.asarray(table["S_X2"]) - 1))
    report(f"S-X2, {size}", ours, peer, 10, f"median gap {gap:.1%}")

    group, total = np.arange(len(x)) % 2, x.sum(axis=1)
    ours, found = best_of(
        lambda: dif(dif_sums(Responses.of(x), group, items.categories), items.categories)
    )
    peer, each = best_of(
        lambda: [
            mantel_haenszel(x, group, total, item, len(items) + 1) for item in range(len(items))
        ],
        1,
    )
    gap = np.abs(np.abs(np.log(found.odds_ratio)) - np.abs(np.log([row[2] for row in each]))).max()
    report(f"Mantel-Haenszel DIF, {size}", ours, peer, 10, f"log odds ratios within {gap:.0e}")

    new, anchors = Link(1.2, 0.5).inverse.items(items), list(range(len(items)))
    ours, line = best_of(partial(link, new, cohort.truth, weights=LinkWeights.uniform(61)))
    old, weights = peer_model(cohort.truth), np.ones(61)
    peer, linked = best_of(
        partial(mirt.link, old, peer_model(new), anchors, anchors, weights=weights)
    )
    gap = max(abs(line.slope - linked.constants.A), abs(line.intercept - linked.constants.B))
    report(f"Stocking-Lord link, {len(items)} anchors", ours, peer, 10, f"within {gap:.0e}")


if __name__ == "__main__":
    thetas(simulated(["2pl"] * 65, 100_000), wle_target=25)
    thetas(simulated(["3pl"] * 65, 100_000))
    thetas(simulated(["2pl"] * 5, 100_000))
    thetas(simulated(["2pl"] * 500, 10_000))
    thetas(simulated(["2pl"] * 20, 1_000))
    thetas(simulated(["2pl"] * 400, 40_000, forms=40, share=0.1))
    item_statistics(simulated(["2pl"] * 65, 100_000))

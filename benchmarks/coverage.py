"""Coverage of each band on simulated cohorts, as the Markdown tables of calibrated-band.md.

python benchmarks/coverage.py [targets] [unmodelled] [shapes] [sizes] [ratings]
python benchmarks/coverage.py real FOLDER...     # each with responses.csv and items.csv
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from scoreband.psychometrics import Items, Population, calibrate, fit_facets, score
from scoreband.psychometrics.facets import personal_errors
from scoreband.psychometrics.irt.sum_scores import raw_score_probabilities
from scoreband.psychometrics.mixture import (
    Rated,
    Taken,
    calibrated_band,
    calibrated_rating_band,
    estimate_mixture,
    estimate_rating_mixture,
)
from scoreband.psychometrics.simulation.coverage import Trial
from scoreband.psychometrics.simulation.items import (
    USUAL_SHARES,
    item_trial,
    simulate_cohort,
    verbal_items,
)
from scoreband.psychometrics.simulation.ratings import draw_ratings

BANDS = ("model", "personal", "calibrated")
VERBAL = (20, 20, 25)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def on_scale_of(fitted: Items, true: Items, theta: np.ndarray) -> np.ndarray:
    """The theta at which the fitted items expect the raw score that the true ones do."""
    grid = np.linspace(-12, 12, 961)
    curves = [items.mean_and_variance(grid)[0].sum(axis=0) for items in (true, fitted)]
    return np.interp(np.interp(theta, grid, curves[0]), curves[1], grid)


def trial(
    format_sd: float,
    shares: dict[str, float],
    *,
    sizes: tuple[int, ...] = VERBAL,
    kind: str = "2pl",
    n: int = 20_000,
    own_calibration: bool = False,
    guess: float = 0.2,
    missing: float = 0.0,
    seed: int = 1,
) -> tuple[Trial, np.ndarray]:
    """The trial, and the generating thetas, which are its truth unless the items are calibrated."""
    random, count = np.random.default_rng(seed), sum(sizes)
    subtests, items = np.repeat(np.arange(len(sizes)), sizes), verbal_items(count, random)
    a, b = items.slope, items.difficulties[0]
    if kind == "3pl":
        items = Items.from_abc(1.4 * a, b + 0.5, 0.2)
    elif kind in ("mixed", "graded"):
        steps = b[:, None] + [-0.8, 0, 0.8]
        if kind == "mixed":
            steps[np.arange(count) % 4 > 0, 1:] = np.nan
        items = Items.from_abc(a, steps, graded=kind == "graded")
    theta, population = random.normal(size=n), Population()
    cohort = simulate_cohort(
        items, subtests, theta, random, format_sd=format_sd, shares=shares, guess=guess
    )
    if missing:
        gaps = random.random(cohort.scores.shape) < missing
        cohort = replace(cohort, scores=np.where(gaps, np.nan, cohort.scores))
    if own_calibration:
        fitted = calibrate(cohort.scores, model="2pl").items
        cohort, items = replace(cohort, theta=on_scale_of(fitted, items, theta)), fitted
    people = score(cohort.scores, items, subtests=subtests)
    return item_trial(cohort, items, subtests, people, population), theta


def cells(found: Trial, group: str, what: str, bands: tuple[str, ...] = BANDS) -> str:
    values = {c.band: getattr(c, what) for c in found.coverage(0.95) if c.group == group}
    shown = "{:.1%}" if what == "coverage" else "{:.2f}"
    return " / ".join(shown.format(values[band]).rstrip("%") for band in bands if band in values)


def overall(found: Trial, bands: tuple[str, ...] = BANDS) -> list[str]:
    return [cells(found, "everyone", w, bands) for w in ("coverage", "width", "interval_score")]


def targets() -> None:
    for own in (False, True):
        groups = ["chance", "rapid guessing", "careless", "very high"]
        header("Cohort", "Coverage", "Width", "Interval score", *groups, *["Unlinked"] * own)
        for sd, shares in [(0, {}), *((sd, USUAL_SHARES) for sd in (0, 0.3, 0.6))]:
            found, theta = trial(sd, shares, own_calibration=own)
            unlinked = [cells(replace(found, truth=theta), "everyone", "coverage")] * own
            by_group = [cells(found, group, "coverage", BANDS[1:]) for group in groups]
            name = f"Disturbed, SD {sd}" if shares else "Fits the model"
            row(name, *overall(found), *by_group, *unlinked)


def unmodelled() -> None:
    cases = {
        "1% of each": (dict.fromkeys(USUAL_SHARES, 0.01), 0.2),
        "15% of each": (dict.fromkeys(USUAL_SHARES, 0.15), 0.2),
        "5% of each, guesses right half the time": (USUAL_SHARES, 0.5),
        "10% shift their answer sheet": ({"shifted": 0.1}, 0.2),
        "20% tire": ({"fatigue": 0.2}, 0.2),
        "10% know a subtest in advance": ({"known_in_advance": 0.1}, 0.2),
    }
    header("Disturbance", "Coverage", "Width", "Interval score", "Affected", "Own calibration")
    for name, (shares, guess) in cases.items():
        found = trial(0.3, shares, guess=guess)[0]
        found = replace(found, kind=np.where(found.kind == "format effects", "no", "affected"))
        own = trial(0.3, shares, guess=guess, own_calibration=True)[0]
        affected = cells(found, "affected", "coverage", BANDS[1:])
        row(name, *overall(found), affected, cells(own, "everyone", "coverage", BANDS[1:]))


def shapes() -> None:
    cases = {
        "3PL, 20 + 20 + 25": {"kind": "3pl"},
        "Mixed format, 3 x 12": {"kind": "mixed", "sizes": (12,) * 3},
        "Graded, 4 x 5": {"kind": "graded", "sizes": (5,) * 4},
        "2 x 15": {"sizes": (15, 15)},
        "3 x 4": {"sizes": (4, 4, 4)},
        "8 x 8": {"sizes": (8,) * 8},
        "4 x 50": {"sizes": (50,) * 4},
        "40 items, no subtests": {"sizes": (40,)},
        "20 + 20 + 25, 30% missing": {"missing": 0.3},
    }
    header("Test", "Coverage", "Width", "Interval score", "chance", "rapid guessing")
    for name, shape in cases.items():
        found = trial(0.3 * (len(shape.get("sizes", VERBAL)) > 1), USUAL_SHARES, **shape)[0]
        by_kind = [cells(found, k, "coverage", BANDS[1:]) for k in ("chance", "rapid guessing")]
        row(name, *overall(found), *by_kind)


def sizes() -> None:
    """Means over cohorts that add up to 10,000 examinees."""
    header("Examinees", "Fits the model: width against the model band", "Disturbed: coverage")
    for n in (100, 250, 1000, 5000):
        seeds = range(10_000 // n)
        fit = np.array(
            [[c.width for c in trial(0, {}, n=n, seed=s)[0].coverage(0.95)[:3]] for s in seeds]
        )
        held = [trial(0.3, USUAL_SHARES, n=n, seed=s)[0].coverage(0.95)[2].coverage for s in seeds]
        row(f"{n:,}", f"{fit[:, 2].mean() / fit[:, 0].mean() - 1:+.1%}", f"{np.mean(held):.1%}")


def rated_trial(shape: tuple[int, int, int], sd: float, erratic: float, anchored: bool) -> Trial:
    """Tasks x raters x criteria on 0-4, with effects of `sd` logits for tasks and judgements."""
    random, n, thresholds = np.random.default_rng(1), 3000, [-2.4, -0.7, 0.8, 2.3]
    person, task, judge, criterion = np.indices((n, *shape)).reshape(4, -1)
    rater = (random.integers(12, size=(n, shape[0]))[person, task] + judge) % 12
    facets = {"person": person, "task": task, "rater": rater, "criterion": criterion}
    sizes = {"task": shape[0], "rater": 12, "criterion": shape[2]}
    effects = {f: 0.2 * (np.arange(k) - (k - 1) / 2) / max(k / 5, 1) for f, k in sizes.items()}
    theta = random.normal(0, 1.3, n)
    logit = theta[person] - sum(own[facets[facet]] for facet, own in effects.items())
    logit += random.normal(0, sd * (shape[0] > 1), (n, shape[0]))[person, task]
    logit += random.normal(0, sd * (shape[2] > 1), (n, *shape[:2]))[person, task, judge]
    met = random.random(n) < erratic
    at_random = met[person] & (task == 0) & (judge == 0)
    scores = draw_ratings(logit, thresholds, random)
    scores[at_random] = random.integers(5, size=at_random.sum())
    anchors = {
        "anchors": {facet: dict(enumerate(own)) for facet, own in effects.items()},
        "thresholds": dict(enumerate([0, *thresholds])),
    }
    fit = fit_facets(scores, facets, **(anchors if anchored else {}))
    rated, people = Rated.of(fit, ["task"], "rater"), personal_errors(fit, "task")
    mixture = estimate_rating_mixture(rated, has_tasks=shape[0] > 1).mixture
    band = calibrated_rating_band(rated, people, mixture)
    limits = [people.band(personal=False), people.band(), (band.lower, band.upper)]
    kind = np.where(met, "erratic", "sound")
    return Trial(theta, theta / 1.3, kind, dict(zip(BANDS, limits, strict=True)), {})


def ratings() -> None:
    header("Design", "SD", "Coverage", "Width", "Interval score", "Erratic", "Own calibration")
    cases = [((2, 2, 5), 0), ((2, 2, 5), 0.5), ((1, 2, 5), 0.5), ((4, 2, 1), 0.5), ((2, 8, 6), 0.5)]
    for shape, sd in cases:
        found, own = (rated_trial(shape, sd, 0.05 * bool(sd), known) for known in (True, False))
        others = cells(found, "erratic", "coverage", BANDS[1:]), cells(own, "everyone", "coverage")
        row(" x ".join(map(str, shape)), sd, *overall(found), *others)


def anticipated(x: np.ndarray, items: Items, subtests: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """(Log probability of the rest's raw score, whether in the central 95%) x bands x examinees.

    Each band is read as the normal curve with the same limits. NaN where the bands are open.
    """
    known, own, labels = x[:, ~rest], items.take(~rest), subtests[~rest]
    people = score(known, own, subtests=labels)
    mixture = estimate_mixture([Taken(known, own, labels)]).mixture
    band = calibrated_band(known, own, people, mixture, labels)
    closed, found = people.extreme == 0, np.full((2, 3, len(x)), np.nan)
    limits = [people.band(personal=False), people.band(), (band.lower, band.upper)]
    grid, raw = np.linspace(-15, 15, 601), x[closed][:, rest].sum(axis=1).astype(int)
    for place, (lower, upper) in enumerate(np.array(limits)[..., closed]):
        weights = np.exp(
            -0.5 * ((grid[:, None] - (lower + upper) / 2) * 3.92 / (upper - lower)) ** 2
        )
        p = raw_score_probabilities(items.take(rest), grid) @ (weights / weights.sum(axis=0))
        at = raw, np.arange(len(raw))
        found[0, place, closed] = np.log(p[at])
        found[1, place, closed] = np.abs(p.cumsum(axis=0)[at] - p[at] / 2 - 0.5) <= 0.475
    return found


def real(folders: list[str]) -> None:
    header(
        "Data", "Held out", "Cases", "In 95% range", "Log score", "Calibrated less personal (SE)"
    )
    for folder in map(Path, folders):
        table = pl.read_csv(folder / "items.csv")
        x = pl.read_csv(folder / "responses.csv")[table["item_id"].to_list()].to_numpy()
        subtests, items = table["subtest"].to_numpy(), calibrate(x, model="2pl").items
        splits = {
            "each subtest in turn": [subtests == name for name in np.unique(subtests)],
            "odd, then even items": [np.arange(len(items)) % 2 == half for half in (0, 1)],
        }
        for name, rests in splits.items():
            logs, inside = np.stack([anticipated(x, items, subtests, r) for r in rests], axis=2)
            gains, cases = np.nansum(logs[2] - logs[1], axis=0), (~np.isnan(logs[0])).sum(axis=0)
            gain = gains.sum() / cases.sum()
            se = np.linalg.norm(gains - gain * cases) / cases.sum()  # examinees are the clusters
            row(
                f"`{folder.name}`",
                name,
                cases.sum(),
                " / ".join(f"{100 * v:.1f}" for v in np.nanmean(inside, axis=(1, 2))),
                " / ".join(f"{v:.3f}" for v in np.nanmean(logs, axis=(1, 2))),
                f"{gain:+.3f} ({se:.3f})",
            )


if __name__ == "__main__":
    tables = {table.__name__: table for table in (targets, unmodelled, shapes, sizes, ratings)}
    if sys.argv[1:2] == ["real"]:
        real(sys.argv[2:])
    else:
        for chosen in sys.argv[1:] or tables:
            tables[chosen]()

"""The calibrated band of a rated assessment, and the estimation of its mixture."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from ..arrays import Floats, Ints, over_items, threaded
from ..facets import FacetsFit
from ..irt.curves import LogitItems, central_moment
from ..irt.responses import round_for_exact_sums
from ..long import combine, example_rows
from ..residuals import PersonalErrors
from .band import CONSISTENT, ERRATIC_RATER, NONE, UNEVEN, CalibratedBand, Estimate, RatingMixture
from .grid import (
    FLOOR,
    PEAK,
    SAMPLE,
    TINY,
    Grid,
    GridPosterior,
    Parameters,
    hash_words,
    maximise_bhhh,
    quantise_likelihoods,
    sample_evenly,
    to_odds,
    to_share,
)

REACH = 9.0  # logits each side of the reported measure
STEP, WIDEST_STEP = 0.7, 0.5  # between nodes: in standard errors, and in logits
EVEN_NODES = 12  # each side, before the spacing begins to grow
CHUNK = 4096  # ratings at a time


@dataclass(frozen=True)
class Rated:
    """The ratings that measure examinees, with everything but the examinee held fixed."""

    row: Ints  # in the input; this and the next six have one value per rating
    person: Ints
    task: Ints
    rater: Ints
    scale: Ints
    step: Ints  # the category, from 0
    logit: Floats  # at the examinee's reported measure
    offsets: Floats  # categories x scales, as in `LogitItems`, after a row of zeros
    location: Floats  # each examinee's reported measure, as logits that raise their ratings
    se: Floats  # in logits
    units: float = 1.0  # reported units per logit; negative if a higher measure lowers ratings
    task_names: tuple[str, ...] = ()

    @classmethod
    def of(cls, fit: FacetsFit, tasks: Sequence[str] = (), rater: str | None = None) -> Self:
        """Take the ratings from a many-facet fit.

        `tasks` are the facets whose levels are separate performances, and `rater` is the raters'
        facet.
        """
        facet, codes, fitted = fit.person_facet, fit.ratings.codes, fit.fitted
        rows = np.flatnonzero(fit.counts_for_person)
        units = fit.options.units * fit.options.sign(facet)
        zeros = np.zeros(len(rows), dtype=np.intp)
        task = combine([codes[name][rows] for name in tasks]) if tasks else zeros
        labels = [fit.ratings.labels[name][codes[name][rows[example_rows(task)]]] for name in tasks]
        return cls(
            row=fit.ratings.row[rows],
            person=codes[facet][rows],
            task=task,
            rater=codes[rater][rows] if rater else zeros,
            scale=fit.ratings.scale[rows],
            step=fitted.step[rows],
            logit=fitted.logit[rows],
            offsets=fitted.offsets,
            location=fit.persons.measure / units,
            se=fit.persons.se / abs(units),
            units=units,
            task_names=tuple(" / ".join(map(str, parts)) for parts in zip(*labels, strict=True)),
        )

    def take(self, rows: Ints) -> Self:
        """Select ratings by index. The examinees and scales stay as they are."""
        per_rating = ("row", "person", "task", "rater", "scale", "step", "logit")
        return replace(self, **{name: getattr(self, name)[rows] for name in per_rating})

    def probabilities(self, shift: Floats) -> Floats:
        """Return categories x ratings x shifts, with each examinee's measure shifted in logits."""
        items = LogitItems(np.ones(len(self.scale)), self.offsets[1:, self.scale])
        return items.probabilities(self.logit[:, None] + shift)


@dataclass(frozen=True)
class Runs:
    """Runs of neighbouring columns that belong together."""

    starts: Ints
    owner: Ints  # each column's run

    @classmethod
    def of(cls, *keys: Ints) -> Self:
        """Start a new run wherever any of the keys changes."""
        first = np.append(True, np.diff(keys, axis=1).any(axis=0))
        return cls(np.flatnonzero(first), np.cumsum(first) - 1)

    def total(self, values: Floats) -> Floats:
        """Sum the last axis within each run, exactly, so that the order does not matter."""
        return np.add.reduceat(round_for_exact_sums(values), self.starts, axis=-1)


@dataclass(frozen=True)
class Judgements:
    """The likelihoods of a batch of examinees, on a grid in logits from each one's measure.

    A judgement is one rater's ratings of one performance, and a performance is one examinee's task.
    """

    grid: Grid
    persons: Ints
    prior: Floats  # Jeffreys', nodes x persons
    curves: Floats  # nodes x judgements, from `quantise_likelihoods`
    peaks: Floats
    random: Floats  # each judgement's log-likelihood if every category is as likely
    rater: Ints
    by_task: Runs  # judgements into performances
    task: Ints  # of each performance
    by_person: Runs  # performances into examinees

    @classmethod
    def of(cls, rated: Rated, grid: Grid) -> Self:
        """Compute the likelihoods of ratings that are sorted by person, task and rater."""
        p, rows = rated.probabilities(grid.nodes), np.arange(len(rated.step))
        judged, people = Runs.of(rated.person, rated.task, rated.rater), Runs.of(rated.person)
        curves, peaks = quantise_likelihoods(
            judged.total(np.log(np.maximum(p[rated.step, rows], 1e-100)).T)
        )
        information = people.total(central_moment(p, 2).T)
        categories = np.isfinite(rated.offsets).sum(axis=0)[rated.scale]
        person, task = rated.person[judged.starts], rated.task[judged.starts]
        by_task = Runs.of(person, task)
        return cls(
            grid=grid,
            persons=rated.person[people.starts],
            prior=np.sqrt(information + 1e-30) * grid.widths[:, None],
            curves=curves.astype(float),
            peaks=peaks,
            random=judged.total(-np.log(categories)),
            rater=rated.rater[judged.starts],
            by_task=by_task,
            task=task[by_task.starts],
            by_person=Runs.of(person[by_task.starts]),
        )


def batch_examinees(rated: Rated) -> Iterator[tuple[Rated, Grid]]:
    """Split the ratings into batches of whole examinees who share a grid.

    The grid's spacing follows the examinee's own SE, so it does not depend on who else is scored.
    """
    rated = rated.take(np.flatnonzero(np.isfinite(rated.location + rated.se)[rated.person]))
    fineness = np.ceil(2 * np.log2(np.maximum(WIDEST_STEP / (STEP * rated.se[rated.person]), 1)))
    order = np.lexsort((rated.rater, rated.task, rated.person, fineness))
    for level in np.unique(fineness):
        rows, unit = order[fineness[order] == level], EVEN_NODES * WIDEST_STEP / 2 ** (level / 2)
        side = int(np.ceil(EVEN_NODES * np.arcsinh(REACH / unit)))
        grid = Grid(unit * np.sinh(np.arange(-side, side + 1) / EVEN_NODES))
        starts = Runs.of(rated.person[rows]).starts
        for part in np.split(rows, starts[1:][np.diff(starts // CHUNK) > 0]):
            yield rated.take(part), grid


@dataclass(frozen=True)
class TwoStateLikelihood:
    """Likelihoods (nodes x columns) without and with a disturbance, weighted by their shares."""

    usual: Floats
    disturbed: Floats
    log_scale: Floats

    @property
    def total(self) -> Floats:
        """The likelihood over both states, before `log_scale`."""
        return self.usual + self.disturbed + FLOOR

    def multiply_within(self, runs: Runs) -> tuple[Floats, Floats]:
        """Multiply the columns of each run; return the quantised products and their log scales."""
        curves, peaks = quantise_likelihoods(runs.total(np.log(self.total)))
        return curves.astype(float), peaks + runs.total(self.log_scale)


class RatingLikelihood:
    """Each examinee's likelihood under one mixture: `curves` x exp(`log_scale`).

    Judgements vary about a performance, and performances about the examinee's measure.
    """

    def __init__(self, data: Judgements, mixture: RatingMixture) -> None:
        self.data, self.mixture, grid = data, mixture, data.grid
        self.narrow, self.wide = grid.kernel(mixture.task_sd), grid.kernel(mixture.uneven_sd)
        self.shares = 1 - mixture.uneven, mixture.uneven
        erratic = data.random + np.log(max(mixture.erratic_rater, TINY))
        usual = data.peaks + np.log1p(-mixture.erratic_rater)
        scale = np.maximum(usual, erratic)
        seen = grid.kernel(mixture.rater_sd) @ data.curves * (np.exp(usual - scale) / PEAK)
        self.judgements = TwoStateLikelihood(seen, np.exp(erratic - scale)[None], scale)
        self.performed, scale = self.judgements.multiply_within(data.by_task)
        self.performances = TwoStateLikelihood(
            self.narrow @ self.performed * (self.shares[0] / PEAK),
            self.wide @ self.performed * (self.shares[1] / PEAK),
            scale,
        )
        self.curves, self.log_scale = self.performances.multiply_within(data.by_person)

    def most_probable_pattern(self, posterior: Floats) -> list[Floats | Ints]:
        """Return each examinee's most probable pattern, its task or rater, and its probability.

        `posterior` is nodes x persons, and each column sums to 1.
        """
        data, tasks, judgements = self.data, self.performances, self.judgements
        others = posterior[:, data.by_person.owner] / tasks.total
        uneven = over_items(others * tasks.disturbed)
        others = np.rint(others * (PEAK / over_items(others)))
        task_prior = self.shares[0] * (self.narrow.T @ others) + self.shares[1] * (
            self.wide.T @ others
        )
        ability = task_prior * self.performed + TINY  # the posterior of ability on each task
        ability /= over_items(ability)
        erratic = over_items(
            ability[:, data.by_task.owner] * judgements.disturbed / judgements.total
        )
        sound = np.exp(data.by_task.total(np.log(judgements.usual / judgements.total + TINY)))
        usual = self.narrow @ np.rint(self.performed * sound) * (self.shares[0] / PEAK)
        undisturbed = np.exp(data.by_person.total(np.log(usual / tasks.total + TINY)))
        consistent = over_items(posterior * undisturbed)

        sizes, owner = [len(consistent), len(uneven), len(erratic)], data.by_person.owner
        chances = np.concatenate([consistent, uneven, erratic])
        person = np.concatenate([np.arange(sizes[0]), owner, owner[data.by_task.owner]])
        order = np.lexsort((-chances, person))
        best = order[Runs.of(person[order]).starts]
        parts = np.concatenate([np.full(sizes[0], NONE), data.task, data.rater])
        patterns = np.repeat([CONSISTENT, UNEVEN, ERRATIC_RATER], sizes)
        return [patterns[best], parts[best], chances[best]]


def calibrated_rating_band(
    rated: Rated,
    people: PersonalErrors,
    mixture: RatingMixture,
    *,
    level: float = 0.95,
    cuts: Sequence[float] = (),
) -> CalibratedBand:
    """Compute the equal-tailed posterior interval of each measure, as `calibrated_band` does.

    The band and `cuts` are in the units of `people.theta`.
    """
    summaries = np.full((5 + len(cuts), len(people.theta)), np.nan)

    def summarise(batch: tuple[Rated, Grid]) -> None:
        data = Judgements.of(*batch)
        likelihood, theta = RatingLikelihood(data, mixture), people.theta[data.persons]
        weights = likelihood.curves * data.prior
        posterior = GridPosterior(data.grid, weights)
        limits = np.sort(theta + rated.units * np.array(posterior.interval(level)), axis=0)
        above = [posterior.above((cut - theta) / rated.units) for cut in cuts]
        summaries[:, data.persons] = [
            *limits,
            *likelihood.most_probable_pattern(weights / over_items(weights)),
            *(chance if rated.units > 0 else 1 - chance for chance in above),
        ]

    list(threaded(summarise, list(batch_examinees(rated))))
    return CalibratedBand.around(people, summaries)


FEWEST = 30  # examinees that an estimate needs
MOST_RATINGS = 60_000  # in the sample that an estimate uses


def _sample_examinees(rated: Rated, size: int) -> Rated:
    """Chosen by a hash of the ratings, so that neither the order of rows nor the ids matter."""
    words = np.rint(rated.logit * 1e4).astype(np.int64) * 128 + rated.step
    keys = np.zeros(len(rated.location), dtype=np.uint64)
    np.add.at(keys, rated.person, hash_words(words.view(np.uint64)))
    measured = np.intersect1d(rated.person, np.flatnonzero(np.isfinite(rated.location + rated.se)))
    size = min(size, max(MOST_RATINGS * len(measured) // max(len(words), 1), 10 * FEWEST))
    return rated.take(
        np.flatnonzero(np.isin(rated.person, measured[sample_evenly(keys[measured], size)]))
    )


def _to_mixture(values: Parameters, default: RatingMixture) -> RatingMixture:
    sds = {name: float(np.sqrt(values[name])) for name in ("task_sd", "rater_sd")}
    shares = {name: to_share(values[name]) for name in ("uneven", "erratic_rater")}
    return replace(default, **sds, **shares)


def _fit_mixture(rated: Rated, default: RatingMixture, fixed: Sequence[str]) -> RatingMixture:
    parts = [Judgements.of(*batch) for batch in batch_examinees(rated)]
    locations = np.sort(rated.location[np.unique(rated.person)])

    @lru_cache(maxsize=8)
    def likelihoods(mixture: RatingMixture) -> list[tuple[Floats, Floats]]:
        batches = threaded(lambda data: RatingLikelihood(data, mixture), parts)
        return [(batch.curves, batch.log_scale) for batch in batches]

    def log_likelihoods(values: Parameters) -> Floats:
        mean, by_person = locations.mean() + np.log(values["mean"]), []
        by_batch = likelihoods(_to_mixture(values, default))
        for data, (curves, scale) in zip(parts, by_batch, strict=True):
            prior = data.grid.normal(mean - rated.location[data.persons], values["sd"])
            by_person.append(np.log((curves * prior).sum(axis=0) + TINY) + scale)
        return np.concatenate(by_person)

    start = {"mean": 1.0, "sd": max(float(locations.std()), 0.3)}
    start |= {name: getattr(default, name) ** 2 for name in ("task_sd", "rater_sd")}
    start |= {name: to_odds(getattr(default, name)) for name in ("uneven", "erratic_rater")}
    prior_cases = dict.fromkeys(start, 0.5) | {"mean": 0.0}
    return _to_mixture(maximise_bhhh(log_likelihoods, start, prior_cases, fixed), default)


def estimate_rating_mixture(
    rated: Rated, *, has_tasks: bool = True, sample: int = SAMPLE
) -> Estimate[RatingMixture]:
    """Estimate the mixture by marginal maximum likelihood with weak priors.

    It uses up to `sample` examinees, with the other facets and the thresholds held fixed.
    """
    rated, default, at_default, notes = _sample_examinees(rated, sample), RatingMixture(), [], []
    examinees = len(np.unique(rated.person))
    if not has_tasks:
        default, at_default = replace(default, task_sd=0.0, uneven=0.0), ["task_sd", "uneven"]
        notes.append("With no tasks to compare, it allows for no variation between tasks.")
    cells, sizes = np.unique([rated.person, rated.task, rated.rater], axis=1, return_counts=True)
    if sizes.max(initial=0) < 2:  # a rater's view of a performance is then the rating's own error
        default, at_default = replace(default, rater_sd=0.0), [*at_default, "rater_sd"]
    if examinees < FEWEST:
        return Estimate.of_too_few(default, FEWEST, notes)
    for names, owners, what in (
        (["task_sd", "uneven"], np.unique(cells[:2], axis=1)[0], "two tasks"),
        (["rater_sd", "erratic_rater"], cells[0], "two judgements"),
    ):
        names = [name for name in names if name not in at_default]
        if names and (np.bincount(owners) > 1).sum() < FEWEST:
            at_default += names
            notes.append(
                f"Fewer than {FEWEST} examinees have {what}, so these have their defaults: "
                f"{', '.join(names)}."
            )
    return Estimate(
        mixture=_fit_mixture(rated, default, at_default),
        examinees=examinees,
        defaults=(*at_default, "uneven_sd"),
        notes=tuple(notes),
    )

"""Do the ratings of each group, input file and run of neighbouring examinees fit?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy

from ....psychometrics.arrays import Bools, Floats, Ints, ratio
from ....psychometrics.codes import combine, one_of_each
from ....psychometrics.facets import FacetsFit
from ....psychometrics.screening.misfit import Misfit
from ....psychometrics.screening.runs import joined_runs, outstanding_windows, sharpened
from ....schemas.errors import counted
from ...cache import Stored
from ...release.checks import Check, not_run, passed
from ...release.units import (
    FEWEST_IN_A_UNIT,
    Partition,
    Suspect,
    group_partitions,
    partition_by,
    run_of_rows,
    unit_checks,
)
from ..panel import ID
from .marking import Marking

MOST_CELLS = 60
SUSPECT_Z, SUSPECT_SIZE = 4.0, 0.04
EVIDENCE = 15.0  # a log-likelihood ratio
RESTORED = 1 / 3
USUAL_DISCORD, GROSS_DISCORD = 0.1, 0.35  # shares of examinees whose raters disagree widely
NEARLY_ALL = 0.9
FEWEST_FOR_RUNS = 32


@dataclass(frozen=True)
class _Signs:
    """Each is sums x examinees x columns, with the examinees in the input's order."""

    cells: Floats  # residual, variance and count on each criterion and task
    discord: Floats  # whether their raters disagree widely, less the usual rate; and 1 if known
    lowest: Floats  # the same, for having only the lowest ratings
    rates: tuple[float, float]  # the usual ones
    points: int

    def misfit_strength(self, sums: Floats) -> Floats:
        misfit = Misfit.of(sums, np.array(self.points))
        return np.where((misfit.z >= SUSPECT_Z) & (misfit.size >= SUSPECT_SIZE), misfit.chi2, 0)

    def discord_strength(self, sums: Floats) -> Floats:
        return _surprise(
            sums, self.rates[0], max(GROSS_DISCORD, 2 * self.rates[0]), self.cells.shape[1]
        )

    def lowest_strength(self, sums: Floats) -> Floats:
        return _surprise(sums, self.rates[1], NEARLY_ALL, self.cells.shape[1] ** 2)


def _surprise(sums: Floats, usual: float, gross: float, searched: int) -> Floats:
    """Twice the binomial log-likelihood ratio, where a share is gross and beyond chance."""
    excess, n = sums[..., 0]
    share = np.clip(usual + excess / np.maximum(n, 1), 0, 1)
    evidence = n * (
        scipy.special.rel_entr(share, usual) + scipy.special.rel_entr(1 - share, 1 - usual)
    )
    return np.where((share >= gross) & (evidence >= 5 + np.log(searched)), 2 * evidence, 0)


def check_batches(
    marking: Marking, people: Stored, origins: Stored, group_by: tuple[str, ...]
) -> Iterator[Check]:
    """`origins` has the file of each rating, in the input's order."""
    ids = people.read([ID]).to_series()
    labels = pl.Series(marking.fit.ratings.texts(ID), dtype=pl.String)
    row = labels.cast(pl.Enum(ids)).to_physical().to_numpy().astype(np.intp)[marking.codes[ID]]
    partitions = group_partitions(people, group_by)
    files = origins.read(["file"]).to_series().gather(marking.fit.ratings.row)
    if files.n_unique() > 1:
        partitions.insert(0, _by_examinee(files, row, len(ids), "file_fit", "file"))
    yield from unit_checks(partitions)
    if rater := marking.panel.rater:
        # Where one rater marks a whole script, only its criteria can show a reversed scale.
        alone = marking.ratings.select(pl.when(pl.col(rater).n_unique().over(ID) == 1).then(rater))
        partitions.append(_by_examinee(alone.to_series(), row, len(ids), "agreement", rater))
    signs, blamed = _signs(marking, row, len(ids)), np.zeros(len(ids), dtype=bool)
    for suspect in _suspects(signs, partitions):
        rows = suspect.rows[~blamed[suspect.rows]]
        if len(rows) >= FEWEST_IN_A_UNIT and (
            found := _diagnose(marking, signs, rows, np.isin(row, rows))
        ):
            blamed[rows] = True
            finding = f"The ratings of the {counted(len(rows), 'examinee')} of {suspect.title} {found[0]}."
            subject = suspect.title if suspect.check == "agreement" else suspect.subject
            remedy = "Correct or export these ratings again."
            yield Check(suspect.check, subject, "held", finding, len(rows), found[1], remedy)
    if len(ids) >= FEWEST_FOR_RUNS:
        yield passed("rows_fit", "No run of examinees stands out.", len(ids))
    else:
        yield not_run("rows_fit", f"Runs of rows need {FEWEST_FOR_RUNS} examinees.")


def _by_examinee(labels: pl.Series, row: Ints, size: int, check: str, noun: str) -> Partition:
    """Each examinee goes by the label of one of their ratings. Those with none are in no unit."""
    own = pl.repeat(None, size, dtype=pl.String, eager=True).scatter(row, labels)
    return partition_by(own, check, noun)


def _cell_sums(fit: FacetsFit, rater: str | None, row: Ints, size: int) -> Floats:
    cell, fitted = np.zeros(len(row), dtype=np.intp), fit.fitted
    facets = [codes for facet, codes in fit.ratings.codes.items() if facet not in (ID, rater)]
    for codes in sorted(facets, key=np.max):
        finer = combine([cell, codes])
        cell = finer if finer.max() < MOST_CELLS else cell
    width, values = int(cell.max()) + 1, (fitted.residual, fitted.variance, 1.0)
    sums = [np.bincount(row * width + cell, own * fitted.used, size * width) for own in values]
    return np.array(sums, dtype=np.float32).reshape(3, size, width)


def _signs(marking: Marking, row: Ints, size: int) -> _Signs:
    fit, rater = marking.fit, marking.panel.rater
    used = fit.fitted.used
    part = combine([row, marking.codes[rater]]) if rater else np.arange(len(row))
    owner = row[one_of_each(part)]
    residual, variance = (
        np.bincount(part, own * used) for own in (fit.fitted.residual, fit.fitted.variance)
    )
    squares = np.bincount(owner, np.nan_to_num(ratio(residual**2, variance)), size)
    df = np.bincount(owner, variance > 0, size) - 1
    known, discordant = df > 0, np.zeros(size)
    if known.any():
        # Real raters disagree more than the model allows, so the cohort's median sets the unit.
        unit = max(1, np.median(squares[known] / scipy.special.chdtri(df[known], 0.5)))
        discordant[known] = squares[known] > unit * scipy.special.chdtri(df[known], USUAL_DISCORD)
    rated = np.bincount(row, minlength=size) > 0
    lowest = rated & (np.bincount(row, fit.ratings.score > marking.ends[0], size) == 0)
    rates = max(USUAL_DISCORD, discordant.sum() / max(known.sum(), 1)), max(0.01, lowest.mean())
    if _is_in_order(
        np.bincount(row, fit.ratings.score, size)[rated] / np.bincount(row)[rated[: row.max() + 1]]
    ):
        lowest, rates = np.zeros(size, dtype=bool), (rates[0], 0.01)
    flags = [
        np.stack([(own - rate) * counts, counts])[..., None]
        for own, counts, rate in zip((discordant, lowest), (known, rated), rates, strict=True)
    ]
    points = int((marking.ends[1] - marking.ends[0]).max(initial=1))
    return _Signs(
        _cell_sums(fit, rater, row, size), *flags, (rates[0], min(rates[1], 0.99)), points
    )


def _is_in_order(means: Floats) -> bool:
    """Whether the file is sorted by score, which puts the lowest side by side."""
    steps = np.diff(means)
    return bool(max((steps >= 0).mean(), (steps <= 0).mean()) > 0.95) if len(steps) else False


def _suspects(signs: _Signs, partitions: list[Partition]) -> list[Suspect]:
    found, runs = [], []
    for values, strength in (
        (signs.cells, signs.misfit_strength),
        (signs.discord, signs.discord_strength),
        (signs.lowest, signs.lowest_strength),
    ):
        for partition in partitions:
            found += partition.suspects(
                strength(np.stack([partition.add_up(own) for own in values]))
            )
        windows = [sharpened(values[0], own) for own in outstanding_windows(values, strength)]
        for start, stop in joined_runs([(own.start, own.stop) for own in windows]):
            size = strength(values[:, start:stop].sum(axis=1, keepdims=True))[0]
            runs.append(run_of_rows(start, stop, float(size), "examinees"))
    return sorted([*found, *runs], key=lambda suspect: -suspect.strength)


def _diagnose(marking: Marking, signs: _Signs, rows: Ints, own: Bools) -> tuple[str, str] | None:
    """The finding and its likely cause. `own` marks the ratings of the examinees at `rows`."""

    def total(values: Floats) -> Floats:
        return values[:, rows].sum(axis=1, keepdims=True)

    if signs.lowest_strength(total(signs.lowest))[0]:
        return (
            "are nearly all the lowest possible",
            "Missing ratings were filled in with that score.",
        )
    given, (low, high) = marking.ratings.filter(own), marking.ends
    flipped = given.with_columns(
        score=marking.panel.step * (low + high - marking.fit.ratings.score)[own]
    )
    anchors = marking.fit.as_anchors()
    before, after = marking.refit(given, **anchors), marking.refit(flipped, **anchors)
    if before and after and after.loglik - before.loglik >= EVIDENCE:
        left, was = (_misfit(fit, marking, signs.points) for fit in (after, before))
        if was.z >= SUSPECT_Z and (left.excess <= RESTORED * was.excess or left.z < 2):
            finding = f"do not fit as they stand, and repairing them {marking.harm(after, own)}"
            return (
                finding,
                "They fit once the scale is reversed, with the lowest score for the highest.",
            )
    if signs.discord_strength(discord := total(signs.discord))[0]:
        share = signs.rates[0] + discord[0, 0, 0] / discord[1, 0, 0]
        finding = f"disagree widely for {share:.0%} of them, against {signs.rates[0]:.0%} overall"
        return (
            finding,
            "Some of the ratings were joined to the wrong examinees, as by a slipped row.",
        )
    return None


def _misfit(fit: FacetsFit, marking: Marking, points: int) -> Misfit:
    everyone = np.zeros(len(fit.ratings.score), dtype=np.intp)
    return Misfit.of(_cell_sums(fit, marking.panel.rater, everyone, 1)[:, 0], np.array(points))

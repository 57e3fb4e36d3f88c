"""Do the ratings of each group, input file and run of neighbouring examinees fit?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from ....psychometrics.arrays import Bools, Floats, Ints
from ....psychometrics.facets import FacetsFit
from ....psychometrics.long import combine
from ....psychometrics.screening.misfit import Misfit, item_gaps
from ....psychometrics.screening.runs import RowRun, find_outlying_windows, refine_window
from ....psychometrics.screening.structure import PartMeans
from ....schemas.checks import Check, not_run, passed
from ....schemas.errors import counted
from ...tables import read_columns
from ...validation.panel import ID
from ..evidence import (
    FEWEST_IN_A_UNIT,
    Partition,
    Suspect,
    partition_by,
    partition_groups,
    pass_partitions,
    rank_suspects,
)
from .marking import Marking

MOST_CELLS = 60
SUSPECT_Z, SUSPECT_SIZE = 4.0, 0.04
EVIDENCE = 15.0  # a log-likelihood ratio
RESTORED = 1 / 3
MOST_FOR_ONE = 4.0  # of that ratio, since real raters do now and then disagree wildly
LEAST_AGREEMENT, DISCORD_FOR_EACH = 0.4, 0.05
NEARLY_ALL, MOST_CATEGORIES, FEWEST_UNEXPLAINED = 0.97, 15, 20
WILD_GAP, WILD_Z = 0.25, 6.0  # a share of the scale
FEWEST_FOR_RUNS = 32


def check_batches(
    marking: Marking, people: pl.LazyFrame, origins: pl.LazyFrame, group_by: tuple[str, ...]
) -> Iterator[Check]:
    """Hold each group, file, sole rater or run of examinees whose ratings do not fit.

    `origins` has the file of each rating, in the input's order.
    """
    ids = read_columns(people, [ID]).to_series()
    labels = pl.Series(marking.fit.ratings.texts(ID), dtype=pl.String)
    row = labels.cast(pl.Enum(ids)).to_physical().to_numpy().astype(np.intp)[marking.codes[ID]]
    partitions = partition_groups(people, group_by)
    files = read_columns(origins, ["file"]).to_series().gather(marking.fit.ratings.row)
    if files.n_unique() > 1:
        partitions.insert(0, _partition_examinees(files, row, len(ids), "file_fit", "file"))
    yield from pass_partitions(partitions)
    if rater := marking.panel.rater:
        # Where one rater marks a whole script, only its criteria can show a reversed scale.
        alone = marking.ratings.select(pl.when(pl.col(rater).n_unique().over(ID) == 1).then(rater))
        partitions.append(
            _partition_examinees(alone.to_series(), row, len(ids), "agreement", rater)
        )
    indicators, blamed = _compute_indicators(marking, row, len(ids)), np.zeros(len(ids), dtype=bool)
    for suspect in _find_suspects(indicators, partitions):
        rows = suspect.rows[~blamed[suspect.rows]]
        if len(rows) >= FEWEST_IN_A_UNIT and (
            diagnosis := _diagnose(marking, indicators, rows, np.isin(row, rows))
        ):
            blamed[rows] = True
            whose = f"{counted(len(rows), 'examinee')} of {suspect.title}"
            symptom, cause = diagnosis
            finding = f"The ratings of the {whose} {symptom}."
            subject = suspect.title if suspect.check == "agreement" else suspect.subject
            remedy = "Correct or export these ratings again."
            yield Check(
                check=suspect.check,
                subject=subject,
                verdict="held",
                finding=finding,
                examinees=len(rows),
                likely_cause=cause,
                remedy=remedy,
            )
    if len(ids) >= FEWEST_FOR_RUNS:
        yield passed("rows_fit", "No run of examinees stands out.", len(ids))
    else:
        yield not_run("rows_fit", f"Runs of rows need {FEWEST_FOR_RUNS} examinees.")


@dataclass(frozen=True)
class _Indicators:
    """Three indicators of a faulty batch, each as sums x examinees x columns in input order."""

    cells: Floats  # residual, variance and count on each criterion and task
    # These two have values less the cohort's mean, and then weights of 1 or 0.
    discord: Floats  # the evidence that an examinee's raters saw different work
    use: Floats  # the share of an examinee's ratings in each category
    dispersion: float  # the residuals' variance over the model's, at least 1
    usual_discord: float
    usual_use: Floats
    points: int

    def misfit_strength(self, sums: Floats) -> Floats:
        """From sums of `cells`: each set's chi-square if it misfits, or else 0."""
        misfit = Misfit.of(sums, np.array(self.points))
        return np.where((misfit.z >= SUSPECT_Z) & (misfit.size >= SUSPECT_SIZE), misfit.chi2, 0)

    def discord_strength(self, sums: Floats) -> Floats:
        """From sums of `discord`: above 0 for sets whose raters seem to rate different work."""
        excess, n = sums[..., 0]
        evidence = excess + n * self.usual_discord
        bar = np.maximum(2 + np.log(self.cells.shape[1]), DISCORD_FOR_EACH * n)
        return np.where(evidence >= bar, 2 * evidence, 0)

    def odd_categories(self, sums: Floats) -> Bools:
        """For each set and category: it is nearly all that the set has, or the set alone has it."""
        excess, n = sums
        count, usual = excess + n * self.usual_use, self.usual_use.clip(0.01, 1)
        is_all = (count >= NEARLY_ALL * n) & (-count * np.log(usual) >= 2 * EVIDENCE)
        everyone = float(self.use[1, :, 0].sum())
        elsewhere = (everyone * self.usual_use - count) / np.maximum(everyone - n, 1)
        is_exclusive = (count >= np.maximum(0.03 * n, 2)) & (elsewhere * n < 0.005 * count)
        return is_all | (is_exclusive & (n >= FEWEST_UNEXPLAINED) & (n <= everyone / 2))

    def use_strength(self, sums: Floats) -> Floats:
        """From sums of `use`: above 0 for sets that have an odd category."""
        return (self.odd_categories(sums) * sums[0] ** 2 / sums[1].clip(1)).sum(axis=-1) * 20


def _partition_examinees(
    labels: pl.Series, row: Ints, size: int, check: str, noun: str
) -> Partition:
    """Each examinee goes by the label of one of their ratings. Those with none are in no unit."""
    by_examinee = pl.repeat(None, size, dtype=pl.String, eager=True).scatter(row, labels)
    return partition_by(by_examinee, check, noun)


def _sum_residuals_by_cell(fit: FacetsFit, rater: str | None, row: Ints, size: int) -> Floats:
    """Residual, variance and count x examinees x cells, which cross criteria and tasks."""
    cell, fitted = np.zeros(len(row), dtype=np.intp), fit.fitted
    facets = [codes for facet, codes in fit.ratings.codes.items() if facet not in (ID, rater)]
    for codes in sorted(facets, key=np.max):
        finer = combine([cell, codes])
        cell = finer if finer.max() < MOST_CELLS else cell
    width, values = int(cell.max()) + 1, (fitted.residual, fitted.variance, 1.0)
    sums = [np.bincount(row * width + cell, value * fitted.used, size * width) for value in values]
    return np.array(sums, dtype=np.float32).reshape(3, size, width)


def _compute_indicators(marking: Marking, row: Ints, size: int) -> _Indicators:
    fit, ratings = marking.fit, np.bincount(row, minlength=size)
    discord = _measure_discord(marking, row, size)
    known = ~np.isnan(discord)
    usual_discord = float(discord[known].mean()) if known.any() else 0.0
    rated = ratings > 0
    scores, category = np.unique(fit.ratings.score, return_inverse=True)
    use = np.zeros((size, 1))
    # In a file that is sorted by score, the lowest stand side by side.
    means = np.bincount(row, fit.ratings.score, size)[rated] / ratings[rated]
    if len(scores) <= MOST_CATEGORIES and not _is_sorted(means):
        use = np.bincount(row * len(scores) + category, minlength=size * len(scores))
        use = use.reshape(size, -1) / ratings.clip(1)[:, None]
    usual_use, weights = use[rated].mean(axis=0), np.broadcast_to(rated[:, None], use.shape)
    cells = _sum_residuals_by_cell(fit, marking.panel.rater, row, size)
    # What the whole cohort shows, such as a criterion that is harder on one task, accuses no group.
    cells[0] -= cells[2] * cells[0].sum(axis=0) / cells[2].sum(axis=0).clip(1)
    # Examinees have strengths of their own, so real residuals spread more than the model's.
    dispersion = max(1.0, float(np.square(cells[0]).sum() / max(cells[1].sum(), 1e-9)))
    cells[1] *= dispersion
    return _Indicators(
        cells=cells,
        dispersion=dispersion,
        discord=np.stack([np.nan_to_num(discord - usual_discord), known])[..., None],
        use=np.array([(use - usual_use) * weights, weights], dtype=float),
        usual_discord=usual_discord,
        usual_use=usual_use,
        points=int((marking.ends[1] - marking.ends[0]).max(initial=1)),
    )


def _measure_discord(marking: Marking, row: Ints, size: int) -> Floats:
    rater = marking.panel.rater
    parts = PartMeans.of(
        marking.levelled, row, marking.codes[rater] if rater else np.arange(len(row))
    )
    return parts.evidence_of_strangers(size, LEAST_AGREEMENT).clip(max=MOST_FOR_ONE)


def _is_sorted(means: Floats) -> bool:
    """Whether the file is sorted by score, which puts the lowest side by side."""
    steps = np.diff(means)
    return bool(max((steps >= 0).mean(), (steps <= 0).mean()) > 0.95) if len(steps) else False


def _find_suspects(indicators: _Indicators, partitions: list[Partition]) -> list[Suspect]:
    units, runs = [], []
    for values, strength in (
        (indicators.cells, indicators.misfit_strength),
        (indicators.discord, indicators.discord_strength),
        (indicators.use, indicators.use_strength),
    ):
        for partition in partitions:
            units += partition.suspects(
                strength(np.stack([partition.add_up(sums) for sums in values]))
            )
        for window in find_outlying_windows(values, strength):
            run, size = (
                refine_window(values[0], window),
                strength(values[:, window].sum(1, keepdims=True)),
            )
            runs.append(
                RowRun(
                    start=run.start,
                    stop=run.stop,
                    strength=float(size[0]),
                    kind=strength,
                    pattern=values[0, run].mean(axis=0),
                )
            )
    return rank_suspects(units, runs)


def _diagnose(
    marking: Marking, indicators: _Indicators, rows: Ints, touched: Bools
) -> tuple[str, str] | None:
    """The finding and likely cause, if any. `touched` marks the ratings of those at `rows`."""

    def total(values: Floats) -> Floats:
        return values[:, rows].sum(axis=1, keepdims=True)

    if (odd := indicators.odd_categories(total(indicators.use))[0]).any():
        score = np.unique(marking.fit.ratings.score)[odd.argmax()] * marking.panel.step
        if np.mean(marking.ratings["score"].to_numpy()[touched] == score) > 0.5:
            return f"are nearly all {score:g}", "Missing ratings were filled in with that score."
        return f"have a score of {score:g}, which nobody else has", "They are on another scale."
    ratings, (low, high) = marking.ratings.filter(touched), marking.ends
    flipped = ratings.with_columns(
        score=marking.panel.step * (low + high - marking.fit.ratings.score)[touched]
    )
    anchors = marking.fit.as_anchors()
    before, after = marking.refit(ratings, **anchors), marking.refit(flipped, **anchors)
    if before and after and after.loglik - before.loglik >= EVIDENCE * indicators.dispersion**2:
        misfit_after, misfit_before = (
            _measure_misfit(fit, marking, indicators.points) for fit in (after, before)
        )
        if misfit_before.z >= SUSPECT_Z and (
            misfit_after.excess <= RESTORED * misfit_before.excess or misfit_after.z < 2
        ):
            finding = f"do not fit as they stand, and repairing them {marking.harm(after, touched)}"
            return (
                finding,
                "They fit once the scale is reversed, with the lowest score for the highest.",
            )
    if indicators.discord_strength(total(indicators.discord))[0]:
        cause = "Some of the ratings were joined to the wrong examinees, as by a slipped row."
        return "agree no better than ratings of different people would", cause
    gaps, z = item_gaps(total(indicators.cells)[:, 0], np.array(indicators.points))
    if len(rows) >= FEWEST_UNEXPLAINED and (np.abs(gaps * (np.abs(z) >= WILD_Z)) >= WILD_GAP).any():
        finding = (
            f"are out of line on some criterion or task by {np.abs(gaps).max():.0%} of the scale"
        )
        return finding, "Its ratings were filled in with one score, or are on another scale."
    return None


def _measure_misfit(fit: FacetsFit, marking: Marking, points: int) -> Misfit:
    everyone = np.zeros(len(fit.ratings.score), dtype=np.intp)
    return Misfit.of(
        _sum_residuals_by_cell(fit, marking.panel.rater, everyone, 1)[:, 0], np.array(points)
    )

"""One pass over every answer sheet, for the groups, files and runs that deserve a closer look."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....psychometrics import Population
from ....psychometrics.arrays import Floats, Ints, slices, threaded
from ....psychometrics.screening.misfit import Misfit, item_gaps, remove_ability_shift, sum_by_unit
from ....psychometrics.screening.runs import (
    RowRun,
    find_outlying_windows,
    is_sorted_by_responses,
    refine_window,
)
from ...validation.forms import Marks, Sitting, read_marks
from ..evidence import Partition, Suspect, rank_suspects
from .diagnosis import FEWEST_ITEMS
from .readings import Reading, chance_of_each_score, earned_shares, unread_shares

CELLS_AT_ONCE = 2**19
SUSPECT_Z, SUSPECT_SIZE = 4.5, 0.08
# Divided by a set's size, these are added to the squared limits, since classes differ.
CLASS_MISFIT, CLASS_GAP = 0.35, 2.5
SUSPECT_GAP, SUSPECT_GAP_Z = 0.25, 5.0
NEAR_NONE, NEAR_CHANCE, NEAR_FULL, FAR_FROM_USUAL = 0.05, 0.27, 0.97, 0.2  # shares of the points
MOST_POINTS, FEWEST_EXPECTED = 12, 60  # for a score that a set never gets
LEAST_LIKELY = 1000  # sheets of each form


@dataclass(frozen=True)
class Survey:
    """The statistics of one form's groups and files, its suspect runs and its worst sheets."""

    by_unit: list[Floats]  # for each partition, statistics x units, from `compute_statistics`
    runs: list[RowRun] | None  # None where runs of rows cannot be checked
    least_likely: Ints  # the input rows of the sheets that fit worst


@dataclass(frozen=True)
class _Stretch:
    """The same for a block of neighbouring sheets, with the units' sums not yet combined."""

    by_unit: list[tuple[Ints, Floats, Floats]]  # for each partition: the units seen, their sums
    runs: list[RowRun]
    likelihood: Floats  # each sheet's log-likelihood per answer


class _Surveyor:
    """Sums one form's residuals. They are centred by item, so a wrong bank accuses no group."""

    def __init__(self, cohort: Reading, examinees: int, partitions: Sequence[Partition]) -> None:
        self.cohort, self.partitions, grid = cohort, partitions, cohort.grid
        self.examinees = examinees
        population = grid.fit_population(grid.log_likelihood(cohort.codes))
        # A wide prior, since a set's own mean is not known yet.
        self.prior = Population(
            population.mean, max(1.5 * population.sd, float(np.ptp(grid.nodes)) / 16)
        )
        codes = cohort.booklet.scored(cohort.marks, "scoring", cohort.known).codes
        residual, _, answers = grid.residuals(codes, self.prior).cells.sum(axis=1)
        self.mean_residual = residual / np.maximum(answers, 1)
        values, weights = self.profile(cohort.marks, codes)
        self.usual_profile = (values * weights).sum(axis=0) / weights.sum(axis=0).clip(1)
        chances = np.array([chance_of_each_score(item)[[0, -1]] for item in cohort.known])
        self.worth_of_a_point = float(np.log(chances[:, 0] / chances[:, 1]).mean())
        self.floor = NEAR_CHANCE if cohort.items.floor.any() else NEAR_NONE
        self.seeks_runs = len(cohort.known) >= FEWEST_ITEMS and not is_sorted_by_responses(codes)

    def compute_statistics(self, sums: Floats, totals: Floats | None = None) -> Floats:
        """For each set: the four `Misfit` sums, its wild items, `profile_strength` and its size."""
        points, sums = self.cohort.points, remove_ability_shift(sums, self.cohort.grid.slope)
        # A large set pulls the form's means towards its own, so it is set against the rest.
        rest = (1 - sums[2] / self.examinees).clip(0.5)
        sums = np.stack([sums[0] / rest, sums[1] / rest, sums[2]])
        gaps, z = item_gaps(sums, points)
        is_far = gaps**2 >= SUSPECT_GAP**2 + CLASS_GAP / sums[2].clip(1)
        wild = (is_far & (np.abs(z) >= SUSPECT_GAP_Z)).sum(axis=-1)
        oddness = 0 * wild if totals is None else self.profile_strength(totals)
        return np.stack(
            [*vars(Misfit.of(sums, points)).values(), wild, oddness, sums[2].max(axis=-1)]
        )

    def profile(self, marks: Marks, codes: Ints) -> Floats:
        """Values and weights, each persons x columns.

        The columns are the share of the points, the share of answers that are unread, and the share
        of each score on the items of several points.
        """
        points, shares = self.cohort.points, earned_shares(codes, self.cohort.points)
        has_score, graded = np.isfinite(shares), codes[:, points > 1]
        unread = np.where(has_score, unread_shares(self.cohort.booklet, marks), 1)
        columns = [(np.nan_to_num(shares), has_score), (unread, np.ones(len(shares)))]
        answers = (graded >= 0).sum(axis=1)
        for score in range(points.max() + 1) if 1 < points.max() <= MOST_POINTS else ():
            columns.append(((graded == score).sum(axis=1) / answers.clip(1), answers > 0))
        return np.array(columns, dtype=np.float32).transpose(1, 2, 0)

    def profile_strength(self, totals: Floats) -> Floats:
        """Above 0 for sets with extreme scores, many blanks or a score that is never given."""
        gap, n = totals
        mean, usual = self.usual_profile + gap / n.clip(1), self.usual_profile
        is_odd = (mean < 1e-3) & (n * usual * (self.cohort.points > 1).sum() >= FEWEST_EXPECTED)
        is_odd[..., 0] = (mean[..., 0] < self.floor) | (mean[..., 0] > NEAR_FULL)
        is_odd[..., 1] = gap[..., 1] > 0
        is_odd[..., :2] &= (np.abs(gap) >= np.maximum(FAR_FROM_USUAL * n, np.sqrt(n)))[..., :2]
        return np.where(is_odd, gap**2 / (n + 1), 0).sum(axis=-1)

    def misfit_strength(self, sums: Floats) -> Floats:
        """How suspect each window of rows is. A cheap bound clears nearly all of them first."""
        strength = np.zeros(sums.shape[1])
        squares = np.einsum("wj,wj->w", sums[0], sums[0])
        doubtful = np.flatnonzero(squares >= 1.5 * sums[1].sum(axis=1))
        strength[doubtful] = _compute_strength(self.compute_statistics(sums[:, doubtful]))
        return strength

    def survey(self, marks: Marks, rows: Ints) -> _Stretch:
        """Survey a block of sheets, whose places in the input are `rows`."""
        cohort = self.cohort
        codes = cohort.booklet.scored(marks, "scoring", cohort.known).codes
        residuals = cohort.grid.residuals(codes, self.prior)
        cells, totals = residuals.cells, self.profile(marks, codes)
        cells[0] -= self.mean_residual * cells[2]
        shares, has_score = totals[0, :, 0].copy(), totals[1, :, 0] > 0
        totals[0] = (totals[0] - self.usual_profile) * totals[1]
        by_unit, runs = [], []
        for partition in self.partitions:
            seen, unit = np.unique(partition.codes[rows], return_inverse=True)
            sums = (
                np.stack([sum_by_unit(a, unit, len(seen)) for a in table])
                for table in (cells, totals)
            )
            by_unit.append((seen, *sums))
        for values, strength in ((cells, self.misfit_strength), (totals, self.profile_strength)):
            for window in find_outlying_windows(values, strength) if self.seeks_runs else ():
                run = refine_window(values[0], window)
                size = max(
                    strength(values[:, span].sum(axis=1, keepdims=True))[0]
                    for span in (window, run)
                )
                start, stop = int(rows[run.start]), int(rows[run.stop - 1]) + 1
                kind = cohort.booklet.form, values is cells
                runs.append(
                    RowRun(
                        start=start,
                        stop=stop,
                        strength=float(size),
                        kind=kind,
                        pattern=values[0, run].mean(axis=0),
                    )
                )
        answers = cells[2] @ np.ones(cells.shape[2], dtype=np.float32)
        likelihood = residuals.log_marginal / answers.clip(1) + self.worth_of_a_point * shares
        return _Stretch(
            by_unit=by_unit,
            runs=runs,
            likelihood=np.where(has_score, likelihood, np.inf).astype(np.float32),
        )


def _compute_strength(statistics: Floats) -> Floats:
    """Above 0 for the sets that are suspect, and larger where the fault is more concentrated."""
    misfit, (wild, oddness, n) = Misfit(*statistics[:4]), statistics[4:]
    is_large = misfit.size**2 >= SUSPECT_SIZE**2 + CLASS_MISFIT / n.clip(1)
    suspect = ((misfit.z >= SUSPECT_Z) & is_large) | (wild > 0)
    return np.where(suspect, np.maximum(misfit.excess, 1e-9), 0) + oddness


def survey_form(
    sitting: Sitting, cohort: Reading, rows: Ints, partitions: Sequence[Partition]
) -> Survey:
    """Survey every sheet of a form. `cohort` is a sample, and `rows` all their input rows."""
    surveyor, width = _Surveyor(cohort, len(rows), partitions), len(cohort.known)
    # Only the units on this form, so that many forms do not multiply the memory.
    units = [np.flatnonzero(np.bincount(partition.codes[rows])) for partition in partitions]
    sums = [
        (
            np.zeros((3, len(on_form), width)),
            np.zeros((2, len(on_form), len(surveyor.usual_profile))),
        )
        for on_form in units
    ]
    runs, likelihoods, start = [], [], 0
    for marks in map(read_marks, sitting.chunks):
        chunk_rows = rows[start : (start := start + marks.shape[1])]
        jobs = [
            (marks[:, part], chunk_rows[part])
            for part in slices(len(chunk_rows), width, cells=CELLS_AT_ONCE)
        ]
        for stretch in threaded(lambda job: surveyor.survey(*job), jobs):
            for on_form, totals, (seen, *block_sums) in zip(
                units, sums, stretch.by_unit, strict=True
            ):
                for total, part in zip(totals, block_sums, strict=True):
                    total[:, np.searchsorted(on_form, seen)] += part
            runs += stretch.runs
            likelihoods.append(stretch.likelihood)
    by_unit: list[Floats] = [np.zeros((7, len(partition.names))) for partition in partitions]
    for statistics, on_form, totals in zip(by_unit, units, sums, strict=True):
        statistics[:, on_form] = surveyor.compute_statistics(*totals)
    kept = min(LEAST_LIKELY, len(rows) // 2)
    least_likely = np.sort(np.argpartition(np.concatenate(likelihoods), kept)[:kept])
    return Survey(
        by_unit=by_unit, runs=runs if surveyor.seeks_runs else None, least_likely=rows[least_likely]
    )


def find_suspects(surveys: Sequence[Survey], partitions: Sequence[Partition]) -> list[Suspect]:
    """The groups, files and runs that stand out over all forms, the strongest first."""
    units = []
    for number, partition in enumerate(partitions):
        statistics = np.sum([survey.by_unit[number] for survey in surveys], axis=0)
        units += partition.suspects(_compute_strength(statistics))
    return rank_suspects(units, (run for survey in surveys for run in survey.runs or ()))

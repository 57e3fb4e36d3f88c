"""Answer sheets as read under a key, and the working model that they are checked against."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import polars as pl
import scipy

from ....psychometrics import Items, Population
from ....psychometrics.arrays import Floats, Ints
from ....psychometrics.irt.quadrature import posterior
from ....psychometrics.irt.responses import Responses
from ....psychometrics.irt.theta import estimate_theta
from ....psychometrics.screening.misfit import ItemCurves, Misfit, remove_ability_shift
from ....schemas.errors import InputError
from ....schemas.study.items import Fitting, MeanAndSd, PriorSettings
from ...cache.store import count_rows
from ...cache.task import cached_task
from ...calibration.data import CalibrationData
from ...validation.bank import ItemParameters, build_bank, build_items, read_parameters
from ...validation.forms import (
    MULTIPLE,
    NOT_ADMINISTERED,
    NOT_REACHED,
    OMITTED,
    Booklet,
    Item,
    Marks,
    Sitting,
    frame_marks,
    list_operational_ids,
    read_marks,
)
from ...validation.plan import Blueprint

ROUGH_SLOPE = 1.2

SAMPLE, SAMPLE_OF_ALL_FORMS, SMALLEST_SAMPLE = 2000, 20_000, 200
FEWEST_TO_FIT = 10


@dataclass(frozen=True)
class WorkingModel:
    """Rough item parameters and samples of sheets, for the checks before calibration."""

    samples: tuple[pl.LazyFrame, ...]  # the marks of some examinees of each form
    parameters: dict[str, ItemParameters]  # without new items that the samples cannot calibrate
    banked: tuple[str, ...]


@cached_task("working model")
def fit_working_model(sittings: list[Sitting], blueprint: Blueprint) -> WorkingModel:
    """Sample each form, keep the banked items, and fit a rough 2PL, 3PL or GPCM to the rest."""
    ids = set(list_operational_ids(sittings))
    anchors = [anchor for item, anchor in blueprint.fixed_parameters().items() if item in ids]
    size = int(np.clip(SAMPLE_OF_ALL_FORMS // len(sittings), SMALLEST_SAMPLE, SAMPLE))
    samples = tuple(
        frame_marks(read_marks_at(s, draw_sample(s.examinees, size))).lazy() for s in sittings
    )
    parameters = {anchor.id: anchor for anchor in anchors}
    if any(item.id not in parameters for s in sittings for item in s.booklet.operational):
        sampled = [
            replace(s, chunks=(sample,)) for s, sample in zip(sittings, samples, strict=True)
        ]
        parameters |= _fit_rough_parameters(sampled, anchors)
    return WorkingModel(
        samples=samples, parameters=parameters, banked=tuple(anchor.id for anchor in anchors)
    )


@dataclass(frozen=True)
class Reading:
    """One form's answer sheets under a key and item parameters, as given or as repaired."""

    booklet: Booklet
    marks: Marks
    parameters: dict[str, ItemParameters]  # known apart from these sheets
    # Items that only these sheets can calibrate. Each reading estimates them afresh, since
    # parameters that were fitted to a mistake would favour the mistake.
    local_items: frozenset[str] = field(default_factory=frozenset)
    # By item, how much easier the rest of the form finds it than its parameters say, in logits.
    # That part of a group's residuals is not the group's own.
    form_displacements: dict[str, float] = field(default_factory=dict)

    @property
    def examinees(self) -> int:
        """The number of sheets."""
        return self.marks.shape[1]

    @cached_property
    def known(self) -> list[Item]:
        """The operational items that have parameters."""
        return [item for item in self.booklet.operational if item.id in self.parameters]

    @cached_property
    def points(self) -> Ints:
        """The maximum score of each known item."""
        return np.array([item.points for item in self.known])

    @cached_property
    def items(self) -> Items:
        """The IRT model of the known items."""
        return build_items([self.parameters[item.id] for item in self.known])

    @cached_property
    def grid(self) -> ItemCurves:
        """The known items' response curves on a grid of thetas."""
        return ItemCurves.of(self.items)

    @cached_property
    def codes(self) -> Ints:
        """The item scores, as persons x known items. Missing ones are negative."""
        return self.booklet.scored(self.marks, "calibration", self.known).codes

    @cached_property
    def sums(self) -> Floats:
        """Residual, variance and answers of each known item, at the sheets' own mean and SD."""
        if not self.known:
            return np.zeros((3, 0))
        sums = self.grid.residuals(self.codes).cells.sum(axis=1)
        sums[0] -= sums[1] * np.array(
            [self.form_displacements.get(item.id, 0) for item in self.known]
        )
        return remove_ability_shift(sums, self.grid.slope)

    @cached_property
    def displacements(self) -> dict[str, float]:
        """By item, how much easier these sheets find it than its parameters say, in logits."""
        logits = np.clip(self.sums[0] / (self.sums[1] + 1), -2, 2)
        return {item.id: float(logit) for item, logit in zip(self.known, logits, strict=True)}

    @cached_property
    def misfit(self) -> Misfit:
        """The misfit of these sheets to the known items."""
        return Misfit.of(self.sums, self.points)

    @cached_property
    def log_likelihood_of_known(self) -> Floats:
        """Each sheet's log-likelihood on the known items, against marking at random."""
        if not self.known:
            return np.zeros(self.examinees)
        return _compute_marginal_log_likelihood(self.grid, self.codes) + compute_chance_offset(
            self.known, self.codes
        )

    def log_likelihood_of_guessing(self, shares: Floats | float) -> Floats:
        """Like `log_likelihood_of_known`, if every point were earned with chance `shares`.

        `shares` is one number, or one for each sheet.
        """
        if not self.known:
            return np.zeros(self.examinees)
        rate = np.nan_to_num(shares).clip(0.01, 0.99).reshape(-1, 1)
        earned = self.codes.clip(0)
        by_item = np.log(scipy.special.comb(self.points, earned) * rate**earned)
        by_item += (self.points - earned) * np.log1p(-rate)
        return (by_item * (self.codes >= 0)).sum(axis=1) + compute_chance_offset(
            self.known, self.codes
        )

    @cached_property
    def log_likelihood(self) -> Floats:
        """Each sheet's log-likelihood against marking at random, so that any two keys compare."""
        total = self.log_likelihood_of_known.copy()
        if local := [item for item in self.booklet.operational if item.id in self.local_items]:
            codes = self.booklet.scored(self.marks, "calibration", local).codes
            total += _compute_marginal_log_likelihood(
                ItemCurves.of(_estimate_steps(local, codes)), codes
            ) + compute_chance_offset(local, codes)
        return total

    @cached_property
    def shares(self) -> Floats:
        """The share of their possible points that each examinee earned; NaN with no answers."""
        codes = self.booklet.scored(self.marks, "scoring").codes
        return earned_shares(codes, np.array([i.points for i in self.booklet.operational]))

    @cached_property
    def unread(self) -> Floats:
        """The share of each examinee's items that are omitted or marked twice."""
        return unread_shares(self.booklet, self.marks)

    def blank_shares(self, items: list[Item]) -> Floats:
        """The share of those who attempted the test who left each item blank."""
        attempted = self.booklet.attempts(self.marks) >= self.booklet.missing.min_attempted
        marks = self.marks[[item.column for item in items]][:, attempted]
        return np.isin(marks, (OMITTED, NOT_REACHED)).sum(axis=1) / max(attempted.sum(), 1)

    def thetas(self, without: Collection[str] = ()) -> Floats:
        """WLEs from the known items, but for those named."""
        chosen = [item for item in self.known if item.id not in without]
        if not chosen:
            return np.full(self.examinees, np.nan)
        return self._estimate_thetas(
            chosen, build_items([self.parameters[item.id] for item in chosen])
        )

    def compare_thetas(self, mended: "Reading") -> tuple[Floats, Floats]:
        """WLEs as given and as mended, with every item's steps estimated from the mended sheets.

        Where the two readings' items differ in points, it returns shares of the points.
        """
        now, then = self.booklet.operational, mended.booklet.operational
        if [item.points for item in now] != [item.points for item in then]:
            return self.shares, mended.shares
        items = _estimate_steps(list(then), mended.booklet.scored(mended.marks, "scoring").codes)
        return self._estimate_thetas(now, items), mended._estimate_thetas(then, items)

    def _estimate_thetas(self, chosen: Sequence[Item], items: Items) -> Floats:
        codes = self.booklet.scored(self.marks, "scoring", chosen).codes
        return estimate_theta(Responses(codes), items, "wle", Population())[0]


def unread_shares(booklet: Booklet, marks: Marks) -> Floats:
    """From items x persons marks, each person's share of counted items omitted or marked twice."""
    if marks.min(initial=0) >= NOT_ADMINISTERED:
        return np.zeros(marks.shape[1])
    counted = marks[[item.column for item in booklet.operational]]
    unread = ((counted == OMITTED) | (counted == MULTIPLE)).sum(axis=0, dtype=np.int16)
    return unread / (counted != NOT_ADMINISTERED).sum(axis=0, dtype=np.int16).clip(1)


def earned_shares(codes: Ints, points: Ints) -> Floats:
    """Of persons x items scores: each person's share of the points that they could have had."""
    possible = (codes >= 0).astype(np.float32) @ points.astype(np.float32)
    return np.maximum(codes, 0).sum(axis=1, dtype=np.int32) / np.where(possible, possible, np.nan)


@lru_cache(maxsize=2**14)
def chance_of_each_score(item: Item) -> Floats:
    """The chance of 0, 1... points for one who picks an option at random."""
    counts = np.bincount(item.option_scores, minlength=item.points + 1)
    return np.maximum(counts, 1) / len(item.options)


def compute_chance_offset(items: list[Item], codes: Ints) -> Floats:
    """What to add to each sheet's log-likelihood of scores to get that of its marks.

    Wrong options are taken as equally likely, and marking at random is the baseline.
    """
    table = np.zeros((len(items), max(item.points for item in items) + 2))
    for row, item in zip(table, items, strict=True):
        row[: item.points + 1] = -np.log(chance_of_each_score(item))
    return table[np.arange(len(items)), codes].sum(axis=1)  # a missing -1 finds the last 0


def _compute_marginal_log_likelihood(grid: ItemCurves, codes: Ints) -> Floats:
    by_node = grid.log_likelihood(codes)
    return posterior(by_node + grid.log_prior(grid.fit_population(by_node)))[1]


def _estimate_steps(items: list[Item], codes: Ints) -> Items:
    """Rough items with equal slopes, and steps from the log-odds of neighbouring scores."""
    steps = np.full((len(items), max(item.points for item in items)), np.nan)
    for row, item, column in zip(steps, items, codes.T, strict=True):
        counts = np.bincount(column[column >= 0], minlength=item.points + 1) + 0.5
        row[: item.points] = -np.diff(np.log(counts))
    return Items.from_abc(ROUGH_SLOPE, steps)


def draw_sample(count: int, size: int) -> Ints:
    """Up to `size` of the numbers below `count`, in order. They are the same every time."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, size), replace=False))


def read_marks_at(sitting: Sitting, places: Ints) -> Marks:
    """The marks of the examinees at these places on the form, which are in rising order."""
    parts, start = [], 0
    for chunk in sitting.chunks:
        low, high = np.searchsorted(places, [start, start + count_rows(chunk)])
        if high > low:
            parts.append(read_marks(chunk)[:, places[low:high] - start])
        start += count_rows(chunk)
    return np.hstack(parts)


def refit_working_model(
    model: WorkingModel, sheets: list[tuple[Booklet, Marks]]
) -> dict[str, ItemParameters]:
    """The model's parameters, with the unbanked items estimated from these sheets alone."""
    if len(model.parameters) == len(model.banked):
        return model.parameters
    sittings = [
        Sitting(booklet, (frame_marks(marks).lazy(),)) for booklet, marks in sheets if marks.size
    ]
    anchors = [model.parameters[item] for item in model.banked]
    return model.parameters | _fit_rough_parameters(sittings, anchors)


def _fit_rough_parameters(
    sittings: list[Sitting], anchors: list[ItemParameters]
) -> dict[str, ItemParameters]:
    left_out: set[str] = set()

    def chosen(booklet: Booklet) -> list[Item]:
        # Free slopes whatever the study's model, or a weak school would seem to misfit.
        return [
            replace(item, model="gpcm" if item.points > 1 else "2pl")
            if item.model != "3pl"
            else item
            for item in booklet.operational
            if item.id not in left_out
        ]

    data = CalibrationData(sittings, chosen)
    few = {i for i, n in zip(data.ids, data.counts.sum(axis=0), strict=True) if n < FEWEST_TO_FIT}
    left_out |= (few | data.uncalibratable(anchors).keys()) - {anchor.id for anchor in anchors}
    if left_out:
        data = CalibrationData(sittings, chosen)
    typical = np.median([abs(anchor.D * anchor.a) for anchor in anchors] or [1.0])
    priors = PriorSettings(slope=MeanAndSd(mean=float(np.log(typical)), sd=0.5), all_items=True)
    for populations in ("by_form", "one") if set(data.ids) - {a.id for a in anchors} else ():
        quick = Fitting(priors=priors, populations=populations, tolerance=1e-3, max_iterations=40)
        with suppress(InputError):  # the calibration proper says what is wrong
            fit = data.fit(anchors, quick)[0]
            return read_parameters(build_bank(data.bank_rows(fit, None, anchors, fit.population)))
    return {}

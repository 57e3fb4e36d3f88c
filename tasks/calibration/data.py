"""The responses of several forms as one calibration problem, and the record of its fit."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
import scipy

from ...psychometrics import Beta, Calibration, LogNormal, Normal, Population, Priors, calibrate
from ...psychometrics.irt.calibration import CannotCalibrate, StandardErrors
from ...psychometrics.irt.calibration.calibrate import check_linked
from ...psychometrics.irt.linking import Link
from ...psychometrics.irt.responses import Booklets, Responses
from ...schemas.checks import Check
from ...schemas.errors import InputError, Problem, listed
from ...schemas.study.items import AlphaAndBeta, Fitting, PriorSettings
from ..validation.bank import ItemParameters, build_bank, build_items, step_cells
from ..validation.forms import Booklet, Item, Sitting, read_marks

OWN_POPULATION = 50  # examinees that a form needs for a mean and SD of its own
FORMS_DIFFER = 0.01  # the p-value below which forms get their own populations
RESPONSES = "the responses"
NOBODY = Problem(
    RESPONSES,
    "nobody attempted the test, or one of its batteries, so its items cannot be calibrated",
    "Check the missing codes in [responses], and `min_attempted` in [missing].",
)


@dataclass(frozen=True)
class FormPopulation:
    """The mean and SD of theta among those who took one form."""

    form: str | None
    mean: float
    sd: float


@dataclass(frozen=True)
class ItemFitRecord:
    """The convergence record, for the manifest and the report."""

    loglik: float
    converged: bool
    reason: str
    iterations: int
    max_gradient: float
    nodes: int
    n_parameters: int
    aic: float
    bic: float
    examinees: int
    population: Population
    by_form: tuple[FormPopulation, ...]  # empty when the forms share one population

    def population_of(self, form: str | None) -> Population:
        """The form's own distribution of theta, or else the whole cohort's."""
        matches = [Population(group.mean, group.sd) for group in self.by_form if group.form == form]
        return matches[0] if matches else self.population


@dataclass(frozen=True)
class ItemEstimates:
    """One fit. It has no `record` if it could not be made, or is of field-test items."""

    rows: pl.DataFrame  # bank rows for the items that were estimated
    record: ItemFitRecord | None = None
    checks: list[Check] = field(default_factory=list)


class CalibrationData:
    """The items that `choose` picks from each booklet, scored and joined by item id."""

    def __init__(
        self, sittings: Sequence[Sitting], choose: Callable[[Booklet], Sequence[Item]]
    ) -> None:
        by_id = {item.id: item for sitting in sittings for item in choose(sitting.booklet)}
        self.ids, self.items = list(by_id), list(by_id.values())
        most = max((item.points for item in self.items), default=1)
        self.counts = np.zeros((most + 1, len(self.ids)), int)  # scores x items
        self.forms: list[str | None] = []  # those on which someone responded to these items
        self.responded: list[int] = []  # how many did, on each of `forms`
        column, parts = {item: place for place, item in enumerate(self.ids)}, []
        for sitting in sittings:
            booklet, form_items = sitting.booklet, choose(sitting.booklet)
            columns, chunks = np.array([column[item.id] for item in form_items], np.intp), []
            for chunk in sitting.chunks:
                chunks.append(booklet.scored(read_marks(chunk), "calibration", form_items).codes)
                for score, row in enumerate(self.counts):
                    row[columns] += (chunks[-1] == score).sum(axis=0, dtype=np.int32)
            codes = np.vstack(chunks)
            if responded := np.count_nonzero(codes.max(axis=1, initial=-1) >= 0):
                parts.append((columns, Responses(codes)))
                self.forms.append(booklet.form)
                self.responded.append(int(responded))
        self.booklets = Booklets(parts, len(self.ids))

    def uncalibratable(self, anchors: Collection[ItemParameters]) -> dict[str, list[int]]:
        """By item id, the scores that nobody got on items that are not anchors."""
        fixed = {anchor.id for anchor in anchors}
        empty = {
            item.id: (item.min_score + np.flatnonzero(counts[: item.points + 1] == 0)).tolist()
            for item, counts in zip(self.items, self.counts.T, strict=True)
        }
        return {item: scores for item, scores in empty.items() if scores and item not in fixed}

    def fit(
        self, anchors: Sequence[ItemParameters], settings: Fitting
    ) -> tuple[Calibration, dict[str | None, int]]:
        """The fit, and each form's group in it: none if the forms share a population.

        Raises InputError if nobody responded, the forms are not linked, or the model cannot be
        estimated.
        """
        used = [anchor for anchor in anchors if anchor.id in self.ids]
        fixed = (
            ([self.ids.index(anchor.id) for anchor in used], build_items(used)) if used else None
        )
        if not self.forms:
            raise InputError(NOBODY)
        sizes = np.array(self.responded)
        if settings.populations != "one" and len(sizes) > 1:
            self._require_links(used)
        large = sizes >= min(OWN_POPULATION, sizes.max())
        shares_with = np.where(large, np.arange(len(sizes)), sizes.argmax())
        group = np.unique(shares_with, return_inverse=True)[1]

        def fit_groups(groups: np.ndarray | None) -> Calibration:
            try:
                return calibrate(
                    self.booklets,
                    [item.model for item in self.items],
                    D=settings.D,
                    categories=[item.points + 1 for item in self.items],
                    anchors=fixed,
                    groups=groups,
                    priors=_build_priors(settings.priors),
                    tolerance=settings.tolerance,
                    max_iterations=settings.max_iterations,
                )
            except CannotCalibrate as error:
                remedy = "Use more items, a simpler model or a bank."
                raise InputError(Problem(RESPONSES, str(error), remedy)) from None

        if settings.populations == "one" or large.sum() == 1:
            return fit_groups(None), {}
        apart = fit_groups(np.repeat(group, [len(part) for _, part in self.booklets.parts]))
        if settings.populations == "auto":
            together = fit_groups(None)
            gain, extra = apart.loglik - together.loglik, apart.n_parameters - together.n_parameters
            if together.converged and scipy.special.chdtrc(extra, max(2 * gain, 0)) > FORMS_DIFFER:
                return together, {}
        return apart, dict(zip(self.forms, group.tolist(), strict=True))

    def _require_links(self, anchors: Sequence[ItemParameters]) -> None:
        """Raise InputError for an unlinked form, even one that shares a population."""
        taken = (columns[part.highest >= 0] for columns, part in self.booklets.parts)
        anchored = np.isin(self.ids, [anchor.id for anchor in anchors])
        try:
            check_linked(enumerate(taken), anchored, len(self.forms))
        except CannotCalibrate as error:
            forms = listed(self.forms[which] for which in error.which)
            what = f"no shared item links these forms to the bank or the first form: {forms}"
            remedy = (
                'Add common items. If forms were handed out at random, set `populations = "one"`.'
            )
            raise InputError(Problem(RESPONSES, what, remedy)) from None

    def bank_rows(
        self,
        fit: Calibration,
        errors: StandardErrors | None,
        anchors: Collection[ItemParameters],
        prior: Population,
    ) -> list[dict[str, Any]]:
        """A bank row for each item that was estimated, with any standard errors."""
        fixed, rows = {anchor.id for anchor in anchors}, []
        steps = fit.items.difficulties.T
        for place, item in enumerate(self.items):
            row = {
                "item_id": item.id,
                "battery": item.battery,
                "model": item.model,
                "D": fit.D,
                "min_score": item.min_score,
                "a": fit.a[place],
                "c": fit.c[place],
                **step_cells("b", item.model, steps[place, : item.points].tolist()),
                "n": int(self.counts[:, place].sum()),
                "prior_mean": prior.mean,
                "prior_sd": prior.sd,
            }
            if errors:
                se_steps = np.atleast_1d(errors.b[place])[: item.points].tolist()
                row |= {"se_a": errors.a[place], "se_c": errors.c[place]}
                row |= step_cells("se_b", item.model, se_steps)
            rows += [row] * (item.id not in fixed)
        return rows


def _build_priors(settings: PriorSettings) -> Priors:
    """The priors on item parameters that [model.priors] asks for."""
    chosen: dict[str, Any] = {}
    for name, normal in (("slope", LogNormal), ("offset", Normal), ("guessing", Normal)):
        if (given := getattr(settings, name)) is not None:
            kind = Beta if isinstance(given, AlphaAndBeta) else normal
            chosen[name] = kind(**dict(given)) if given else None
    return Priors(**chosen, all_items=settings.all_items)


def record_fit(fit: Calibration, groups: dict[str | None, int]) -> ItemFitRecord:
    """What is kept of a fit. `groups` has each form's population in it, if they differ."""
    return ItemFitRecord(
        loglik=fit.loglik,
        converged=fit.converged,
        reason=fit.convergence.reason,
        iterations=fit.convergence.iterations,
        max_gradient=fit.convergence.max_gradient,
        nodes=fit.convergence.nodes,
        n_parameters=fit.n_parameters,
        aic=fit.aic,
        bic=fit.bic,
        examinees=int(fit.group_sizes.sum()),
        population=fit.population,
        by_form=tuple(FormPopulation(form, **vars(fit.groups[g])) for form, g in groups.items()),
    )


def rescale_bank(
    rows: pl.DataFrame, record: ItemFitRecord, line: Link, prior: Population | None
) -> tuple[pl.DataFrame, ItemFitRecord]:
    """Bank rows and their record, transformed by `line`. `prior` defaults to the cohort."""
    cohort = line.population(record.population)
    rows = rows.with_columns(
        pl.col("a", "se_a") / line.slope,
        pl.col(r"^b\d*$") * line.slope + line.intercept,
        pl.col(r"^se_b\d*$") * line.slope,
        prior_mean=(prior or cohort).mean,
        prior_sd=(prior or cohort).sd,
    )
    by_form = tuple(
        replace(form, **vars(line.population(Population(form.mean, form.sd))))
        for form in record.by_form
    )
    return build_bank(rows.to_dicts()), replace(record, population=cohort, by_form=by_form)

"""The `statistics` and `dif` tasks: item and form statistics, conversion tables and DIF."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from ...psychometrics import Population, marginal_reliability
from ...psychometrics.classical import item_statistics
from ...psychometrics.dif import FOCAL, REFERENCE, dif, dif_sums, pool_forms, purified
from ...psychometrics.irt.cohort import population_from_raw_scores
from ...psychometrics.irt.item_fit import item_fit
from ...psychometrics.irt.responses import Responses
from ...psychometrics.irt.sum_scores import (
    NoTable,
    complete_raw_score_table,
    number_correct_csem,
    raw_score_table,
)
from ...psychometrics.residuals import mean_squares
from ...schemas.checks import Check, noted
from ...schemas.errors import STUDY, InputError, Problem, listed
from ...schemas.study.items import DifSettings
from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.items import CUTS, DIF, FORMS, ITEMS, RAW_TO_SCALE
from ..cache.store import StoredFile
from ..cache.task import cached_task
from ..calibration.items import ItemCalibration
from ..calibration.tally import Tally
from ..files.names import fold_name
from ..scoring.scale import assign_levels, build_scale, find_cut_thetas
from ..scoring.theta import Scorer
from ..sems.items import ChunkSems
from ..tables import read_columns, store_rows, zip_rows
from ..validation.forms import STATES, Booklet, Item, Sitting, read_marks

Row = dict[str, Any]
FEWEST_FOR_POPULATION = 100  # complete tests from which the cohort's mean and SD are estimated


@dataclass(frozen=True)
class FormFit:
    """What scoring adds to a form's statistics. A held run has none of it."""

    scorer: Scorer
    chunks: list[ChunkSems]
    estimated: tuple[str, ...]  # the items whose parameters came from these data
    population: Population | None  # of the form's examinees, if a calibration estimated it
    scale: ScaleSettings | None

    @classmethod
    def of(
        cls,
        scorer: Scorer,
        chunks: list[ChunkSems],
        calibration: ItemCalibration,
        scale: ScaleSettings | None,
    ) -> Self:
        """Take only this form's share of `calibration`, so that other forms leave it cached."""
        new, record = set(calibration.rows["item_id"]), calibration.record
        estimated = tuple(item.id for item in scorer.parameters if item.id in new)
        population = record.population_of(scorer.booklet.form) if record and estimated else None
        return cls(
            scorer=scorer, chunks=chunks, estimated=estimated, population=population, scale=scale
        )


@cached_task("statistics")
def tabulate_form(
    sitting: Sitting, tallies: list[StoredFile], fitted: FormFit | None
) -> dict[str, pl.LazyFrame]:
    """One form's rows of `items` and `forms`; if `fitted`, also of `raw_to_scale` and `cuts`."""
    booklet, examinees, tally = sitting.booklet, sitting.examinees, Tally.of(tallies)
    items = _compute_classical_rows(booklet, tally)
    form = booklet.place | {
        "examinees": examinees,
        "attempted": tally.attempted,
        "items": len(booklet.operational),
        "alpha": item_statistics(tally.operational).alpha,
    }
    if fitted is None:
        return {"items": store_rows(items.values(), ITEMS), "forms": store_rows([form], FORMS)}
    scorer, frequencies = fitted.scorer, tally.by_raw_score[:, 0].sum(axis=0)
    cohort = fitted.population or scorer.prior
    if fitted.population is None and frequencies.sum() >= FEWEST_FOR_POPULATION:
        cohort = population_from_raw_scores(scorer.items, frequencies * 1.0, cohort)
    for item, row in zip(
        booklet.operational, _compute_fit_rows(tally, fitted, cohort), strict=True
    ):
        items[item.id] |= row
    form["marginal_reliability"] = marginal_reliability(scorer.items, cohort)
    tables = {
        "items": store_rows(items.values(), ITEMS),
        "forms": store_rows([form], FORMS),
        "raw_to_scale": store_rows(
            _compute_conversion_rows(scorer, frequencies, fitted.scale), RAW_TO_SCALE
        ),
    }
    if fitted.scale:
        tables["cuts"] = store_rows(_compute_cut_rows(scorer, fitted.scale), CUTS)
    return tables


def _compute_classical_rows(booklet: Booklet, tally: Tally) -> dict[str, Row]:
    """Each item's p-value, item-rest correlation and shares of missing answers, by its id."""
    shares = tally.states / np.maximum(tally.attempted, 1)
    rows = {
        item.id: booklet.place
        | {
            "item_id": item.id,
            "subtest": item.subtest,
            "role": item.role,
            "model": item.model if item.measures else None,
            "key": "|".join(item.key) or None,
            "points": item.points,
            **dict(zip(STATES, shares[:, place], strict=True)),
        }
        for place, item in enumerate(booklet.items)
    }
    for items, sums in (
        (booklet.operational, tally.operational),
        (booklet.field_test, tally.field_test),
    ):
        if items:
            stats = item_statistics(sums)
            for item, n, mean, r in zip(items, stats.n, stats.mean, stats.r_item_rest, strict=True):
                rows[item.id] |= {"n": int(n), "p_value": mean / item.points, "r_item_rest": r}
    return rows


def _compute_fit_rows(tally: Tally, fitted: FormFit, cohort: Population) -> list[Row]:
    """Each operational item's infit, outfit and S-X2."""

    def count_free_parameters(item: Item) -> int:
        count = item.points + {"rasch": 0, "pcm": 0, "1pl": 0, "3pl": 2}.get(item.model, 1)
        return count if item.id in fitted.estimated else 0

    estimated = [count_free_parameters(item) for item in fitted.scorer.booklet.operational]
    fit = item_fit(tally.by_raw_score, fitted.scorer.items, cohort, estimated)
    s_x2 = {"s_x2": fit.s_x2, "s_x2_df": fit.df, "s_x2_p": fit.p, "s_x2_rmsd": fit.rmsd}
    return zip_rows(
        vars(mean_squares(np.sum([[*chunk.item_sums] for chunk in fitted.chunks], axis=0))) | s_x2
    )


def _compute_conversion_rows(
    scorer: Scorer, frequencies: np.ndarray, settings: ScaleSettings | None
) -> list[Row]:
    """The raw-to-scale table. It is empty unless the raw score alone decides the reported score."""
    items = scorer.items
    equal_slopes = items.has_sufficient_score.all() and np.ptp(items.slope) == 0
    if scorer.supplied:
        table = complete_raw_score_table(items, scorer.supplied)
    elif scorer.by_raw_score or equal_slopes:
        try:
            table = raw_score_table(items, scorer.theta, scorer.prior)
        except NoTable:
            return []
    else:
        return []
    theta, se = table.theta, table.se
    raw = scorer.booklet.lowest_raw_score + np.arange(len(theta))
    columns: Row = {"raw_score": raw, "n": frequencies, "theta": theta, "se_theta": se}
    if settings:
        scale = build_scale(settings)
        columns |= {
            "unrounded": scale.unrounded(theta),
            "scale_score": scale.report(theta),
            "csem": scale.slope * se,
            "level": assign_levels(scale.report(theta), settings),
        }
    return zip_rows(columns, **scorer.booklet.place)


def _compute_cut_rows(scorer: Scorer, settings: ScaleSettings) -> list[Row]:
    """The model's conditional SEM at each cut, in scale points."""
    items = scorer.items
    return [
        scorer.booklet.place
        | {
            "level": level,
            "cut": settings.levels[level],
            "theta": theta,
            "csem": settings.slope
            * (
                number_correct_csem(items, theta)
                if scorer.by_raw_score
                else np.maximum(items.information(theta), 1e-12) ** -0.5
            ),
        }
        for level, theta in find_cut_thetas(settings).items()
    ]


@dataclass(frozen=True)
class DifFindings:
    """One comparison's rows of the `dif` table, and its notes."""

    table: pl.LazyFrame
    checks: list[Check]


@cached_task("dif")
def find_dif(people: pl.LazyFrame, sittings: list[Sitting], settings: DifSettings) -> DifFindings:
    """Test one battery's items for DIF between the reference group and each large enough group.

    `people` has the column `settings.by`. Groups that differ only in capitals or spaces are one.
    """
    members = read_columns(people, [settings.by]).select(group=pl.first())
    if sittings[0].booklet.form is not None:
        members = members.hstack(read_columns(people, ["form"]))
    names = members["group"].drop_nulls().unique().sort()
    spellings = {fold_name(name): name for name in names}
    if (reference := spellings.get(fold_name(settings.reference))) is None:
        what = f"[dif] reference {settings.reference!r} is not among {listed(spellings.values())}"
        raise InputError(Problem(STUDY, what, f"Name a value of the column {settings.by!r}."))
    members = members.with_columns(
        pl.col("group").replace({name: spellings[fold_name(name)] for name in names})
    )
    sizes = dict(members["group"].drop_nulls().value_counts(name="n").iter_rows())
    rows = []
    for focal in sorted(name for name, n in sizes.items() if n >= settings.min_group):
        if focal != reference:
            codes = {reference: REFERENCE, focal: FOCAL}
            groups = members.with_columns(pl.col("group").replace_strict(codes, default=-1))
            common = {"by": settings.by, "reference": reference, "focal": focal}
            rows += zip_rows(_compare_groups(groups, sittings, settings), **common)
    battery = sittings[0].booklet.battery
    large = dict.fromkeys(row["item_id"] for row in rows if row["ets_class"] in ("C", "CC"))
    notes = [f"These items show large DIF by {settings.by}: {listed(large)}."] if large else []
    if not rows:
        notes.append(f"No DIF by {settings.by}: no focal group has {settings.min_group} examinees.")
    return DifFindings(
        store_rows((row | {"battery": battery} for row in rows), DIF), noted("dif", notes)
    )


def _compare_groups(
    groups: pl.DataFrame, sittings: list[Sitting], settings: DifSettings
) -> dict[str, Any]:
    """The columns of the `dif` table for one focal group, pooled over forms."""
    studied = [[*sitting.booklet.operational, *sitting.booklet.field_test] for sitting in sittings]
    points = {item.id: item.points for items in studied for item in items}
    place = {item: number for number, item in enumerate(points)}
    columns = [np.array([place[item.id] for item in items]) for items in studied]
    categories = np.array(list(points.values())) + 1

    def read_chunks(form: int) -> Iterator[tuple[Responses, np.ndarray]]:
        booklet, start = sittings[form].booklet, 0
        on_form = groups if booklet.form is None else groups.filter(pl.col("form") == booklet.form)
        for marks in map(read_marks, sittings[form].chunks):
            responses = booklet.scored(marks, "scoring", studied[form])
            yield responses, on_form["group"].slice(start, len(responses)).to_numpy()
            start += len(responses)

    def match_on(dif_free: np.ndarray) -> Any:
        sums = []
        for form, on_form in enumerate(columns):
            matching = dif_free[on_form] & np.array([item.counts for item in studied[form]])
            sums.append(
                sum(dif_sums(*chunk, categories[on_form], matching) for chunk in read_chunks(form))
            )
        return dif(pool_forms(sums, columns, len(place)), categories, settings.min_group)

    stats = match_on(np.ones(len(place), dtype=bool))
    if settings.purify and not (dif_free := purified(stats)).all():
        stats = match_on(dif_free)
    return (
        {"item_id": place}
        | vars(stats)
        | {"ets_class": [grade or None for grade in stats.ets_class]}
    )

"""A many-facet fit as tables, in the user's score points and the input's order."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ....psychometrics import facets as mfrm
from ....psychometrics.facets import FacetsFit
from ....schemas.tables import rating_outputs as schemas
from ...cache import Stored, store
from ...tables import frame_of, stored, table_of
from ..inputs.model import Model
from ..panel import ID, shown

IN_POINTS = ("total_score", "observed_average", "fair_average")
FIT = ("infit", "outfit", "infit_z", "outfit_z")


def first_seen(labels: pl.Expr, column: pl.Series) -> pl.Expr:
    """Labels as their places in the order in which they first appear in the input."""
    return labels.cast(pl.Enum(column.unique(maintain_order=True))).to_physical().cast(pl.Int64)


def elements(fit: FacetsFit, ratings: pl.DataFrame, facets: Sequence[str], step: float) -> Stored:
    tables = []
    for facet in facets:
        own = fit.elements[facet]
        columns = {
            **vars(own),
            **{n: step * getattr(own, n) for n in IN_POINTS},
            "facet": shown(facet),
            "element": own.labels,
            "extreme": np.array([None, "maximum", "minimum"])[own.extreme],
            "anchor": np.array([None, "element", "group"])[own.anchored + 2 * own.group_anchored],
        }
        table = frame_of({name: columns[name] for name in schemas.ELEMENTS.columns})
        tables.append(table.sort(first_seen(pl.col("element"), ratings[facet])))
    return stored(pl.concat(tables), schemas.ELEMENTS)


def separation(fit: FacetsFit) -> Stored:
    rows = (
        {"facet": shown(facet), "variance": variance, "with_extremes": extremes}
        | vars(own.separation(population=variance == "population", extremes=extremes))
        for facet, own in fit.elements.items()
        for extremes in (True, False)
        for variance in ("sample", "population")
    )
    return table_of(rows, schemas.SEPARATION)


def thresholds(fit: FacetsFit, ratings: pl.DataFrame, step: float) -> Stored:
    tables = {}
    for name, scale in fit.scales.items():
        columns = {"scale": name, "category": step * scale.categories, "n": scale.count}
        rest = {n: getattr(scale, n) for n in schemas.THRESHOLDS.columns if n not in columns}
        tables[name] = frame_of(columns | rest)
    by = fit.options.partial_credit
    order = [*(ratings[by].unique(maintain_order=True) if by else ()), *tables]
    ordered = [tables[name] for name in dict.fromkeys(order) if name in tables]
    return stored(pl.concat(ordered), schemas.THRESHOLDS)


def persons(
    fit: FacetsFit, ratings: pl.DataFrame, parts: Sequence[str], step: float
) -> tuple[Stored, Stored | None]:
    """Each examinee's measure and personal SEMs; and their ratings by part, if there are any."""
    own, errors = fit.persons, mfrm.personal_errors(fit)
    by_facet = np.full((len(parts) + 1, len(own.labels)), np.nan)  # the first row is for none
    p_values, tables = by_facet.copy(), []
    for row, facet in enumerate(parts, 1):
        found = mfrm.part_scores(fit, facet)
        by_facet[row], p_values[row] = mfrm.personal_errors(fit, facet).psem_subtest, found.p
        table = frame_of(
            {
                ID: pl.Series(own.labels.tolist()).gather(found.person),
                "facet": facet,
                "element": pl.Series(fit.elements[facet].labels.tolist()).gather(found.element),
                "n": found.n,
                "observed": step * found.observed,
                "expected": step * found.expected,
            }
        )
        tables.append(table.sort(first_seen(pl.col("element"), ratings[facet])))
    tests = np.isfinite(p_values).sum(axis=0)
    columns = {
        ID: own.labels,
        "n_ratings": own.n,
        "n_used": own.n_used,
        "mean_score": step * own.observed_average,
        "measure": own.measure,
        "se_measure": own.se,
        "fair_average": step * own.fair_average,
        **{name: getattr(own, name) for name in FIT},
        "raw_score": np.where(own.n_used > 0, step * own.total_score, np.nan),
        "side": errors.extreme,
        "sem_irt": step * errors.sem_irt,
        "psem_item": step * errors.psem_item,
        "psem_subtest": step * np.fmax.reduce(by_facet),
        "psem_facet": np.array([None, *parts])[np.nan_to_num(by_facet, nan=-1).round(8).argmax(0)],
        "subtest_p": np.minimum(np.fmin.reduce(p_values) * tests, 1),  # Bonferroni
    }
    if not tables:
        return store(frame_of(columns)), None
    by_part = pl.concat(tables).sort(first_seen(pl.col(ID), ratings[ID]), maintain_order=True)
    return store(frame_of(columns)), stored(by_part, schemas.PARTS)


def unexpected(fit: FacetsFit, beyond: float, step: float) -> Stored:
    found = mfrm.unexpected_ratings(fit, beyond)
    score, expected = step * found.score, step * found.expected
    columns = {"score": score, "expected": expected, "residual": score - expected, "z": found.z}
    return stored(frame_of(found.labels | columns), schemas.UNEXPECTED)


def interactions(fit: FacetsFit, ratings: pl.DataFrame, model: Model, step: float) -> Stored | None:
    if not (model.bias and fit.n_used):
        return None
    tables = []
    for facets in model.bias:
        found = mfrm.bias(fit, *facets, extreme_adjustment=model.bias_adjustment)
        columns, order = {}, []
        for number, facet in enumerate(facets, 1):
            columns |= {f"facet_{number}": shown(facet), f"element_{number}": found.labels[facet]}
            order.append(first_seen(pl.col(f"element_{number}"), ratings[facet]))
        columns |= {name: getattr(found, name) for name in schemas.BIAS.columns}
        columns |= {name: step * columns[name] / found.n for name in ("observed", "expected")}
        tables.append(frame_of(columns).sort(order))
    table = pl.concat(tables, how="diagonal")
    statistics = list(schemas.BIAS.columns)
    return stored(table.select(pl.exclude(statistics), *statistics), schemas.BIAS)


def expected_ratings(fit: FacetsFit, step: float) -> Stored:
    """The fair average along the scale, finely enough to carry a cut from one to the other."""
    measure = fit.options.origin + fit.options.units * np.linspace(-25, 25, 10_001)
    return store(frame_of({"measure": measure, "rating": step * mfrm.fair_curve(fit, measure)}))


def category_curves(fit: FacetsFit, step: float) -> Stored:
    tables = []
    for name, scale in fit.scales.items():
        reach = np.abs(np.nan_to_num(scale.threshold)).max() + 3 * scale.units
        measure = np.linspace(-reach, reach, 81)
        curves = scale.probabilities(measure)
        columns = {
            "scale": name,
            "category": np.repeat(step * scale.categories, len(measure)),
            "measure": np.tile(measure, len(curves)),
            "probability": curves.ravel(),
        }
        tables.append(frame_of(columns))
    return store(pl.concat(tables))

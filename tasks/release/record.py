"""What a run's folder keeps of its inputs, to be compared and explained without them."""

from collections.abc import Mapping

import polars as pl

from ...psychometrics import Population
from ..cache.store import Frame, StoredFile, store
from ..cache.task import cached_task
from ..validation.forms import read_marks
from ..validation.plan import Blueprint
from ..validation.ratings import CheckedRatings
from ..validation.responses import Cohort
from .runs import BANK, ITEM_MAP, ITEM_MAP_COLUMNS, MODEL, NORMS, PEOPLE, PRIORS, RATINGS, Output


@cached_task("record")
def record_marks(chunks: list[tuple[pl.LazyFrame, ...]]) -> dict[str, pl.LazyFrame]:
    """Store each form's chunks as tables of marks. Returns them by path in the run's folder."""
    return {
        f"{_name_marks_folder(number)}/{part:04}.parquet": store(
            pl.DataFrame({str(column): row for column, row in enumerate(read_marks(chunk))})
        )
        for number, of_form in enumerate(chunks, start=1)
        for part, chunk in enumerate(of_form, start=1)
    }


def record_test(blueprint: Blueprint, cohort: Cohort) -> dict[str, Output]:
    """The examinees, the bank as given and the item map, by path in the run's folder."""
    rows = [
        {"form": form.name, "marks": _name_marks_folder(number), "item_id": item.id}
        | vars(item)
        | {"key": list(item.key), "options": list(item.options)}
        for number, form in enumerate(blueprint.forms, start=1)
        for item in form.items
    ]
    columns = {name: [row[name] for row in rows] for name in ITEM_MAP_COLUMNS}
    item_map = pl.DataFrame(columns, ITEM_MAP_COLUMNS)
    return _name_files({PEOPLE: cohort.people, BANK: blueprint.bank, ITEM_MAP: item_map})


def record_scoring(
    priors: Mapping[str | None, Population | None], norms: pl.LazyFrame | None
) -> dict[str, Output]:
    """Each battery's prior and the norm table, by path in the run's folder."""
    rows = [(battery, prior.mean, prior.sd) for battery, prior in priors.items() if prior]
    schema = {"battery": pl.String, "mean": pl.Float64, "sd": pl.Float64}
    return _name_files({PRIORS: pl.DataFrame(rows, schema, orient="row"), NORMS: norms})


def record_ratings(
    data: CheckedRatings, options: StoredFile, norms: pl.LazyFrame | None
) -> dict[str, Output]:
    """The examinees, ratings, norm table and model `options`, by path in the run's folder."""
    tables = {PEOPLE: data.people, RATINGS: data.panel.ratings, NORMS: norms}
    return _name_files(tables) | {MODEL: options}


def _name_marks_folder(form_number: int) -> str:
    return f"record/marks/{form_number}"


def _name_files(tables: Mapping[str, Frame | None]) -> dict[str, Output]:
    return {f"{name}.parquet": table for name, table in tables.items() if table is not None}

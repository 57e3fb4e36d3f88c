"""What a run's folder keeps of its inputs, to be compared and explained without them."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import polars as pl

from ...psychometrics import Population
from ..cache import Stored, store
from ..runs.past import NORMS, PEOPLE, Run
from .forms import Form, Item, Marks

ITEM_MAP, BANK, PRIORS = "record/item_map", "record/bank", "record/priors"
_ITEM_MAP = {
    **dict.fromkeys(("form", "marks", "item_id"), pl.String),
    "column": pl.Int64,
    **dict.fromkeys(("subtest", "battery", "role", "model"), pl.String),
    **dict.fromkeys(("min_score", "max_score"), pl.Int64),
    **dict.fromkeys(("key", "options"), pl.List(pl.String)),
    "reverse": pl.Boolean,
}


def input_files(
    people: Stored, forms: Iterable[Form], chunks: Iterable[Iterable[Stored]], bank: Stored
) -> dict[str, Stored]:
    """The marks are the cache's own chunks, so that keeping them costs only a copy."""
    tables, rows = {PEOPLE: people, BANK: bank}, []
    for number, (form, own) in enumerate(zip(forms, chunks, strict=True), start=1):
        folder = f"record/marks/{number}"
        tables |= {f"{folder}/{part:04}": chunk for part, chunk in enumerate(own, start=1)}
        place = {"form": form.name, "marks": folder}
        rows += [place | asdict(item) | {"item_id": item.id} for item in form.items]
    columns = {name: [_cell(row[name]) for row in rows] for name in _ITEM_MAP}
    tables[ITEM_MAP] = store(pl.DataFrame(columns, _ITEM_MAP))
    return {f"{name}.parquet": table for name, table in tables.items()}


def _cell(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value


def scoring_files(
    priors: Mapping[str | None, Population | None], norms: Stored | None
) -> dict[str, Stored]:
    rows = [(battery, prior.mean, prior.sd) for battery, prior in priors.items() if prior]
    schema = {"battery": pl.String, "mean": pl.Float64, "sd": pl.Float64}
    tables = {PRIORS: store(pl.DataFrame(rows, schema, orient="row")), NORMS: norms}
    return {f"{name}.parquet": table for name, table in tables.items() if table}


@dataclass(frozen=True)
class RecordedForm(Form):
    chunks: tuple[str, ...]  # the tables of its marks, whose rows are its examinees in order

    def marks(self, run: Run) -> Marks:
        return pl.concat(map(run.read, self.chunks)).to_numpy(order="fortran").T


def recorded_forms(run: Run) -> dict[str | None, RecordedForm]:
    forms = {}
    item_map = run.read(ITEM_MAP).rename({"item_id": "id"})
    for (name, folder), rows in item_map.group_by("form", "marks", maintain_order=True):
        items = tuple(
            Item(
                **{
                    field.name: _member(row[field.name])
                    for field in fields(Item)
                    if field.name in row
                }
            )
            for row in rows.to_dicts()
        )
        chunks = tuple(table for table in run.tables if table.startswith(f"{folder}/"))
        forms[name] = RecordedForm(name, items, chunks)
    return forms


def _member(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def rows_on(form: str | None, people: pl.DataFrame) -> pl.Series:
    """Whether each examinee took the form. A test without forms has one, named None."""
    return pl.repeat(True, people.height, eager=True) if form is None else people["form"] == form

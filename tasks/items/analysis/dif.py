"""Mantel-Haenszel DIF of each group against the reference group."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ....psychometrics.dif import FOCAL, REFERENCE, dif, dif_sums, pool_forms, purified
from ....psychometrics.irt.responses import Responses
from ....schemas.errors import STUDY, InputError, Problem, listed
from ....schemas.study.items import Dif
from ....schemas.tables.item_outputs import DIF
from ...cache import Stored, stage
from ...reading.names import folded
from ...tables import rows_of, table_of
from ..forms import Sitting, read_marks


@dataclass(frozen=True)
class DifFindings:
    table: Stored
    notes: tuple[str, ...]


@stage("dif")
def dif_table(people: Stored, sittings: list[Sitting], settings: Dif) -> DifFindings:
    """Groups that differ only in capitals or spaces are one."""
    who = people.read([settings.by]).select(group=pl.first())
    if sittings[0].booklet.form is not None:
        who = who.hstack(people.read(["form"]))
    names = who["group"].drop_nulls().unique().sort()
    spelt = {folded(name): name for name in names}
    if (reference := spelt.get(folded(settings.reference))) is None:
        what = f"[dif] reference {settings.reference!r} is not among {listed(spelt.values())}"
        raise InputError(Problem(STUDY, what, f"Name a value of the column {settings.by!r}."))
    who = who.with_columns(pl.col("group").replace({name: spelt[folded(name)] for name in names}))
    sizes = dict(who["group"].drop_nulls().value_counts(name="n").iter_rows())
    rows = []
    for focal in sorted(name for name, n in sizes.items() if n >= settings.min_group):
        if focal != reference:
            codes = {reference: REFERENCE, focal: FOCAL}
            groups = who.with_columns(pl.col("group").replace_strict(codes, default=-1))
            common = {"by": settings.by, "reference": reference, "focal": focal}
            rows += rows_of(_compare(groups, sittings, settings), **common)
    battery = sittings[0].booklet.battery
    large = dict.fromkeys(row["item_id"] for row in rows if row["ets_class"] in ("C", "CC"))
    notes = [f"These items show large DIF by {settings.by}: {listed(large)}."] if large else []
    if not rows:
        notes.append(f"No DIF by {settings.by}: no focal group has {settings.min_group} examinees.")
    return DifFindings(table_of((row | {"battery": battery} for row in rows), DIF), tuple(notes))


def _compare(groups: pl.DataFrame, sittings: list[Sitting], settings: Dif) -> dict[str, Any]:
    studied = [[*s.booklet.operational, *s.booklet.field_test] for s in sittings]
    points = {item.id: item.points for items in studied for item in items}
    place = {item: number for number, item in enumerate(points)}
    columns = [np.array([place[item.id] for item in items]) for items in studied]
    categories = np.array(list(points.values())) + 1

    def chunks(form: int) -> Iterator[tuple[Responses, np.ndarray]]:
        booklet, start = sittings[form].booklet, 0
        own = groups if booklet.form is None else groups.filter(pl.col("form") == booklet.form)
        for marks in map(read_marks, sittings[form].chunks):
            responses = booklet.scored(marks, "scoring", studied[form])
            yield responses, own["group"].slice(start, len(responses)).to_numpy()
            start += len(responses)

    def matched_on(sound: np.ndarray) -> Any:
        sums = []
        for form, own in enumerate(columns):
            matching = sound[own] & np.array([item.counts for item in studied[form]])
            sums.append(sum(dif_sums(*chunk, categories[own], matching) for chunk in chunks(form)))
        return dif(pool_forms(sums, columns, len(place)), categories, settings.min_group)

    found = matched_on(np.ones(len(place), dtype=bool))
    if settings.purify and not (sound := purified(found)).all():
        found = matched_on(sound)
    return (
        {"item_id": place} | vars(found) | {"ets_class": [each or None for each in found.ets_class]}
    )

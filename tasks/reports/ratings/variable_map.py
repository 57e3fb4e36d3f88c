"""The variable map: every facet on one vertical ruler, as FACETS prints it."""

import numpy as np
import polars as pl

from ....schemas.errors import listed
from ...documents.document import Table
from ...documents.formats import number
from ...ratings.panel import PERSON
from .subject import Subject, bar, label, unit_of

ROWS = 26
MOST_NAMED = 20  # elements of a facet; more are drawn as bars


def variable_map(subject: Subject) -> Table:
    facets = [*([PERSON] if subject.can_summarise else []), *subject.results.panel.facets]
    elements = {facet: subject.elements(facet).drop_nulls("measure") for facet in facets}
    # A few far-out elements would squeeze everyone else into a row or two.
    ends = [
        np.quantile(own["measure"].to_numpy(), [0.002, 0.998], method="nearest")
        for own in elements.values()
        if own.height
    ]
    low, high = np.min(ends), np.max(ends)
    rough = max(high - low, subject.record.units) / ROWS
    step = min(s for m in (1, 2, 2.5, 5, 10) if (s := m * 10 ** np.floor(np.log10(rough))) >= rough)
    rungs = np.arange(round(high / step), round(low / step) - 1, -1)

    headings, columns = ["Measure"], [[number(r * step, 2 if step % 1 else 0) for r in rungs]]
    for facet, own in elements.items():
        rung = np.clip((own["measure"].to_numpy() / step).round(), rungs[-1], rungs[0])
        members = [own["element"].filter(pl.Series(rung == each)) for each in rungs]
        most = max(map(len, members))
        named = facet != PERSON and own.height <= MOST_NAMED
        columns.append([listed(m) if named else bar(len(m) / most, min(most, 16)) for m in members])
        sign = "+" if facet in subject.record.positive else "\N{MINUS SIGN}"
        headings.append(f"{sign}{label(facet)}")
    if curve := subject.results.calibration.fair_curve:
        expected = np.interp(rungs * step, curve.read()["measure"], curve.read()["rating"])
        headings.append("Fair average")
        columns.append([number(value, 1) for value in expected])
    note = (
        f"Units: {unit_of(subject.record)}. "
        "Higher up, a + facet gets higher ratings and a \N{MINUS SIGN} facet is harder or more "
        "severe. Bars are in proportion to counts. The last column is what an examinee there "
        "would average with typical raters and tasks."
    )
    rows = list(zip(*columns, strict=True))
    return Table("Variable map", headings, rows, note, range(1, len(facets) + 1))

"""Findings on a rated assessment's tables that hold nothing but need attention."""

from collections.abc import Iterator

import polars as pl

from ....schemas.errors import counted, listed
from ...cache import Stored, stage
from ...documents.formats import percent
from ...release.checks import Check
from ...release.review import review_classification, review_flags, review_unscored
from ..calibration.calibrate import FitRecord
from ..panel import PERSON

MISFIT = (0.5, 1.5)  # mean squares outside this are marked
# Among thousands of raters some z is above 3 by chance, so the bar rises with their number.
CLEAR_MISFIT = (pl.col("infit") > MISFIT[1]) & (pl.col("infit_z") > (5 + 2 * pl.len().log()).sqrt())
LOW_CORRELATION = 0.7  # the minimum that Huebner & Skar quote for language tests
LOW_DEPENDABILITY = 0.8
MOST_BEYOND = {2: 0.05, 3: 0.01}  # shares of standardised residuals, by Eckes's rule
FLAGS = {
    "variable_subtests": "Ratings differ between parts by more than the model allows",
    "misfit": "Single ratings vary more than the model allows (infit)",
}


def without_examinees(bias: pl.DataFrame) -> pl.DataFrame:
    """The rows of the `bias` table that name no examinee."""
    return bias.filter(~pl.any_horizontal(pl.col(r"^facet_\d+$") == PERSON).fill_null(False))


@stage("review")
def review_tables(
    tables: dict[str, Stored],
    record: FitRecord,
    dependability: float | None,
    flag_rate: float,
    fewest: int,
) -> list[Check]:
    """`tables` go by their published names. Figures on under `fewest` examinees are not shown."""
    scores = tables["scores"]
    return [
        *review_unscored(scores),
        *_reliability(tables.get("agreement"), dependability),
        *review_classification(tables.get("classification"), fewest),
        *review_flags(scores, FLAGS, flag_rate, fewest),
        *(
            Check("model_fit", subject, "noted", finding)
            for subject, finding in _fit(tables, record)
        ),
    ]


def _reliability(agreement: Stored | None, dependability: float | None) -> Iterator[Check]:
    rho = dict(agreement.read(["statistic", "value"]).rows()).get("spearman") if agreement else None
    if rho is not None and rho < LOW_CORRELATION:
        finding = f"Single ratings correlate {rho:.2f} between raters, below {LOW_CORRELATION}."
        yield Check("reliability", "raters", "noted", finding)
    if dependability is not None and dependability < LOW_DEPENDABILITY:
        finding = f"Dependability is {dependability:.2f}, below {LOW_DEPENDABILITY}."
        yield Check("reliability", "dependability", "noted", finding)


def _fit(tables: dict[str, Stored], record: FitRecord) -> Iterator[tuple[str, str]]:
    for z, share in {2: record.share_beyond_2, 3: record.share_beyond_3}.items():
        if (
            share
            and share > MOST_BEYOND[z] + 2 * (MOST_BEYOND[z] / (record.ratings_used or 1)) ** 0.5
        ):
            finding = f"{percent(share)} of standardised residuals lie beyond {z}"
            yield f"beyond {z}", f"{finding}: the model fits poorly."
    elements = tables["elements"].scan().filter(pl.col("facet") != PERSON).collect()
    for (facet,), own in elements.group_by("facet", maintain_order=True):
        if len(erratic := own.filter(CLEAR_MISFIT)["element"]):
            yield (
                f"infit of {facet}",
                f"Infit is well above {MISFIT[1]} for {facet} {listed(erratic, 5)}.",
            )
    disordered = (
        tables["thresholds"].read().filter("disordered")["scale"].unique(maintain_order=True)
    )
    if len(disordered):
        where = (
            f" for {record.partial_credit} {listed(disordered, 5)}" if record.partial_credit else ""
        )
        yield (
            "thresholds",
            f"Thresholds are out of order{where}: some category is never the most likely.",
        )
    if "bias" in tables:
        p = without_examinees(tables["bias"].read())["p"].drop_nulls()
        if clear := int((p < 0.05 / max(len(p), 1)).sum()):
            yield "bias", f"{counted(clear, 'interaction')} with clear bias."

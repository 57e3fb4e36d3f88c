"""Findings on a run's tables that hold nothing but need attention."""

from collections import Counter
from collections.abc import Iterator, Mapping

import polars as pl

from ...schemas.checks import Check, subject_of
from ...schemas.errors import counted, listed
from ..cache.store import count_rows
from ..cache.task import cached_task
from ..calibration.ratings import FacetsRecord
from ..formats import percent
from ..tables import count_by, read_columns
from ..validation.panel import PERSON
from .result import Result

MANY_FLAGS = 2  # times the false-alarm rate
LOW_ACCURACY = 0.85

# Item tests
LOW_RELIABILITY = 0.8
WEAK_CORRELATION = 0.1
MEAN_SQUARES = (0.7, 1.3)
MUCH_MISSING = 0.1
S_X2_P, S_X2_RMSD = 0.001, 0.05
JUDGED_FROM = 100  # examinees; with fewer, these limits are crossed by chance
COUNTED = pl.col("role").is_in(["operational", "anchor"])
# In a large cohort every item is significant, so the size of the misfit counts too.
POOR_FIT = (pl.col("s_x2_p") < S_X2_P) & (pl.col("s_x2_rmsd") > S_X2_RMSD)

# Ratings
MISFIT = (0.5, 1.5)  # mean squares outside this are marked
# Among thousands of raters some z is above 3 by chance, so the bar rises with their number.
CLEAR_MISFIT = (pl.col("infit") > MISFIT[1]) & (pl.col("infit_z") > (5 + 2 * pl.len().log()).sqrt())
LOW_CORRELATION = 0.7  # the minimum that Huebner & Skar quote for language tests
LOW_DEPENDABILITY = 0.8
MOST_BEYOND = {2: 0.05, 3: 0.01}  # shares of standardised residuals, by Eckes's rule


@cached_task("review")
def review_result(result: Result, fewest: int) -> list[Check]:
    """Notes on a scored run. Figures on under `fewest` examinees are not shown."""
    tables, details = result.tables, result.ratings
    if details:
        dependability = details.gstudy and details.gstudy.dependability
        reliability = _review_rating_reliability(tables.get("agreement"), dependability)
        misfits = _review_facets_fit(tables, details.calibration.record)
        fit = [Check("model_fit", subject, "noted", finding) for subject, finding in misfits]
    else:
        reliability = _review_item_reliability(tables["forms"].collect(), fewest)
        fit = _review_items(tables["items"].collect(), fewest)
    checks = [*_review_unscored(tables["scores"]), *reliability]
    checks += _review_classification(tables.get("classification"), fewest)
    for battery in result.batteries:
        if battery.scores is not None and result.flag_rate:
            meanings, rate = result.flag_meanings, result.flag_rate
            checks += _review_flags(battery.scores, meanings, rate, fewest, battery.name)
    return [*checks, *fit]


def count_flags(scores: pl.LazyFrame) -> dict[str, int]:
    """The number of examinees with each flag. The `flags` column joins codes by semicolons."""
    counts: Counter[str] = Counter()
    for flags, n in count_by(scores, "flags").rows():
        for flag in filter(None, (flags or "").split(";")):
            counts[flag] += n
    return counts


def count_scored(scores: pl.LazyFrame) -> int:
    """The number of examinees who have a score."""
    return dict(count_by(scores, "status").rows()).get("scored", 0)


def _review_unscored(scores: pl.LazyFrame) -> list[Check]:
    """A note on those who were read but have no score."""
    unscored = count_rows(scores) - count_scored(scores)
    finding = f"No score for {counted(unscored, 'examinee')}: the report's Data section says why."
    return (
        [
            Check(
                check="unscored", subject=None, verdict="noted", finding=finding, examinees=unscored
            )
        ]
        if unscored
        else []
    )


def _review_flags(
    scores: pl.LazyFrame,
    meanings: Mapping[str, str],
    rate: float,
    fewest: int,
    battery: str | None = None,
) -> list[Check]:
    """A note on each flag that is raised clearly more often than its false-alarm rate."""
    scored, checks = count_scored(scores), []
    by_chance = rate * scored
    for flag, n in sorted(count_flags(scores).items()):
        if (
            scored >= fewest
            and flag in meanings
            and n > MANY_FLAGS * by_chance + 3 * by_chance**0.5
        ):
            finding = (
                f"{meanings[flag]}{f' in {battery}' if battery else ''}, for {percent(n / scored)} "
                f"of examinees. By chance it would be about {percent(rate)}."
            )
            checks.append(
                Check(
                    check="flags",
                    subject=subject_of(flag, battery=battery),
                    verdict="noted",
                    finding=finding,
                    examinees=n,
                )
            )
    return checks


def _review_classification(table: pl.LazyFrame | None, fewest: int) -> list[Check]:
    """A note on each cut at which many examinees would be classified wrongly."""
    if table is None:
        return []
    weak = table.collect().filter(
        pl.col("n") >= fewest, pl.col("level").is_not_null(), pl.col("accuracy") < LOW_ACCURACY
    )
    return [
        Check(
            "classification",
            level,
            "noted",
            f"Classification accuracy at the {level} cut is as low as {percent(accuracy)}.",
        )
        for level, accuracy in weak.group_by("level", maintain_order=True)
        .agg(pl.min("accuracy"))
        .rows()
    ]


def pool_forms(items: pl.DataFrame) -> pl.DataFrame:
    """From the `items` table, a row for each item: its statistics over all its examinees."""
    n = pl.col("n").fill_null(0)
    means = [
        ((pl.col(name) * n).sum() / n.filter(pl.col(name).is_not_null()).sum()).fill_nan(None)
        for name in ("p_value", "r_item_rest", "infit", "outfit", "omitted", "not_reached")
    ]
    alike = pl.col("subtest", "role", "model", "key").drop_nulls().unique(maintain_order=True)
    return items.group_by("battery", "item_id", maintain_order=True).agg(
        alike.str.join(", "), *means, pl.sum("n").replace(0, None), counts=COUNTED.any()
    )


def _review_item_reliability(forms: pl.DataFrame, fewest: int) -> Iterator[Check]:
    alpha = pl.when(pl.col("attempted") >= fewest).then("alpha")
    for name, value in (("Alpha", alpha), ("Marginal reliability", pl.col("marginal_reliability"))):
        if low := forms.filter(value < LOW_RELIABILITY).height:
            where = f" on {low} of {forms.height} tests" if forms.height > 1 else ""
            finding = f"{name} is below {LOW_RELIABILITY}{where}."
            yield Check("reliability", name.split()[0].lower(), "noted", finding)


def _review_items(items: pl.DataFrame, fewest: int) -> Iterator[Check]:
    """A note for each kind of weak item statistic, naming the items."""
    judged = pool_forms(items).filter("counts", pl.col("n") >= JUDGED_FROM)
    blank, erratic = pl.col("omitted") + pl.col("not_reached"), pl.max_horizontal("infit", "outfit")
    weak_items = {
        ("correlation", f"an item-rest correlation below {WEAK_CORRELATION}"): judged.filter(
            pl.col("r_item_rest") < WEAK_CORRELATION
        ),
        ("blanks", f"over {percent(MUCH_MISSING, 0)} omitted or not reached"): judged.filter(
            blank > MUCH_MISSING
        ),
        ("mean square", f"a mean square above {MEAN_SQUARES[1]}"): judged.filter(
            erratic > MEAN_SQUARES[1]
        ),
        ("S-X2", "a poor fit by S-X2"): items.filter(COUNTED, POOR_FIT, pl.col("n") >= fewest),
    }
    for (subject, what), rows in weak_items.items():
        if len(ids := rows["item_id"].unique(maintain_order=True)):
            finding = f"{counted(len(ids), 'item')} with {what}: {listed(ids)}."
            yield Check("item_statistics", subject, "noted", finding)


def drop_examinees(bias: pl.DataFrame) -> pl.DataFrame:
    """The rows of the `bias` table that name no examinee."""
    return bias.filter(~pl.any_horizontal(pl.col(r"^facet_\d+$") == PERSON).fill_null(False))


def _review_rating_reliability(
    agreement: pl.LazyFrame | None, dependability: float | None
) -> Iterator[Check]:
    rho = (
        dict(read_columns(agreement, ["statistic", "value"]).rows()).get("spearman")
        if agreement is not None
        else None
    )
    if rho is not None and rho < LOW_CORRELATION:
        finding = f"Single ratings correlate {rho:.2f} between raters, below {LOW_CORRELATION}."
        yield Check("reliability", "raters", "noted", finding)
    if dependability is not None and dependability < LOW_DEPENDABILITY:
        finding = f"Dependability is {dependability:.2f}, below {LOW_DEPENDABILITY}."
        yield Check("reliability", "dependability", "noted", finding)


def _review_facets_fit(
    tables: dict[str, pl.LazyFrame], record: FacetsRecord
) -> Iterator[tuple[str, str]]:
    """The subject and text of each note on the fit of the many-facet model."""
    for z, share in {2: record.share_beyond_2, 3: record.share_beyond_3}.items():
        if (
            share
            and share > MOST_BEYOND[z] + 2 * (MOST_BEYOND[z] / (record.ratings_used or 1)) ** 0.5
        ):
            finding = f"{percent(share)} of standardised residuals lie beyond {z}"
            yield f"beyond {z}", f"{finding}: the model fits poorly."
    elements = tables["elements"].filter(pl.col("facet") != PERSON).collect()
    for (facet,), of_facet in elements.group_by("facet", maintain_order=True):
        if len(erratic := of_facet.filter(CLEAR_MISFIT)["element"]):
            yield (
                f"infit of {facet}",
                f"Infit is well above {MISFIT[1]} for {facet} {listed(erratic, 5)}.",
            )
    disordered = (
        tables["thresholds"].collect().filter("disordered")["scale"].unique(maintain_order=True)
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
        p = drop_examinees(tables["bias"].collect())["p"].drop_nulls()
        if clear := int((p < 0.05 / max(len(p), 1)).sum()):
            yield "bias", f"{counted(clear, 'interaction')} with clear bias."

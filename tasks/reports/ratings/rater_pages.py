"""A page of feedback for each rater. It names no examinee and no other rater."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import polars as pl

from ....schemas.errors import counted
from ...cache.store import StoredFile, store_bytes
from ...cache.task import cached_task
from ...calibration.ratings import FacetsRecord
from ...formats import number, percent, places, short, whole, words
from ...groups import name_files
from ...release.result import Result
from ...release.review import MISFIT, drop_examinees
from ...validation.panel import ID, RatingPanel
from ..documents.document import (
    Block,
    Column,
    Fact,
    Facts,
    Heading,
    Notice,
    Section,
    Table,
    render_page,
)
from .subject import bar, name_unit

FEW_EXAMINEES = 10
NOTICEABLE = 0.1  # of a step between categories
CLEAR_T = 3
Row = dict[str, Any]


@dataclass(frozen=True)
class RaterTables:
    panel: RatingPanel
    record: FacetsRecord
    elements: pl.LazyFrame
    pairs: pl.LazyFrame | None
    bias: pl.LazyFrame | None
    adjacent: float

    @classmethod
    def of(cls, result: Result, adjacent: float) -> Self:
        """The little that the pages read, so that a change to the rest leaves them cached."""
        assert result.ratings is not None
        return cls(
            panel=result.ratings.panel,
            record=result.ratings.calibration.record,
            elements=result.tables["elements"],
            pairs=result.tables.get("rater_pairs"),
            bias=result.tables.get("bias"),
            adjacent=adjacent,
        )


@cached_task("rater pages")
def write_rater_pages(heading: Heading, sources: RaterTables) -> dict[str, StoredFile]:
    """By path in the run's folder."""
    rater, ratings = str(sources.panel.rater), sources.panel.ratings.collect()
    ratings = ratings.select(ID, "score", element=ratings[rater])
    raters = sources.elements.filter(pl.col("facet") == rater).collect()
    raters = raters.join(
        ratings.group_by("element").agg(examinees=pl.n_unique(ID)),
        on="element",
        maintain_order="left",
    )
    if sources.pairs is not None:
        raters = raters.join(_agreement(sources.pairs), "element", "left", maintain_order="left")
    ordinary = raters.filter(pl.col("extreme").is_null())
    everyone = ordinary.select(pl.selectors.numeric()).mean().row(0, named=True)
    shares = dict(ratings["score"].value_counts(normalize=True).sort("score").rows())
    uses: dict[str, dict[float, int]] = defaultdict(dict)
    for name, score, n in ratings.group_by("element", "score").len().rows():
        uses[name][score] = n
    leanings = _leanings(sources.bias, rater)
    stems, files = name_files([(name,) for name in raters["element"]]), {}
    for own in raters.iter_rows(named=True):
        name = own["element"]
        sections = [
            Section(f"{words(rater)} {name}", _summary(own, everyone, sources, leanings[name])),
            Section("In detail", [_categories(uses[name], shares), _by_facet(leanings[name])]),
        ]
        made = render_page(heading, "Rater feedback", sections)
        files[f"raters/{stems[name,]}.html"] = store_bytes(made, ".html")
    return files


def _agreement(pairs: pl.LazyFrame) -> pl.DataFrame:
    table, shares = pairs.collect(), ("exact_agreement", "adjacent_agreement")
    both = pl.concat(table.select("n", *shares, element=side) for side in ("rater_1", "rater_2"))
    return both.group_by("element").agg((pl.col(shares) * pl.col("n")).sum() / pl.sum("n"))


def _leanings(bias: pl.LazyFrame | None, rater: str) -> dict[str, list[Row]]:
    """Each rater's two-way interactions with tasks, criteria and the like."""
    found: dict[str, list[Row]] = defaultdict(list)
    for row in drop_examinees(bias.collect()).iter_rows(named=True) if bias is not None else ():
        sides = {row[f"facet_{n}"]: row[f"element_{n}"] for n in (1, 2)}
        if rater in sides and not row.get("facet_3"):
            own = found[sides.pop(rater)]
            own += [row | {"facet": words(facet), "level": level} for facet, level in sides.items()]
    return found


def _summary(own: Row, everyone: Row, sources: RaterTables, leanings: list[Row]) -> list[Block]:
    record, severity = sources.record, "Severity"
    if sources.panel.rater in record.positive:
        severity = "Leniency"
    facts = [
        Fact("Ratings", whole(own["n"]), f"of {counted(own['examinees'], 'examinee')}"),
        Fact(
            severity,
            number(own["measure"]),
            f"SE {number(own['se'])}; all raters {number(everyone['measure'])}; "
            + name_unit(record),
        ),
        Fact(
            "Fair average",
            number(own["fair_average"]),
            f"all raters {number(everyone['fair_average'])}",
        ),
        Fact("Infit", number(own["infit"]), f"outfit {number(own['outfit'])}; 1 is as expected"),
    ]
    labels = {"exact": "Exact agreement", "adjacent": f"Within {short(sources.adjacent)}"}
    facts += [
        Fact(name, percent(own[key], 0), f"all raters {percent(everyone[key], 0)}")
        for kind, name in labels.items()
        if own.get(key := f"{kind}_agreement") is not None
    ]
    is_positive = severity == "Leniency"
    findings = [_severity(own, everyone, sources.panel.step, is_positive), _consistency(own)]
    for row in leanings:
        if abs(row["t"] or 0) > CLEAR_T:
            side = "higher" if row["t"] > 0 else "lower"
            findings.append((f"On {row['level']} you rate {side} than elsewhere.", True))
    lines = [line for line, _ in findings if line]
    if own["anchor"] == "element":
        lines.append(f"{severity} is anchored: it comes from earlier ratings, not from these.")
    if own["examinees"] < FEW_EXAMINEES:
        lines.append("These figures rest on few examinees, so read them with care.")
    tone = "warn" if any(stands_out for _, stands_out in findings) else "calm"
    return [Facts(facts), Notice("What your ratings show", lines, tone)]


def _severity(own: Row, everyone: Row, step: float, is_positive: bool) -> tuple[str, bool]:
    if own["extreme"]:
        end = "highest" if own["extreme"] == "maximum" else "lowest"
        return f"All your ratings are the {end} possible, so they tell no examinees apart.", True
    if own["measure"] is None or own["se"] is None:
        return "These ratings are too few, or too weakly linked, to show your severity.", False
    if own["anchor"] == "element" and abs(own["displacement"] or 0) > CLEAR_T * own["se"]:
        side = "higher" if (own["displacement"] > 0) == is_positive else "lower"
        return (
            f"You now rate clearly {side} than when your measure was anchored. Examinees' "
            "measures do not allow for that change."
        ), True
    gap = own["fair_average"] - everyone["fair_average"]
    if abs(own["measure"] - everyone["measure"]) < 2 * own["se"] or abs(gap) < NOTICEABLE * step:
        return "On the same work, your ratings are not clearly higher or lower than others'.", False
    side = "higher" if gap > 0 else "lower"
    return (
        f"On typical work you rate about {number(abs(gap), 1)} points {side} than the average "
        "rater. Examinees' measures allow for this."
    ), True


def _consistency(own: Row) -> tuple[str, bool]:
    if own["infit"] is None or own["infit_z"] is None:
        return "", False
    if own["infit"] > MISFIT[1] and own["infit_z"] > 2:
        text = "Your ratings vary more than expected: some are far from what the work predicts."
        return text, True
    if own["infit"] < MISFIT[0] and own["infit_z"] < -2:
        return "Your ratings vary less than expected, as when few categories are used.", True
    return "Your ratings are about as consistent as expected.", False


def _categories(own: dict[float, int], everyone: dict[float, float]) -> Table:
    total = sum(own.values())
    rows = [
        [short(score), whole(n), percent(n / total, 0), bar(n / total, 30), percent(share, 0)]
        for score, share in everyone.items()
        for n in [own.get(score, 0)]
    ]
    note = "Shares also depend on whose work you were given."
    headings = ["Category", "Your ratings", "Your share", "", "All raters"]
    return Table("Your use of the categories", headings, rows, note, (3,))


def _by_facet(rows: list[Row]) -> Table:
    columns = [
        Column("facet", "Facet"),
        Column("level", "Level"),
        Column("n", "Ratings", whole),
        Column("observed", "Your mean", number),
        Column("expected", "Expected of you", number),
        Column("t", "t", places(1), lambda t: abs(t) > CLEAR_T),
    ]
    note = f"The expectation allows for your own severity. A t beyond {CLEAR_T} is marked."
    return Table.of("Where you differ from yourself", rows, columns, note)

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
from .report import draw_bar, name_unit

FEW_EXAMINEES = 10
NOTICEABLE = 0.1  # of a step between categories
CLEAR_T = 3  # standard errors, beyond which a rater is told of a difference
Row = dict[str, Any]


@dataclass(frozen=True)
class RaterTables:
    """What the raters' pages read, and no more, so that other changes leave them cached."""

    panel: RatingPanel
    record: FacetsRecord
    elements: pl.LazyFrame
    pairs: pl.LazyFrame | None
    bias: pl.LazyFrame | None
    adjacent: float

    @classmethod
    def of(cls, result: Result, adjacent: float) -> Self:
        """Take the tables from `result`. Ratings within `adjacent` points nearly agree."""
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
    """Write an HTML page for each rater. Returns the files by their paths in the run's folder."""
    rater, ratings = str(sources.panel.rater), sources.panel.ratings.collect()
    ratings = ratings.select(ID, "score", element=ratings[rater])
    raters = sources.elements.filter(pl.col("facet") == rater).collect()
    raters = raters.join(
        ratings.group_by("element").agg(examinees=pl.n_unique(ID)),
        on="element",
        maintain_order="left",
    )
    if sources.pairs is not None:
        raters = raters.join(
            _average_agreement(sources.pairs), "element", "left", maintain_order="left"
        )
    ordinary = raters.filter(pl.col("extreme").is_null())
    everyone = ordinary.select(pl.selectors.numeric()).mean().row(0, named=True)
    shares = dict(ratings["score"].value_counts(normalize=True).sort("score").rows())
    category_counts: dict[str, dict[float, int]] = defaultdict(dict)
    for name, score, n in ratings.group_by("element", "score").len().rows():
        category_counts[name][score] = n
    biases = _group_biases(sources.bias, rater)
    stems, files = name_files([(name,) for name in raters["element"]]), {}
    for rater_row in raters.iter_rows(named=True):
        name = rater_row["element"]
        sections = [
            Section(
                f"{words(rater)} {name}",
                _summarise_rater(rater_row, everyone, sources, biases[name]),
            ),
            Section(
                "In detail",
                [
                    _tabulate_categories(category_counts[name], shares),
                    _tabulate_biases(biases[name]),
                ],
            ),
        ]
        html = render_page(heading, "Rater feedback", sections)
        files[f"raters/{stems[name,]}.html"] = store_bytes(html, ".html")
    return files


def _average_agreement(pairs: pl.LazyFrame) -> pl.DataFrame:
    """Each rater's exact and adjacent agreement, over all the pairs that they are in."""
    table, shares = pairs.collect(), ("exact_agreement", "adjacent_agreement")
    both = pl.concat(table.select("n", *shares, element=side) for side in ("rater_1", "rater_2"))
    return both.group_by("element").agg((pl.col(shares) * pl.col("n")).sum() / pl.sum("n"))


def _group_biases(bias: pl.LazyFrame | None, rater: str) -> dict[str, list[Row]]:
    """Each rater's two-way interactions with tasks, criteria and the like."""
    by_rater: dict[str, list[Row]] = defaultdict(list)
    for row in drop_examinees(bias.collect()).iter_rows(named=True) if bias is not None else ():
        sides = {row[f"facet_{n}"]: row[f"element_{n}"] for n in (1, 2)}
        if rater in sides and not row.get("facet_3"):
            biases = by_rater[sides.pop(rater)]
            biases += [
                row | {"facet": words(facet), "level": level} for facet, level in sides.items()
            ]
    return by_rater


def _summarise_rater(
    rater: Row, everyone: Row, tables: RaterTables, biases: list[Row]
) -> list[Block]:
    """The headline figures and findings for `rater`, beside the averages in `everyone`."""
    record, severity = tables.record, "Severity"
    if tables.panel.rater in record.positive:
        severity = "Leniency"
    facts = [
        Fact("Ratings", whole(rater["n"]), f"of {counted(rater['examinees'], 'examinee')}"),
        Fact(
            severity,
            number(rater["measure"]),
            f"SE {number(rater['se'])}; all raters {number(everyone['measure'])}; "
            + name_unit(record),
        ),
        Fact(
            "Fair average",
            number(rater["fair_average"]),
            f"all raters {number(everyone['fair_average'])}",
        ),
        Fact(
            "Infit", number(rater["infit"]), f"outfit {number(rater['outfit'])}; 1 is as expected"
        ),
    ]
    labels = {"exact": "Exact agreement", "adjacent": f"Within {short(tables.adjacent)}"}
    facts += [
        Fact(name, percent(rater[key], 0), f"all raters {percent(everyone[key], 0)}")
        for kind, name in labels.items()
        if rater.get(key := f"{kind}_agreement") is not None
    ]
    is_positive = severity == "Leniency"
    findings = [
        _word_severity(rater, everyone, tables.panel.step, is_positive),
        _word_consistency(rater),
    ]
    for row in biases:
        if abs(row["t"] or 0) > CLEAR_T:
            side = "higher" if row["t"] > 0 else "lower"
            findings.append((f"On {row['level']} you rate {side} than elsewhere.", True))
    lines = [line for line, _ in findings if line]
    if rater["anchor"] == "element":
        lines.append(f"{severity} is anchored: it comes from earlier ratings, not from these.")
    if rater["examinees"] < FEW_EXAMINEES:
        lines.append("These figures rest on few examinees, so read them with care.")
    tone = "warn" if any(stands_out for _, stands_out in findings) else "calm"
    return [Facts(facts), Notice("What your ratings show", lines, tone)]


def _word_severity(rater: Row, everyone: Row, step: float, is_positive: bool) -> tuple[str, bool]:
    """A sentence on the rater's severity, and whether it needs attention."""
    if rater["extreme"]:
        end = "highest" if rater["extreme"] == "maximum" else "lowest"
        return f"All your ratings are the {end} possible, so they tell no examinees apart.", True
    if rater["measure"] is None or rater["se"] is None:
        return "These ratings are too few, or too weakly linked, to show your severity.", False
    if rater["anchor"] == "element" and abs(rater["displacement"] or 0) > CLEAR_T * rater["se"]:
        side = "higher" if (rater["displacement"] > 0) == is_positive else "lower"
        return (
            f"You now rate clearly {side} than when your measure was anchored. Examinees' "
            "measures do not allow for that change."
        ), True
    gap = rater["fair_average"] - everyone["fair_average"]
    if (
        abs(rater["measure"] - everyone["measure"]) < 2 * rater["se"]
        or abs(gap) < NOTICEABLE * step
    ):
        return "On the same work, your ratings are not clearly higher or lower than others'.", False
    side = "higher" if gap > 0 else "lower"
    return (
        f"On typical work you rate about {number(abs(gap), 1)} points {side} than the average "
        "rater. Examinees' measures allow for this."
    ), True


def _word_consistency(rater: Row) -> tuple[str, bool]:
    """A sentence on the rater's infit, and whether it needs attention."""
    if rater["infit"] is None or rater["infit_z"] is None:
        return "", False
    if rater["infit"] > MISFIT[1] and rater["infit_z"] > 2:
        text = "Your ratings vary more than expected: some are far from what the work predicts."
        return text, True
    if rater["infit"] < MISFIT[0] and rater["infit_z"] < -2:
        return "Your ratings vary less than expected, as when few categories are used.", True
    return "Your ratings are about as consistent as expected.", False


def _tabulate_categories(counts: dict[float, int], overall_shares: dict[float, float]) -> Table:
    total = sum(counts.values())
    rows = [
        [short(score), whole(n), percent(n / total, 0), draw_bar(n / total, 30), percent(share, 0)]
        for score, share in overall_shares.items()
        for n in [counts.get(score, 0)]
    ]
    note = "Shares also depend on whose work you were given."
    headings = ["Category", "Your ratings", "Your share", "", "All raters"]
    return Table("Your use of the categories", headings, rows, note=note, text_columns=(3,))


def _tabulate_biases(rows: list[Row]) -> Table:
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

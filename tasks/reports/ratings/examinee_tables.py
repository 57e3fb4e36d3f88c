"""The tables that name examinees, which follow the roster: Huebner & Skar's Tables 2, 8 and 9."""

import polars as pl

from ...cache.store import StoredFile, store_bytes
from ...cache.task import cached_task
from ...formats import number, percent, places, short, whole, words, yes
from ...release.result import Result
from ...validation.panel import ID
from ..documents.document import Block, Column, Section, Subheading, Table, Text, render_page
from ..listing import pick_prefixed
from .report import FIT_COLUMNS, METHODS, RatingReport, RatingSetup, name_facet

ROWS_SHOWN = 500
UNEVEN_SHOWN = 5
UNEXPECTED_SHOWN = 100
MOST_LEVELS = 24
ID_COLUMN = Column(ID, "ID")


@cached_task("examinee tables")
def add_examinee_tables(roster: StoredFile, result: Result, setup: RatingSetup) -> StoredFile:
    """The `roster` page with tables added: measures, examinees at the cuts, and uneven ratings."""
    report = RatingReport(setup, result)
    sections = [
        _describe_measures(report),
        _describe_near_cuts(report),
        _describe_uneven(report),
        _describe_unexpected(report),
    ]
    added = render_page(setup.heading, "Roster", sections).partition(b"<main>")[2]
    return store_bytes(roster.read_bytes().rpartition(b"</main>")[0] + added, ".html")


def _mention_rest(table: pl.DataFrame, file: str, most: int = ROWS_SHOWN) -> str:
    note = f" The first {most}; {file}.csv has all {whole(table.height)}."
    return note if table.height > most else ""


def _describe_measures(report: RatingReport) -> Section:
    table, note = report.scored, "The general SEM is of a mean rating, and SEs are of the measure."
    if table.height > ROWS_SHOWN:
        table = table.sort(pl.col("se_theta") / pl.col("se_personal"), maintain_order=True)
        note += " The most uneven come first."
    columns = [
        ID_COLUMN,
        Column("n_ratings", "Ratings", whole),
        Column("mean_score", "Observed average", number),
        Column("sem_ctt", "General SEM", number),
        Column("fair_average", "Fair average", number),
        Column("measure", "Measure", number),
        Column("se_measure", "Model SE", number),
        Column("se_personal", "Personal SE", number),
        *FIT_COLUMNS,
        *([Column("g_score", "G-study score", number)] if report.details.summed else []),
        Column("csem_absolute", "Absolute CSEM", number),
        Column("csem_relative", "Relative CSEM", number),
    ]
    rows, note = table.head(ROWS_SHOWN).to_dicts(), note + _mention_rest(table, "scores")
    measures = Table.of("Results for examinees", rows, columns, note)
    return Section("Three ways of scoring", [measures])


def _describe_near_cuts(report: RatingReport) -> Section:
    section, near, blocks = "Examinees at the cuts", report.table("near_cuts"), []
    if near is None:
        return Section(section, [])
    level = percent(report.setup.scoring.level, 0)
    columns = [
        ID_COLUMN,
        Column("mean_score", "Mean rating", number),
        Column("measure", "Measure", number),
        *(Column(key, name, yes, bool) for key, name in METHODS.items()),
    ]
    for cut in report.details.cuts:
        at_cut = near.filter(pl.col("cut") == cut.name)
        at_cut = at_cut.join(
            report.scored[ID, "mean_score", "measure"], on=ID, maintain_order="left"
        )
        at_cut = at_cut.sort((pl.col("measure") - cut.measure).abs(), maintain_order=True)
        note = (
            f"The cut is a mean rating of {number(cut.rating)} and a measure of "
            f"{number(cut.measure)}. The nearest come first. A dash means no band."
        ) + _mention_rest(at_cut, "near_cuts")
        title = f"Whose {level} band contains the cut: {cut.name}"
        blocks.append(Table.of(title, at_cut.head(ROWS_SHOWN).to_dicts(), columns, note))
    return Section(section, blocks)


def _describe_uneven(report: RatingReport) -> Section:
    title, components = "The most uneven examinees", report.table("person_components")
    by, blocks = "csem_absolute" if report.scored["csem_absolute"].count() else "psem", []
    people = report.scored.filter(pl.col(by) > 0, ~pl.col("extreme"))
    people = people.sort(by, descending=True, maintain_order=True).head(UNEVEN_SHOWN)
    if components is not None:
        their_components = people.select(ID).join(components, on=ID, maintain_order="left")
        effects = pick_prefixed(components.schema, "variance_")
        columns = [
            ID_COLUMN,
            Column("g_score", "Mean score", number),
            *(Column(f"variance_{effect}", words(effect), number) for effect in effects),
            Column("csem_absolute", "Absolute CSEM", number),
        ]
        name, note = "Within-person variance components", "In squared points of a G-study score."
        blocks.append(Table.of(name, their_components.to_dicts(), columns, note))
    panel = report.details.panel
    ratings = panel.ratings.filter(pl.col(ID).is_in(people[ID].implode())).collect()
    for person in people.to_dicts():
        blocks += _describe_profile(report, person, ratings.filter(pl.col(ID) == person[ID]))
    return Section(title, blocks)


def _describe_profile(report: RatingReport, person: dict, ratings: pl.DataFrame) -> list[Block]:
    """One examinee's mean rating and SD by two facets. Raters are the last choice of facet."""
    panel = report.details.panel
    levels = {facet: ratings[facet].unique(maintain_order=True) for facet in panel.facets}
    varied = [facet for facet, names in levels.items() if 1 < len(names) <= MOST_LEVELS]
    chosen = sorted(varied, key=lambda facet: facet == panel.rater)[:2]
    if not chosen:
        return []
    down, *across = sorted(chosen, key=lambda facet: -len(levels[facet]))

    def split(table: pl.DataFrame, facet: str | None) -> dict[str, pl.DataFrame]:
        by_level = (
            {level: table.filter(table[facet] == level) for level in levels[facet]} if facet else {}
        )
        return by_level | {"All ratings": table}

    def format_cell(scores: pl.Series) -> str:
        mean, sd = scores.to_frame().select(mean=pl.mean("score"), sd=pl.std("score")).row(0)
        return number(mean) if sd is None else f"{number(mean)} ({number(sd)})"

    side = across[0] if across else None
    rows = [
        [name, *(format_cell(part["score"]) for part in split(in_row, side).values())]
        for name, in_row in split(ratings, down).items()
    ]
    band = " to ".join(number(person[end]) for end in ("theta_lower", "theta_upper"))
    about = (
        f"Measure {number(person['measure'])}, model SE {number(person['se_measure'])}, personal "
        f"SE {number(person['se_personal'])}, band {band}."
    )
    table = Table(
        f"Mean rating (SD) of {person[ID]}", [name_facet(down), *split(ratings, side)], rows
    )
    return [Subheading(person[ID]), Text(about), table]


def _describe_unexpected(report: RatingReport) -> Section:
    blocks, table = [], report.table("unexpected")
    if table is not None:
        columns = [
            ID_COLUMN,
            *(Column(facet, name_facet(facet)) for facet in report.details.panel.facets),
            Column("score", "Rating", short),
            Column("expected", "Expected", number),
            Column("z", "Standardised residual", places(1)),
        ]
        rows, title = table.head(UNEXPECTED_SHOWN).to_dicts(), "The most unexpected ratings"
        note = _mention_rest(table, "unexpected", UNEXPECTED_SHOWN)
        blocks.append(Table.of(title, rows, columns, note))
    return Section("Unexpected ratings", blocks)

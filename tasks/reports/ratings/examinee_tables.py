"""The tables that name examinees, which follow the roster: Huebner & Skar's Tables 2, 8 and 9."""

import polars as pl

from ...cache.store import StoredFile, store_bytes
from ...cache.task import cached_task
from ...formats import number, percent, places, short, whole, words, yes
from ...release.result import Result
from ...validation.panel import ID
from ..documents.document import Block, Column, Section, Subheading, Table, Text, render_page
from ..listing import prefixed
from .subject import FIT, METHODS, RatingReport, RatingSetup, label

ROWS_SHOWN = 500
UNEVEN_SHOWN = 5
UNEXPECTED_SHOWN = 100
MOST_LEVELS = 24
WHO = Column(ID, "ID")


@cached_task("examinee tables")
def add_examinee_tables(roster: StoredFile, result: Result, setup: RatingSetup) -> StoredFile:
    """The roster's page, with these sections at the end of its main part."""
    subject = RatingReport(setup, result)
    sections = [_measures(subject), _at_cuts(subject), _uneven(subject), _unexpected(subject)]
    added = render_page(setup.heading, "Roster", sections).partition(b"<main>")[2]
    return store_bytes(roster.read_bytes().rpartition(b"</main>")[0] + added, ".html")


def _cut_short(table: pl.DataFrame, file: str, most: int = ROWS_SHOWN) -> str:
    note = f" The first {most}; {file}.csv has all {whole(table.height)}."
    return note if table.height > most else ""


def _measures(subject: RatingReport) -> Section:
    table, note = subject.scored, "The general SEM is of a mean rating, and SEs are of the measure."
    if table.height > ROWS_SHOWN:
        table = table.sort(pl.col("se_theta") / pl.col("se_personal"), maintain_order=True)
        note += " The most uneven come first."
    columns = [
        WHO,
        Column("n_ratings", "Ratings", whole),
        Column("mean_score", "Observed average", number),
        Column("sem_ctt", "General SEM", number),
        Column("fair_average", "Fair average", number),
        Column("measure", "Measure", number),
        Column("se_measure", "Model SE", number),
        Column("se_personal", "Personal SE", number),
        *FIT,
        *([Column("g_score", "G-study score", number)] if subject.details.summed else []),
        Column("csem_absolute", "Absolute CSEM", number),
        Column("csem_relative", "Relative CSEM", number),
    ]
    rows, note = table.head(ROWS_SHOWN).to_dicts(), note + _cut_short(table, "scores")
    results = Table.of("Results for examinees", rows, columns, note)
    return Section("Three ways of scoring", [results])


def _at_cuts(subject: RatingReport) -> Section:
    section, near, blocks = "Examinees at the cuts", subject.table("near_cuts"), []
    if near is None:
        return Section(section, [])
    level = percent(subject.setup.scoring.level, 0)
    columns = [
        WHO,
        Column("mean_score", "Mean rating", number),
        Column("measure", "Measure", number),
        *(Column(key, name, yes, bool) for key, name in METHODS.items()),
    ]
    for cut in subject.details.cuts:
        own = near.filter(pl.col("cut") == cut.name)
        own = own.join(subject.scored[ID, "mean_score", "measure"], on=ID, maintain_order="left")
        own = own.sort((pl.col("measure") - cut.measure).abs(), maintain_order=True)
        note = (
            f"The cut is a mean rating of {number(cut.rating)} and a measure of "
            f"{number(cut.measure)}. The nearest come first. A dash means no band."
        ) + _cut_short(own, "near_cuts")
        title = f"Whose {level} band contains the cut: {cut.name}"
        blocks.append(Table.of(title, own.head(ROWS_SHOWN).to_dicts(), columns, note))
    return Section(section, blocks)


def _uneven(subject: RatingReport) -> Section:
    title, components = "The most uneven examinees", subject.table("person_components")
    by, blocks = "csem_absolute" if subject.scored["csem_absolute"].count() else "psem", []
    people = subject.scored.filter(pl.col(by) > 0, ~pl.col("extreme"))
    people = people.sort(by, descending=True, maintain_order=True).head(UNEVEN_SHOWN)
    if components is not None:
        own = people.select(ID).join(components, on=ID, maintain_order="left")
        effects = prefixed(components.schema, "variance_")
        columns = [
            WHO,
            Column("g_score", "Mean score", number),
            *(Column(f"variance_{effect}", words(effect), number) for effect in effects),
            Column("csem_absolute", "Absolute CSEM", number),
        ]
        name, note = "Within-person variance components", "In squared points of a G-study score."
        blocks.append(Table.of(name, own.to_dicts(), columns, note))
    panel = subject.details.panel
    ratings = panel.ratings.filter(pl.col(ID).is_in(people[ID].implode())).collect()
    for person in people.to_dicts():
        blocks += _profile(subject, person, ratings.filter(pl.col(ID) == person[ID]))
    return Section(title, blocks)


def _profile(subject: RatingReport, person: dict, ratings: pl.DataFrame) -> list[Block]:
    """Means and SDs by two facets, over the raters unless there is nothing else."""
    panel = subject.details.panel
    levels = {facet: ratings[facet].unique(maintain_order=True) for facet in panel.facets}
    varied = [facet for facet, own in levels.items() if 1 < len(own) <= MOST_LEVELS]
    chosen = sorted(varied, key=lambda facet: facet == panel.rater)[:2]
    if not chosen:
        return []
    down, *across = sorted(chosen, key=lambda facet: -len(levels[facet]))

    def split(table: pl.DataFrame, facet: str | None) -> dict[str, pl.DataFrame]:
        each = {own: table.filter(table[facet] == own) for own in levels[facet]} if facet else {}
        return each | {"All ratings": table}

    def cell(scores: pl.Series) -> str:
        mean, sd = scores.to_frame().select(mean=pl.mean("score"), sd=pl.std("score")).row(0)
        return number(mean) if sd is None else f"{number(mean)} ({number(sd)})"

    side = across[0] if across else None
    rows = [
        [name, *(cell(part["score"]) for part in split(own, side).values())]
        for name, own in split(ratings, down).items()
    ]
    band = " to ".join(number(person[end]) for end in ("theta_lower", "theta_upper"))
    about = (
        f"Measure {number(person['measure'])}, model SE {number(person['se_measure'])}, personal "
        f"SE {number(person['se_personal'])}, band {band}."
    )
    table = Table(f"Mean rating (SD) of {person[ID]}", [label(down), *split(ratings, side)], rows)
    return [Subheading(person[ID]), Text(about), table]


def _unexpected(subject: RatingReport) -> Section:
    blocks, table = [], subject.table("unexpected")
    if table is not None:
        columns = [
            WHO,
            *(Column(facet, label(facet)) for facet in subject.details.panel.facets),
            Column("score", "Rating", short),
            Column("expected", "Expected", number),
            Column("z", "Standardised residual", places(1)),
        ]
        rows, title = table.head(UNEXPECTED_SHOWN).to_dicts(), "The most unexpected ratings"
        note = _cut_short(table, "unexpected", UNEXPECTED_SHOWN)
        blocks.append(Table.of(title, rows, columns, note))
    return Section("Unexpected ratings", blocks)

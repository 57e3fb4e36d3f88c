"""Read a FACETS specification, data included."""

from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from ...schemas.errors import Place, counted, listed, refusal
from .data import DataReader, Observations, read_dvalues
from .labels import Facet, read_labels
from .models import Model, read_models
from .options import Column, origin_options, scale_options
from .settings import Settings, read_settings
from .statements import Statement, read_statements
from .syntax import LineError, LineFaults, read_lines

PERSON = "person_id"
RESERVED: tuple[str, ...] = (PERSON, "score", "file", "line")


@dataclass(frozen=True)
class Specification:
    """Fit it with `fit_facets(ratings["score"], {f: ratings[f] for f in facets}, **options)`."""

    title: str
    ratings: pl.DataFrame  # a text column for each of `facets`, then score, file and line
    facets: tuple[str, ...]  # the examinees' is called person_id, and comes first
    person_facet: str  # what the specification calls that one
    rater: str | None
    options: dict[str, Any]
    bias: tuple[tuple[str, ...], ...]  # the interactions that B asks for
    bias_adjustment: float
    notes: tuple[str, ...]
    dropped: dict[str, int]  # observations, by reason
    dropped_at: dict[str, tuple[Place, ...]]  # the first few of each
    unrated: tuple[str, ...]  # listed examinees whose every observation was dropped


def _named_files(statements: list[Statement], path: Path) -> list[Path]:
    values = [s.value for s in statements if s.keyword == "Data" and not s.starts_data]
    names = [name.strip().strip('"') for value in values for name in value.split("+")]
    return [path.parent / name.replace("\\", "/") for name in names if name]


def data_files(path: Path, encoding: str | None = None) -> tuple[Path, ...]:
    """The files that Data= names, present or not. Parses no data and reports no faulty line."""
    with closing(read_lines(path, encoding)) as lines:
        return tuple(_named_files(read_statements(lines, LineFaults(path.name)), path))


def _person(facets: dict[int, Facet], settings: Settings, wanted: str | None, file: str) -> int:
    """FACETS has no notion of examinees: take the positive facet that lists the most elements."""
    if wanted is not None:
        for number, facet in facets.items():
            if wanted.casefold() in (facet.name.casefold(), str(number)):
                return number
        names = listed(facet.name for facet in facets.values())
        raise refusal(file, f"no facet in the model is called {wanted!r}", f"Choose from {names}.")
    return max(
        facets,
        key=lambda number: (
            facets[number].name == PERSON,
            number != settings.rater,
            number in settings.positive,
            sum(len(numbers) for numbers, _ in facets[number].entries),
        ),
    )


def _taking_part(
    found: Observations, models: list[Model], settings: Settings, faults: LineFaults
) -> list[int]:
    """The numbers of the facets that the models do not ignore."""
    first, *others = (models[index] for index in sorted(set(found.models)))
    for model in others:
        if model.ignored != first.ignored:
            faults.note(model.line, LineError("with a facet that only some models leave out"))
    numbers = [n for at, n in enumerate(settings.entered) if n and at not in first.ignored]
    if not numbers:
        faults.note(first.line, LineError("with a model that has no facet", "Write ? for each."))
    faults.check()
    return sorted(numbers)


def _columns(
    facets: dict[int, Facet], person: int, found: Observations, settings: Settings
) -> list[Column]:
    columns, taken = [], set(RESERVED)
    for number in sorted(facets, key=lambda number: number != person):
        name, position = facets[number].name, settings.entered.index(number)
        while name.casefold() in taken:
            name = f"{name} {number}"
        name = PERSON if number == person else name
        taken.add(name.casefold())
        seen = {row[position] for row in found.elements}
        seen |= {own for at, own in found.listed_in_dropped if at == position}
        columns.append(Column(name, number, position, facets[number], facets[number].named(seen)))
    return columns


def _frame(found: Observations, columns: list[Column], name: str) -> pl.DataFrame:
    labels = [
        pl.Series(c.name, [c.elements[row[c.position]][0] for row in found.elements], pl.String)
        for c in columns
    ]
    return pl.DataFrame(
        [
            *labels,
            pl.Series("score", found.scores, pl.Int64),
            pl.Series("file", [line.file or name for line in found.lines], pl.String),
            pl.Series("line", [line.number for line in found.lines], pl.Int64),
        ]
    )


def _observations(
    path: Path, encoding: str | None, faults: LineFaults
) -> tuple[Settings, dict[int, Facet], list[Model], Observations]:
    with closing(read_lines(path, encoding)) as lines:
        statements = read_statements(lines, faults)
        settings = read_settings(statements, faults)
        faults.check()
        facets = read_labels([s for s in statements if s.keyword == "Labels"], settings, faults)
        models = read_models(statements, settings, faults)
        by_position = [facets.get(number) if number else None for number in settings.entered]
        dvalues = read_dvalues(statements, by_position, faults)
        faults.check()
        if unlabelled := [number for number in settings.facets if number not in facets]:
            what = f"Labels= does not list facet {listed(unlabelled)}"
            raise refusal(path.name, what, "List every facet, and end each with a line of *.")
        reader = DataReader(settings, by_position, models, dvalues)
        files = _named_files(statements, path)
        if len(set(files)) < len(files):
            raise refusal(path.name, "Data= names a file twice", "Name each file once.")
        for file in files:
            reader.read(read_lines(file, encoding, file.name), faults)
        if statements[-1].starts_data:
            reader.read(chain(statements[-1].entries, lines), faults)
    faults.check()
    if not reader.found.scores:
        reasons = "; ".join(f"{n:,} because {why}" for why, n in reader.found.dropped.items())
        what = f"every observation is dropped: {reasons}" if reasons else "there are no data"
        raise refusal(path.name, what, "Check Data=, Models= and Labels=.")
    return settings, facets, models, reader.found


def read_specification(
    path: Path, *, person: str | None = None, encoding: str | None = None
) -> Specification:
    """The ratings and model of a specification, or an InputError.

    `person` gives the examinees' facet by name or number, where the default would be wrong.
    """
    faults = LineFaults(path.name)
    settings, labelled, models, found = _observations(path, encoding, faults)
    facets = {number: labelled[number] for number in _taking_part(found, models, settings, faults)}
    columns = _columns(facets, _person(facets, settings, person, path.name), found, settings)
    options = {"person": PERSON} | origin_options(columns, settings, faults)
    options |= scale_options(found, models, columns, faults)
    faults.check()

    persons, at = columns[0], {column.position: column.name for column in columns}
    notes = [*settings.notes, f"The examinees are facet {persons.number}, {persons.facet.name}."]
    notes += [f"{counted(n, 'observation')} dropped: {why}." for why, n in found.dropped.items()]
    anchored = {*options["anchors"], *options["group_anchors"]}
    if set(options["noncentered"]) <= anchored < set(at.values()):
        notes.append("No facet floats, so centring may distort the measures: see Noncentered=.")
    unrated = {own for position, own in found.listed_in_dropped if position == persons.position}
    unrated -= {row[persons.position] for row in found.elements}
    bias = (tuple(at[position] for position in model.bias if position in at) for model in models)
    return Specification(
        title=settings.title,
        ratings=_frame(found, columns, path.name),
        facets=tuple(at.values()),
        person_facet=persons.facet.name,
        rater=next((column.name for column in columns if column.number == settings.rater), None),
        options=options,
        bias=tuple(dict.fromkeys(filter(None, bias))),
        bias_adjustment=settings.bias_adjustment,
        notes=tuple(notes),
        dropped=found.dropped,
        dropped_at={reason: tuple(places) for reason, places in found.dropped_at.items()},
        unrated=tuple(persons.elements[own][0] for own in sorted(unrated)),
    )

"""Reading a FACETS specification, data included, as the arguments of `fit_facets`."""

from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from ...psychometrics.facets import COMMON_SCALE
from ...schemas.errors import Place, counted, listed, refusal
from .data import DataReader, KeptObservations, read_dvalues
from .models import Element, Facet, ModelLine, ScaleDefinition, read_labels, read_models
from .statements import (
    LineError,
    LineFaults,
    SpecSettings,
    Statement,
    read_lines,
    read_settings,
    read_statements,
)

PERSON = "person_id"
RESERVED: tuple[str, ...] = (PERSON, "score", "file", "line")


@dataclass(frozen=True)
class ModelledFacet:
    """A facet that takes part in the model."""

    name: str  # of its column in the ratings
    number: int  # in Labels=
    position: int  # on a data line
    facet: Facet
    elements: dict[int, tuple[str, Element]]  # each element's name and entry, by number


def _origin_options(
    columns: list[ModelledFacet], settings: SpecSettings, faults: LineFaults
) -> dict[str, Any]:
    """The options of `fit_facets` that set the origin, units and direction, anchors included."""
    anchors: dict[str, dict[str, float]] = {}
    groups: dict[str, dict[str, dict[str, float]]] = {}
    for column in columns:
        code = column.facet.anchoring
        for label, element in column.elements.values():
            value = settings.origin if code == "D" else element.value
            if value is not None and code in ("A", "D"):
                anchors.setdefault(column.name, {})[label] = value
            elif value is not None and code in ("G", "X"):
                group = groups.setdefault(column.name, {}).setdefault(str(element.group), {})
                group[label] = value
    grouped = {column.facet.anchoring: column.facet for column in columns if column.name in groups}
    if len(grouped) > 1:
        faults.note(grouped["X"].line, LineError("with an unsupported mix of G and X anchoring"))
    return {
        "positive": [column.name for column in columns if column.number in settings.positive],
        "noncentered": [column.name for column in columns if column.number in settings.noncentered],
        "anchors": anchors,
        "group_anchors": groups,
        "group_extremes": "X" not in grouped,
        "origin": settings.origin,
        "units": settings.units,
        "extreme_adjustment": settings.extreme_adjustment,
        "fair": settings.fair,
    }


def _scale_of_each_element(
    keys: list[tuple[Any, ...]],
    data: KeptObservations,
    columns: list[ModelledFacet],
    marked: set[int],
) -> tuple[ModelledFacet, dict[int, tuple[Any, ...]]] | None:
    """Find a facet whose elements each have one scale: one marked # first, else the smallest."""
    for column in sorted(columns, key=lambda c: (c.position not in marked, len(c.elements))):
        pairs = set(zip((row[column.position] for row in data.elements), keys, strict=True))
        if len(scale_of := dict(sorted(pairs))) == len(pairs):
            return column, scale_of
    return None


def _scale_options(
    data: KeptObservations,
    models: list[ModelLine],
    columns: list[ModelledFacet],
    faults: LineFaults,
) -> dict[str, Any]:
    """The options of `fit_facets` that say which rating scales there are, and who shares them."""
    scale_of_model = {index: scale for index in set(data.models) if (scale := models[index].scale)}
    # An observation's scale is known by its name and by the elements of the facets marked #.
    keys = [
        (scale_of_model[index].name, *(row[position] for position in models[index].scale_positions))
        for index, row in zip(data.models, data.elements, strict=True)
    ]
    scales: dict[tuple[Any, ...], ScaleDefinition] = {}
    for key, index, score, line in zip(keys, data.models, data.scores, data.lines, strict=True):
        scale = scales.setdefault(key, scale_of_model[index])
        if scale.thresholds and score not in scale.thresholds:
            remedy = "List the category under Rating scale=, with its threshold."
            faults.note(line, LineError("with a score that has no anchored threshold", remedy))

    names, options = dict.fromkeys(scales, COMMON_SCALE), {}
    marked = {position for index in scale_of_model for position in models[index].scale_positions}
    if len(scales) > 1 or marked:
        chosen = _scale_of_each_element(keys, data, columns, marked)
        if chosen is None:
            what = "with unsupported models whose scale depends on more than one facet"
            faults.note(models[max(scale_of_model)].line, LineError(what))
            return {}
        column, scale_of = chosen
        labels = {number: column.elements[number][0] for number in scale_of}
        # A scale is named after its first element, so no two names can clash.
        names = {key: labels[number] for number, key in reversed(scale_of.items())}
        shared = {labels[number]: names[key] for number, key in scale_of.items()}
        options = {
            "partial_credit": column.name,
            "shared_scales": {label: name for label, name in shared.items() if label != name},
        }
    return options | {
        "squeeze": [names[key] for key, scale in scales.items() if not scale.keep],
        "score_range": {names[key]: (0, 1) for key, scale in scales.items() if scale.binary},
        "thresholds": {names[key]: s.thresholds for key, s in scales.items() if s.thresholds},
    }


@dataclass(frozen=True)
class Specification:
    """The ratings and model of a FACETS specification.

    Fit it with `fit_facets(ratings["score"], {f: ratings[f] for f in facets}, **options)`.
    """

    title: str
    ratings: pl.DataFrame  # a text column for each of `facets`, then score, file and line
    facets: tuple[str, ...]  # the examinees' is called person_id, and comes first
    person_facet: str  # what the specification calls the examinees' facet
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
    """List the files that Data= names, present or not, without parsing any data."""
    with closing(read_lines(path, encoding)) as lines:
        return tuple(_named_files(read_statements(lines, LineFaults(path.name)), path))


def _find_person_facet(
    facets: dict[int, Facet], settings: SpecSettings, wanted: str | None, file: str
) -> int:
    """The number of the examinees' facet, which FACETS does not mark.

    Unless one is `wanted`, take the positive facet that lists the most elements.
    """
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


def _modelled_numbers(
    data: KeptObservations, models: list[ModelLine], settings: SpecSettings, faults: LineFaults
) -> list[int]:
    """The numbers of the facets that the models do not ignore."""
    first, *others = (models[index] for index in sorted(set(data.models)))
    for model in others:
        if model.ignored != first.ignored:
            faults.note(model.line, LineError("with a facet that only some models leave out"))
    numbers = [n for i, n in enumerate(settings.entered) if n and i not in first.ignored]
    if not numbers:
        faults.note(first.line, LineError("with a model that has no facet", "Write ? for each."))
    faults.check()
    return sorted(numbers)


def _modelled_facets(
    facets: dict[int, Facet], person: int, data: KeptObservations, settings: SpecSettings
) -> list[ModelledFacet]:
    """The modelled facets, the examinees' first, each with a distinct column name."""
    columns, taken = [], set(RESERVED)
    for number in sorted(facets, key=lambda number: number != person):
        name, position = facets[number].name, settings.entered.index(number)
        while name.casefold() in taken:
            name = f"{name} {number}"
        name = PERSON if number == person else name
        taken.add(name.casefold())
        seen = {row[position] for row in data.elements}
        seen |= {element for i, element in data.listed_in_dropped if i == position}
        facet = facets[number]
        columns.append(
            ModelledFacet(
                name=name,
                number=number,
                position=position,
                facet=facet,
                elements=facet.name_elements(seen),
            )
        )
    return columns


def _ratings_frame(data: KeptObservations, columns: list[ModelledFacet], name: str) -> pl.DataFrame:
    labels = [
        pl.Series(c.name, [c.elements[row[c.position]][0] for row in data.elements], pl.String)
        for c in columns
    ]
    return pl.DataFrame(
        [
            *labels,
            pl.Series("score", data.scores, pl.Int64),
            pl.Series("file", [line.file or name for line in data.lines], pl.String),
            pl.Series("line", [line.number for line in data.lines], pl.Int64),
        ]
    )


def _parse_file(
    path: Path, encoding: str | None, faults: LineFaults
) -> tuple[SpecSettings, dict[int, Facet], list[ModelLine], KeptObservations]:
    """Parse a specification and its data, or raise InputError."""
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
    if not reader.observations.scores:
        reasons = "; ".join(
            f"{n:,} because {why}" for why, n in reader.observations.dropped.items()
        )
        what = f"every observation is dropped: {reasons}" if reasons else "there are no data"
        raise refusal(path.name, what, "Check Data=, Models= and Labels=.")
    return settings, facets, models, reader.observations


def read_specification(
    path: Path, *, person: str | None = None, encoding: str | None = None
) -> Specification:
    """Read the ratings and model of a FACETS specification, or raise InputError.

    `person` gives the examinees' facet by name or number, where the default would be wrong.
    """
    faults = LineFaults(path.name)
    settings, labelled, models, data = _parse_file(path, encoding, faults)
    modelled = _modelled_numbers(data, models, settings, faults)
    facets = {number: labelled[number] for number in modelled}
    person_number = _find_person_facet(facets, settings, person, path.name)
    columns = _modelled_facets(facets, person_number, data, settings)
    options = {"person": PERSON} | _origin_options(columns, settings, faults)
    options |= _scale_options(data, models, columns, faults)
    faults.check()

    persons, name_at = columns[0], {column.position: column.name for column in columns}
    notes = [*settings.notes, f"The examinees are facet {persons.number}, {persons.facet.name}."]
    notes += [f"{counted(n, 'observation')} dropped: {why}." for why, n in data.dropped.items()]
    anchored = {*options["anchors"], *options["group_anchors"]}
    if set(options["noncentered"]) <= anchored < set(name_at.values()):
        notes.append("No facet floats, so centring may distort the measures: see Noncentered=.")
    unrated = {n for position, n in data.listed_in_dropped if position == persons.position}
    unrated -= {row[persons.position] for row in data.elements}
    bias = (tuple(name_at[i] for i in model.bias if i in name_at) for model in models)
    return Specification(
        title=settings.title,
        ratings=_ratings_frame(data, columns, path.name),
        facets=tuple(name_at.values()),
        person_facet=persons.facet.name,
        rater=next((column.name for column in columns if column.number == settings.rater), None),
        options=options,
        bias=tuple(dict.fromkeys(filter(None, bias))),
        bias_adjustment=settings.bias_adjustment,
        notes=tuple(notes),
        dropped=data.dropped,
        dropped_at={reason: tuple(places) for reason, places in data.dropped_at.items()},
        unrated=tuple(persons.elements[element][0] for element in sorted(unrated)),
    )

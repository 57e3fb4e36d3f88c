"""Scoring every chunk of every form of one battery."""

from dataclasses import dataclass

import numpy as np

from ...psychometrics.classical import item_statistics
from ...schemas.study import ItemStudy
from ...schemas.tables.shared import SavedMixture
from ...tasks.cache import Stored, gather
from ...tasks.cache.stages import Labelled, P, R, Stage
from ...tasks.calibration.tally import Tally, tally_chunk
from ...tasks.scoring.items import (
    Scorer,
    classical_chunk,
    cuts_for_flags,
    fit_chunk,
    score_chunk,
    sem_chunk,
)
from ...tasks.scoring.scale import cuts_of
from ...tasks.sems.assemble import FormResults, PersonTables, assemble
from ...tasks.sems.calibrated_band import band_chunk
from ...tasks.validation.forms import Sitting


def on(stage: Stage[P, R], sitting: Sitting, part: int | None = None) -> Labelled[P, R]:
    """The stage, named in Prefect for the form and chunk that it works on."""
    number = part + 1 if part is not None and len(sitting.chunks) > 1 else None
    return stage.labelled(**sitting.booklet.place, part=number)


def tallies(sittings: list[Sitting]) -> list[list[Stored]]:
    started = [
        [on(tally_chunk, s, part).submit(chunk, s.booklet) for part, chunk in enumerate(s.chunks)]
        for s in sittings
    ]
    return [gather(parts) for parts in started]


@dataclass(frozen=True)
class Scored:
    people: PersonTables
    fit_sums: list[list[list[float]]]  # for each sitting


def score_sittings(
    study: ItemStudy,
    people: Stored,
    sittings: list[Sitting],
    scorers: list[Scorer],
    tallied: list[list[Stored]],
    mixture: SavedMixture | None = None,
    batteries: int = 1,
) -> Scored:
    """With a `mixture`, the calibrated band takes the place of the personal one."""
    band, level = "model" if study.scoring.band == "model" else "personal", study.scoring.level
    thetas = [
        [on(score_chunk, s, part).submit(chunk, scorer) for part, chunk in enumerate(s.chunks)]
        for s, scorer in zip(sittings, scorers, strict=True)
    ]
    cuts = gather(
        on(cuts_for_flags, sitting).submit(scorer, study.scoring.false_alarm_rate, batteries)
        for sitting, scorer in zip(sittings, scorers, strict=True)
    )
    started = []
    for s, scorer, own, cut, tally in zip(sittings, scorers, thetas, cuts, tallied, strict=True):
        item_means = item_statistics(Tally.of(tally).operational).mean.tolist()
        started.append(
            [
                (
                    theta,
                    on(sem_chunk, s, part).submit(chunk, theta, scorer, band, level),
                    on(fit_chunk, s, part).submit(chunk, theta, scorer, cut),
                    on(classical_chunk, s, part).submit(chunk, scorer.booklet, item_means),
                )
                for part, (chunk, theta) in enumerate(zip(s.chunks, gather(own), strict=True))
            ]
        )
    results, fit_sums = [], []
    for sitting, scorer, chunks in zip(sittings, scorers, started, strict=True):
        tables = tuple(
            (theta, sem.result(), fit.result().people, classical.result())
            for theta, sem, fit, classical in chunks
        )
        if mixture:
            tables = _with_bands(study, sitting, scorer, mixture, tables)
        results.append(FormResults(sitting.booklet.form, tables))
        fit_sums.append(np.sum([fit.result().item_sums for _, _, fit, _ in chunks], 0).tolist())
    together = assemble.labelled(battery=sittings[0].booklet.battery)
    return Scored(together(people, results, study.scale, band), fit_sums)


def _with_bands(
    study: ItemStudy,
    sitting: Sitting,
    scorer: Scorer,
    mixture: SavedMixture,
    tables: tuple[tuple[Stored, ...], ...],
) -> tuple[tuple[Stored, ...], ...]:
    settings = (scorer, mixture, study.scoring.level, cuts_of(study.scale))
    bands = gather(
        on(band_chunk, sitting, part).submit(chunk, own[0], own[1], *settings)
        for part, (chunk, own) in enumerate(zip(sitting.chunks, tables, strict=True))
    )
    return tuple((*own, band) for own, band in zip(tables, bands, strict=True))

"""Scoring every chunk of every form of one battery."""

from dataclasses import dataclass

import numpy as np

from ...schemas.study.items import Scoring
from ...tasks.cache import Stored, gather
from ...tasks.cache.stages import Labelled, P, R, Stage
from ...tasks.items.assemble import FormResults, PersonTables, assemble
from ...tasks.items.forms import Sitting
from ...tasks.items.score import (
    Scorer,
    classical_chunk,
    cuts_for_flags,
    fit_chunk,
    score_chunk,
    sem_chunk,
)
from ...tasks.items.tally import Table, Tally, tally_chunk


def on(stage: Stage[P, R], sitting: Sitting, part: int | None = None) -> Labelled[P, R]:
    """The stage, named in Prefect for the form and chunk that it works on."""
    booklet, several = sitting.booklet, part is not None and len(sitting.chunks) > 1
    number = (part or 0) + 1 if several else None
    return stage.labelled(form=booklet.form, battery=booklet.items[0].battery, part=number)


def tallies(sittings: list[Sitting]) -> list[Tally]:
    started = [
        [on(tally_chunk, s, part).submit(chunk, s.booklet) for part, chunk in enumerate(s.chunks)]
        for s in sittings
    ]
    return [Tally.total(gather(parts)) for parts in started]


@dataclass(frozen=True)
class Scored:
    people: PersonTables
    fit_sums: list[Table]  # for each sitting


def score_sittings(
    people: Stored,
    sittings: list[Sitting],
    scorers: list[Scorer],
    sums: list[Tally],
    settings: Scoring,
) -> Scored:
    chunks = [
        (number, part, chunk)
        for number, sitting in enumerate(sittings)
        for part, chunk in enumerate(sitting.chunks)
    ]
    thetas = [
        on(score_chunk, sittings[n], part).submit(chunk, scorers[n]) for n, part, chunk in chunks
    ]
    cuts = [
        on(cuts_for_flags, sitting).submit(scorer, settings.false_alarm_rate)
        for sitting, scorer in zip(sittings, scorers, strict=True)
    ]
    started = []
    for (n, part, chunk), theta in zip(chunks, gather(thetas), strict=True):
        sitting, scorer, means = sittings[n], scorers[n], sums[n].statistics.mean.tolist()
        sem = on(sem_chunk, sitting, part).submit(
            chunk, theta, scorer, settings.band, settings.level
        )
        fit = on(fit_chunk, sitting, part).submit(chunk, theta, scorer, cuts[n].result())
        classical = on(classical_chunk, sitting, part).submit(chunk, scorer.booklet, means)
        started.append((n, theta, sem, fit, classical))

    tables: list[list[tuple[Stored, ...]]] = [[] for _ in sittings]
    fit_sums: list[list[Table]] = [[] for _ in sittings]
    for n, theta, sem, fit, classical in started:
        tables[n].append((theta, sem.result(), fit.result().people, classical.result()))
        fit_sums[n].append(fit.result().item_sums)
    results = [
        FormResults(s.booklet.form, tuple(own)) for s, own in zip(sittings, tables, strict=True)
    ]
    together = assemble.labelled(battery=sittings[0].booklet.items[0].battery)(people, results)
    return Scored(together, [np.sum(parts, axis=0).tolist() for parts in fit_sums])

"""An item test's score, step by step: each battery, then their composite."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ...psychometrics import Population
from ...psychometrics.mixture import ItemMixture, Reported, calibrated_band
from ...schemas.errors import counted
from ...schemas.study.items import Missing, Scoring
from ..documents.document import Block, Section, Subheading, Table, Text
from ..documents.formats import whole
from ..items import record
from ..items.bank import parameters_of
from ..items.forms import Booklet, Marks
from ..items.scoring.score import Scorer, thetas_of
from ..runs.past import Run
from . import steps
from .composite import composite_steps
from .examinee import Examinee
from .responses import Answer, answers, response_table
from .working import Working, figure

_METHODS = {
    "ml": "is the one under which {} is most likely (maximum likelihood)",
    "wle": "is the one under which {} is most likely, with a small correction for bias at the "
    "ends of the scale (weighted likelihood)",
    "eap": "is the average of all abilities, each weighted by how likely it makes {} and how "
    "common it is (EAP)",
    "map": "is the most probable one, given {} and how common each ability is (MAP)",
}


def explained(run: Run, who: Examinee) -> tuple[list[Section], list[Working]]:
    forms = record.recorded_forms(run)
    form = forms[None] if None in forms else forms[who.details["form"]]
    place = int(record.rows_on(form.name, who.people).head(who.place).sum())
    chunks = pl.concat(map(run.scan, form.chunks))
    marks = chunks.slice(place, 1).collect().to_numpy().T
    missing = Missing.model_validate(run.settings["missing"])
    booklets = {
        battery: Booklet(form.name, tuple(i for i in form.items if i.battery == battery), missing)
        for battery in dict.fromkeys(item.battery for item in form.items if item.counts)
    }
    if not run.released:
        tables = [response_table(answers(b, marks, {}, {}), False) for b in booklets.values()]
        return [Section("Responses as read", tables)], []

    by_battery = {row["battery"]: row for row in who.rows(run, "battery_scores")}
    rows = by_battery or {run.read(record.PRIORS)["battery"][0]: who.scores}
    by_subtest = {
        row.get("battery") if by_battery else None: row for row in who.rows(run, "subtests")
    }
    sections, workings = [], []
    for battery, row in rows.items():
        workings.append(working := Working(row))
        blocks: list[Block] = [Text(f"Result: {steps.result(row, run)}.")] if by_battery else []
        if battery in booklets and booklets[battery].operational:
            subtests = by_subtest.get(battery if by_battery else None)
            blocks += _battery(working, run, booklets[battery], marks, subtests)
        else:
            working.check("status", "not_administered")
            blocks.append(Text("The examinee's form has no item of it that could give a score."))
        sections.append(Section(f"Battery {battery}" if by_battery else "The working", blocks))
    if by_battery:
        workings.append(working := Working(who.scores))
        sections.append(Section("The overall score", composite_steps(working, run, by_battery)))
    return sections, workings


def _scorer(run: Run, booklet: Booklet) -> Scorer:
    stated = run.settings["scoring"]
    scoring = Scoring.model_construct(**stated)
    bank = run.read("bank").filter(pl.col("item_id").is_in([item.id for item in booklet.items]))
    priors = run.read(record.PRIORS).filter(pl.col("battery").eq_missing(booklet.battery))
    scorer = Scorer.of(booklet, parameters_of(bank), Population(*priors.row(0)[1:]), scoring)
    if not stated["table"]:
        return scorer
    own = [pl.col(name).eq_missing(value) for name, value in booklet.place.items()]
    return replace(scorer, supplied=tuple(run.read("raw_to_scale").filter(own)["theta"]))


def _battery(
    working: Working, run: Run, booklet: Booklet, marks: Marks, subtests: dict[str, Any] | None
) -> list[Block]:
    scorer = _scorer(run, booklet)
    theta, se, side = (float(values[0]) for values in thetas_of(marks, scorer))
    attempts = int(booklet.attempts(marks)[0])
    working.check("n_attempted", attempts)
    working.check("theta", theta)
    if math.isnan(theta):
        table = response_table(answers(booklet, marks, {}, {}), False)
        return [table, Text(_why_unscored(working, scorer, attempts))]
    working.check("se_theta", se)
    ids = [item.id for item in booklet.operational]
    mean, variance = (
        own[:, 0].tolist() for own in scorer.items.mean_and_variance(np.array([theta]))
    )
    moments = dict(zip(ids, zip(mean, variance, strict=True), strict=True))
    found = answers(booklet, marks, dict(zip(ids, scorer.parameters, strict=True)), moments)
    in_score = [answer for answer in found if answer.points is not None]
    measuring = [answer for answer in in_score if answer.item.measures]

    _raw_score(working, in_score, len(found))
    lowest = all(answer.points == answer.item.min_score for answer in measuring)
    highest = all(answer.points == answer.item.max_score for answer in measuring)
    side = side or highest - lowest
    working.check("extreme", side != 0)
    _ability(working, scorer, (theta, se), side, lowest or highest)
    parts = _by_subtest(in_score)
    residuals = [sum(a.residual for a in own) for own in _by_subtest(measuring).values()]
    sems = (
        math.sqrt(sum(answer.variance for answer in measuring)),
        math.hypot(*(answer.residual for answer in measuring)),
        math.hypot(*residuals) if len(residuals) > 1 else math.nan,
    )
    personal = steps.personal_error(working, se, sems, "item", "subtest")
    if steps.is_calibrated(run):
        band = calibrated_band(
            booklet.scored(marks, "scoring"),
            scorer.items,
            Reported(np.array([theta]), np.array([int(side)])),
            ItemMixture(**run.mixtures[booklet.battery]),
            booklet.subtests,
            level=run.settings["scoring"]["level"],
        )
        working.check("pattern_probability", float(band.probability[0]))
        limits = steps.calibrated_band(working, run, (float(band.lower[0]), float(band.upper[0])))
    else:
        limits = steps.band(working, run, theta, (se, personal), (side < 0, side > 0))
    steps.reporting(working, run, theta, limits)
    tables = [response_table(found, True)]
    if None not in parts and subtests:
        tables.append(_subtest_table(working, parts, subtests))
    return [*tables, Subheading("From the responses to the score"), *working.blocks]


def _why_unscored(working: Working, scorer: Scorer, attempts: int) -> str:
    fewest = scorer.booklet.missing.min_attempted
    working.check("status", "not_attempted" if attempts < fewest else "incomplete")
    if attempts < fewest:
        reason = (
            f"The examinee answered {whole(attempts)} of the items that count, and the study asks "
            f"for at least {whole(fewest)}."
        )
    elif scorer.supplied:
        reason = (
            "The programme's raw-to-scale table is for the whole form, and an item was left out."
        )
    else:
        reason = "The items that were answered say nothing about ability."
    return f"{reason} So there is no score. That is not the same as a low score."


def _raw_score(working: Working, in_score: list[Answer], items: int) -> None:
    raw, most = sum(a.points or 0 for a in in_score), sum(a.item.max_score for a in in_score)
    working.check("raw_score", raw)
    working.check("max_raw_score", most)
    working.check("true_score", sum(answer.expected or 0 for answer in in_score))
    text = f"The points add up to {raw} out of {most}, on {counted(len(in_score), 'item')}."
    if items > len(in_score):
        text += f" The notes say why the other {items - len(in_score)} did not count."
    if not all(answer.item.measures for answer in in_score):
        text += " Credit to all adds to the raw score, but plays no part in the steps below."
    working.step("Raw score", text)


def _ability(
    working: Working, scorer: Scorer, estimate: tuple[float, float], side: float, at_end: bool
) -> None:
    theta, se = estimate
    evidence = "this raw score" if scorer.by_raw_score else "this set of responses"
    if scorer.supplied:
        text = (
            "The programme's own table gives the scale score for this raw score. The ability that "
            f"stands for it is {figure(theta)}."
        )
    elif side and scorer.theta == "ml":
        text = (
            "No single ability fits such a result best, so by rule the score is moved 0.3 of a "
            f"point inward from the end, which gives an ability of {figure(theta)}."
        )
    else:
        text = f"The ability {figure(theta)} {_METHODS[scorer.theta].format(evidence)}."
        if scorer.theta in ("eap", "map"):
            prior = scorer.prior
            text += (
                f" Abilities are taken to have mean {figure(prior.mean)} and SD {figure(prior.sd)}."
            )
        if not scorer.by_raw_score and np.ptp(scorer.items.slope):
            text += (
                " Items with a larger a weigh more, so equal raw scores can lead to different "
                "abilities."
            )
    if side:
        extreme = f"the {'highest' if side > 0 else 'lowest'} possible score"
        text = f"This is {extreme if at_end else 'no better than guessing would give'}. {text}"
    working.step("Ability (theta)", f"{text} By the model, its standard error is {figure(se)}.")


def _by_subtest(found: list[Answer]) -> dict[str | None, list[Answer]]:
    parts: dict[str | None, list[Answer]] = {}
    for answer in found:
        parts.setdefault(answer.item.subtest, []).append(answer)
    return parts


def _subtest_table(
    working: Working, parts: dict[str | None, list[Answer]], published: dict[str, Any]
) -> Table:
    rows = []
    for name, own in parts.items():
        points, expected = sum(a.points or 0 for a in own), sum(a.expected or 0 for a in own)
        if any(answer.item.measures for answer in own):
            working.check(f"observed_{name}", points, published)
            working.check(f"expected_{name}", expected, published)
        out_of = f"{points} of {sum(answer.item.max_score for answer in own)}"
        residual = points - expected
        rows.append([name or "", out_of, figure(expected), figure(residual), figure(residual**2)])
    return Table("Subtests", ["Subtest", "Points", "Expected", "Residual", "Squared"], rows)

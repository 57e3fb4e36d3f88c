"""An item test's score, step by step: the responses, each battery, then their composite."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from ...psychometrics import Population
from ...psychometrics.mixture import ItemMixture, Reported, calibrated_band
from ...psychometrics.mixture.band import composite_band
from ...schemas.errors import counted, listed
from ...schemas.study.items import Missing, Scoring
from ...tasks.formats import number, percent, whole, words
from ...tasks.release.runs import PRIORS, Run, is_on_form, read_forms
from ...tasks.reports.documents.document import Block, Column, Section, Subheading, Table, Text
from ...tasks.scoring.theta import Scorer, estimate_thetas
from ...tasks.validation.bank import ItemParameters, read_parameters
from ...tasks.validation.forms import NOT_ADMINISTERED, OTHER, STATES, Booklet, Item, Marks
from .steps import (
    Examinee,
    Working,
    describe_result,
    explain_band,
    explain_calibrated_band,
    explain_personal_error,
    explain_reporting,
    figure,
    is_calibrated,
)

_STATES = {mark: state for state, mark in STATES.items()}
_SPOKEN = {"multiple": "several marks", "not_administered": "not given"}

_METHODS = {
    "ml": "is the one under which {} is most likely (maximum likelihood)",
    "wle": "is the one under which {} is most likely, with a small correction for bias at the "
    "ends of the scale (weighted likelihood)",
    "eap": "is the average of all abilities, each weighted by how likely it makes {} and how "
    "common it is (EAP)",
    "map": "is the most probable one, given {} and how common each ability is (MAP)",
}


@dataclass(frozen=True)
class Answer:
    """One item's response and its fit. `points` and `expected` are None if it is not counted."""

    item: Item
    mark: int  # an index into the item's options, or below 0 for a kind of missing response
    points: int | None
    parameters: ItemParameters | None = None
    expected: float | None = None
    variance: float = 0.0

    @property
    def residual(self) -> float:
        """Points less expected points, or 0 for an item that is not counted."""
        return 0.0 if self.points is None or self.expected is None else self.points - self.expected


def _read_answers(
    booklet: Booklet,
    marks: Marks,
    parameters: dict[str, ItemParameters],
    moments: dict[str, tuple[float, float]],
) -> list[Answer]:
    """The examinee's answer to each of the booklet's items.

    `moments` has each operational item's mean and variance at theta. It is empty if there is no
    score.
    """
    codes = booklet.scored(marks, "scoring").codes[0].tolist()
    scored = {item.id: code for item, code in zip(booklet.operational, codes, strict=True)}
    answers = []
    for item in booklet.items:
        mark = int(marks[item.column, 0])
        if moments and scored.get(item.id, -1) >= 0:
            mean, variance = moments[item.id]
            points, expected = item.min_score + scored[item.id], item.min_score + mean
            answers.append(
                Answer(
                    item=item,
                    mark=mark,
                    points=points,
                    parameters=parameters[item.id],
                    expected=expected,
                    variance=variance,
                )
            )
        elif moments and item.counts and not item.measures and mark != NOT_ADMINISTERED:
            credit = item.max_score  # given to all
            answers.append(Answer(item=item, mark=mark, points=credit, expected=credit))
        else:
            answers.append(Answer(item=item, mark=mark, points=None))
    return answers


def _response_table(answers: list[Answer], is_scored: bool) -> Table:
    rows = [
        {
            "place": answer.item.column + 1,
            "item": answer.item.id,
            "subtest": answer.item.subtest,
            "response": _format_response(answer),
            "key": " or ".join(answer.item.key) or None,
            "points": _format_points(answer),
            "expected": answer.expected,
            "residual": None if answer.points is None else answer.residual,
            "parameters": answer.parameters and _format_parameters(answer.parameters),
            "note": _format_note(answer, is_scored),
        }
        for answer in answers
    ]
    columns = [
        Column("place", "No.", whole),
        *(Column(name, words(name)) for name in ("item", "subtest", "response", "key", "points")),
        *(Column(name, words(name), figure) for name in ("expected", "residual")),
        *(Column(name, words(name)) for name in ("parameters", "note")),
    ]
    note = (
        "Expected is the average score on the item of examinees with this ability. The residual is "
        "the points minus that. An item's a says how sharply it tells abilities apart, b how hard "
        "it is, and c how often it is guessed."
    )
    return Table.of("Responses", rows, columns, note if is_scored else "")


def _unscored_table(booklet: Booklet, marks: Marks) -> Table:
    return _response_table(_read_answers(booklet, marks, {}, {}), is_scored=False)


def _format_points(answer: Answer) -> str | None:
    return None if answer.points is None else f"{answer.points} of {answer.item.max_score}"


def _format_response(answer: Answer) -> str:
    if answer.mark < 0:
        state = _STATES[answer.mark]
        return f"({_SPOKEN.get(state, state.replace('_', ' '))})"
    option = answer.item.options[answer.mark]
    return "(another answer)" if option == OTHER else option


def _format_parameters(parameters: ItemParameters) -> str:
    steps = "/".join(number(step) for step in parameters.b)
    guessing = f", c {number(parameters.c)}" if parameters.c else ""
    return f"a {number(parameters.a)}, b {steps}{guessing}"


def _format_note(answer: Answer, is_scored: bool) -> str:
    if not answer.item.counts:
        return f"{answer.item.role.replace('_', ' ')}: not counted"
    if not is_scored:
        return ""
    if answer.points is None:
        return "left out"
    if not answer.item.measures:
        return "credit to all"
    return "counted as wrong" if answer.mark < 0 else ""


def _explain_composite(
    working: Working, run: Run, batteries: dict[str, dict[str, Any]]
) -> list[Block]:
    """Work out the overall score from the batteries' rows, and return its table and steps."""
    weights = {name: run.settings["composite"]["weights"].get(name, 1.0) for name in batteries}
    rows = [
        row | {"share": weights[name] / sum(weights.values())} for name, row in batteries.items()
    ]
    columns = [
        Column("battery", "Battery"),
        Column("share", "Weight", percent),
        Column("theta", "Ability", figure),
        Column("se_theta", "Model SE", figure),
        Column("se_personal", "Personal SE", figure),
        Column("difference", "From the others", figure),
        Column("standing", "Standing"),
    ]
    note = (
        "A battery is a strength or a weakness only when its gap from the others exceeds its error."
    )
    table = Table.of("Batteries", rows, columns, note)
    used = [row for row in rows if row["share"]]
    if absent := [row["battery"] for row in used if row["theta"] is None]:
        working.check("theta", None)
        reason = (
            f"An overall score needs every battery that has a weight, and {listed(absent)} has no "
            "score."
        )
        return [table, Text(reason)]

    theta = sum(row["share"] * row["theta"] for row in used)
    model, within = (
        math.hypot(*(row["share"] * row[name] for row in used))
        for name in ("se_theta", "se_personal")
    )
    gaps = math.hypot(*(row["share"] * (row["theta"] - theta) for row in used))
    personal = max(within, gaps)
    working.check("theta", theta)
    working.check("se_theta", model)
    working.check("se_personal", personal)
    working.check("raw_score", sum(row["raw_score"] for row in used))
    working.step(
        "Ability (theta)",
        f"The weighted mean of the batteries' abilities is {figure(theta)}. By the model, its "
        f"standard error is {figure(model)}.",
    )
    working.step(
        "Personal standard error",
        f"The batteries' personal standard errors, weighted, squared, added up and rooted, give "
        f"{figure(within)}. Their gaps from the mean, treated in the same way, give "
        f"{figure(gaps)}. The larger, {figure(personal)}, counts.",
    )
    below, above = (
        any(math.isinf(row[f"theta_{end}"]) for row in used) for end in ("lower", "upper")
    )
    if is_calibrated(run):
        names = ("theta", "theta_lower", "theta_upper", "se_personal")
        thetas, lower, upper, se = (np.array([[row[name] for row in used]]) for name in names)
        shares, level = [row["share"] for row in used], run.settings["scoring"]["level"]
        band = composite_band(np.array([theta]), thetas, lower, upper, se, shares, level)
        limits = explain_calibrated_band(working, run, (float(band.lower[0]), float(band.upper[0])))
    else:
        limits = explain_band(working, run, theta, (model, personal), (below, above))
    explain_reporting(working, run, theta, limits)
    return [table, *working.blocks]


def explain_examinee(run: Run, examinee: Examinee) -> tuple[list[Section], list[Working]]:
    """Explain an item test's result. Returns the sections, and the working of each score."""
    forms = read_forms(run)
    form = forms[None] if None in forms else forms[examinee.details["form"]]
    place = int(is_on_form(form.name, examinee.people).head(examinee.place).sum())
    chunks = pl.concat(map(run.scan, form.chunks))
    marks = chunks.slice(place, 1).collect().to_numpy().T
    missing = Missing.model_validate(run.settings["missing"])
    booklets = {
        battery: Booklet(form.name, tuple(i for i in form.items if i.battery == battery), missing)
        for battery in dict.fromkeys(item.battery for item in form.items if item.counts)
    }
    if not run.released:
        tables = [_unscored_table(booklet, marks) for booklet in booklets.values()]
        return [Section("Responses as read", tables)], []

    by_battery = {row["battery"]: row for row in examinee.rows(run, "battery_scores")}
    rows = by_battery or {run.read(PRIORS)["battery"][0]: examinee.scores}
    by_subtest = {
        row.get("battery") if by_battery else None: row for row in examinee.rows(run, "subtests")
    }
    sections, workings = [], []
    for battery, row in rows.items():
        workings.append(working := Working(row))
        blocks: list[Block] = [Text(f"Result: {describe_result(row, run)}.")] if by_battery else []
        if battery in booklets and booklets[battery].operational:
            subtests = by_subtest.get(battery if by_battery else None)
            blocks += _explain_battery(working, run, booklets[battery], marks, subtests)
        else:
            working.check("status", "not_administered")
            blocks.append(Text("The examinee's form has no item of it that could give a score."))
        sections.append(Section(f"Battery {battery}" if by_battery else "The working", blocks))
    if by_battery:
        workings.append(working := Working(examinee.scores))
        sections.append(Section("The overall score", _explain_composite(working, run, by_battery)))
    return sections, workings


def _rebuild_scorer(run: Run, booklet: Booklet) -> Scorer:
    """Rebuild the run's scorer for this booklet, from the bank and priors that it recorded."""
    stated = run.settings["scoring"]
    scoring = Scoring.model_construct(**stated)
    bank = run.read("bank").filter(pl.col("item_id").is_in([item.id for item in booklet.items]))
    priors = run.read(PRIORS).filter(pl.col("battery").eq_missing(booklet.battery))
    scorer = Scorer.of(booklet, read_parameters(bank), Population(*priors.row(0)[1:]), scoring)
    if not stated["table"]:
        return scorer
    same_booklet = [pl.col(name).eq_missing(value) for name, value in booklet.place.items()]
    return scorer.supplying(tuple(run.read("raw_to_scale").filter(same_booklet)["theta"]))


def _explain_battery(
    working: Working, run: Run, booklet: Booklet, marks: Marks, subtests: dict[str, Any] | None
) -> list[Block]:
    """Work out one battery's score, and return its tables and steps.

    `subtests` is the examinee's row of the run's subtest table, if there is one.
    """
    scorer = _rebuild_scorer(run, booklet)
    theta, se, side = (float(values[0]) for values in estimate_thetas(marks, scorer))
    attempts = int(booklet.attempts(marks)[0])
    working.check("n_attempted", attempts)
    working.check("theta", theta)
    if math.isnan(theta):
        table = _unscored_table(booklet, marks)
        return [table, Text(_explain_no_score(working, scorer, attempts))]
    working.check("se_theta", se)
    ids = [item.id for item in booklet.operational]
    mean, variance = scorer.items.mean_and_variance(np.array([theta]))
    moments = {item: (float(mean[i, 0]), float(variance[i, 0])) for i, item in enumerate(ids)}
    parameters = dict(zip(ids, scorer.parameters, strict=True))
    answers = _read_answers(booklet, marks, parameters, moments)
    in_score = [answer for answer in answers if answer.points is not None]
    measuring = [answer for answer in in_score if answer.item.measures]

    _explain_raw_score(working, in_score, len(answers))
    lowest = all(answer.points == answer.item.min_score for answer in measuring)
    highest = all(answer.points == answer.item.max_score for answer in measuring)
    side = side or highest - lowest
    working.check("extreme", side != 0)
    _explain_ability(working, scorer, (theta, se), side, lowest or highest)
    parts = _by_subtest(in_score)
    residuals = [sum(a.residual for a in part) for part in _by_subtest(measuring).values()]
    sems = (
        math.sqrt(sum(answer.variance for answer in measuring)),
        math.hypot(*(answer.residual for answer in measuring)),
        math.hypot(*residuals) if len(residuals) > 1 else math.nan,
    )
    personal = explain_personal_error(working, se, sems, "item", "subtest")
    if is_calibrated(run):
        band = calibrated_band(
            booklet.scored(marks, "scoring"),
            scorer.items,
            Reported(np.array([theta]), np.array([int(side)])),
            ItemMixture(**run.mixtures[booklet.battery]),
            booklet.subtests,
            level=run.settings["scoring"]["level"],
        )
        working.check("pattern_probability", float(band.probability[0]))
        limits = explain_calibrated_band(working, run, (float(band.lower[0]), float(band.upper[0])))
    else:
        limits = explain_band(working, run, theta, (se, personal), (side < 0, side > 0))
    explain_reporting(working, run, theta, limits)
    tables = [_response_table(answers, is_scored=True)]
    if None not in parts and subtests:
        tables.append(_subtest_table(working, parts, subtests))
    return [*tables, Subheading("From the responses to the score"), *working.blocks]


def _explain_no_score(working: Working, scorer: Scorer, attempts: int) -> str:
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


def _explain_raw_score(working: Working, in_score: list[Answer], items: int) -> None:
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


def _explain_ability(
    working: Working, scorer: Scorer, estimate: tuple[float, float], side: float, at_end: bool
) -> None:
    """Add the step for theta. `side` is 1 or -1 for an extreme estimate, and otherwise 0.

    `at_end` is true for the highest or lowest possible score.
    """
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


def _by_subtest(answers: list[Answer]) -> dict[str | None, list[Answer]]:
    parts: dict[str | None, list[Answer]] = {}
    for answer in answers:
        parts.setdefault(answer.item.subtest, []).append(answer)
    return parts


def _subtest_table(
    working: Working, parts: dict[str | None, list[Answer]], published: dict[str, Any]
) -> Table:
    rows = []
    for name, answers in parts.items():
        points = sum(answer.points or 0 for answer in answers)
        expected = sum(answer.expected or 0 for answer in answers)
        if any(answer.item.measures for answer in answers):
            working.check(f"observed_{name}", points, published)
            working.check(f"expected_{name}", expected, published)
        out_of = f"{points} of {sum(answer.item.max_score for answer in answers)}"
        residual = points - expected
        rows.append([name or "", out_of, figure(expected), figure(residual), figure(residual**2)])
    return Table("Subtests", ["Subtest", "Points", "Expected", "Residual", "Squared"], rows)

"""The steps to one examinee's score that item tests and ratings share, each worked afresh."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl

from ...psychometrics.residuals import critical_z
from ...schemas.errors import InputError, Problem, counted, listed
from ...schemas.study.shared import ScaleSettings
from ...schemas.tables.shared import SCALE_SCORES
from ...tasks.formats import number, percent
from ...tasks.release.runs import PEOPLE, Run
from ...tasks.reports.documents.document import Block, Terms
from ...tasks.scoring.scale import assign_levels, build_scale

TOLERANCE = 1e-6

FLAGS = {
    "variable_subtests": "the parts of the test differ more than chance would explain",
    "misfit": "the pattern of results is unusual for this score",
}
PATTERNS = {
    "consistent": "an ordinary performance",
    "careless": "slips on easier items",
    "chance": "guessing throughout one part",
    "rapid_guessing": "guessing from some point on",
    "uneven": "one part far out of line with the rest",
    "erratic_rater": "one rater's marks out of line with the others",
}
_NORMS = {
    "percentile_rank": "percentile rank {} in the norm table",
    "stanine": "stanine {}",
    "local_percentile_rank": "percentile rank {} among this run's examinees",
    "local_stanine": "local stanine {}",
}


@dataclass(frozen=True)
class Examinee:
    """One examinee of a run, with their row of the scores."""

    people: pl.DataFrame  # all of the run's examinees
    place: int  # this one's row in `people`, from 0
    scores: dict[str, Any]  # empty in a held run

    @classmethod
    def of(cls, run: Run, person_id: str) -> Self:
        """Find the examinee with this id, or raise InputError."""
        people = run.read(PEOPLE)
        place = people["person_id"].index_of(person_id.strip())
        if place is None:
            raise InputError(_unknown_id(run, people["person_id"], person_id))
        return cls(people, place, _row(run.scan("scores"), place) if run.released else {})

    @property
    def details(self) -> dict[str, Any]:
        """The examinee's id, form and kept columns."""
        return self.people.row(self.place, named=True)

    def rows(self, run: Run, table: str) -> list[dict[str, Any]]:
        """The examinee's rows of a table that lists everyone in order, once for each battery."""
        if table not in run.tables:
            return []
        rows = run.scan(table)
        places = range(self.place, rows.select(pl.len()).collect().item(), self.people.height)
        return [_row(rows, place) for place in places]


def _row(table: pl.LazyFrame, place: int) -> dict[str, Any]:
    return table.slice(place, 1).collect().row(0, named=True)


def _unknown_id(run: Run, ids: pl.Series, wanted: str) -> Problem:
    def loosely(texts: pl.Series) -> pl.Series:
        return texts.str.to_lowercase().str.replace_all(r"[\W_]", "").str.strip_chars_start("0")

    close = ids.filter(loosely(ids) == loosely(pl.Series([wanted]))[0])
    remedy = f"Ids are text, so capitals and leading zeros count. The first is {ids[0]!r}."
    if len(close):
        remedy = f"Did you mean {listed(map(repr, close.head(3)))}?"
    what = f"none of its {counted(len(ids), 'examinee')} has the id {wanted!r}"
    return Problem(f"run {run.id}", what, remedy)


@dataclass
class Working:
    """The numbered steps to one score, and how their figures compare with the run's.

    `row` is the examinee's row of `scores`, or of `battery_scores`.
    """

    row: dict[str, Any]
    steps: dict[str, str] = field(default_factory=dict)
    agreed: int = 0
    disagreements: list[str] = field(default_factory=list)

    def step(self, title: str, text: str) -> None:
        """Add the next numbered step."""
        self.steps[f"{len(self.steps) + 1}. {title}"] = text

    def check(self, column: str, computed: Any, row: dict[str, Any] | None = None) -> None:
        """Compare a figure with `column` of the run's row, or of `row`. NaN means an empty cell."""
        published = (row or self.row)[column]
        computed = None if isinstance(computed, float) and math.isnan(computed) else computed
        if computed is None or published is None or isinstance(computed, str):
            agrees = computed == published
        else:
            agrees = math.isclose(computed, published, rel_tol=TOLERANCE, abs_tol=TOLERANCE)
        if agrees:
            self.agreed += 1
        else:
            self.disagreements.append(f"{column} comes to {computed}, but the run has {published}.")

    @property
    def blocks(self) -> list[Block]:
        """The steps, as blocks of a document."""
        return [Terms({title: text}) for title, text in self.steps.items()]


def figure(value: float | None) -> str:
    """Format to three decimals, which is enough to follow the arithmetic by hand."""
    return number(value, 3)


def plain(value: float) -> str:
    """Format a setting or a reported score as it would be typed."""
    return f"{value:.10g}"


def explain_personal_error(
    working: Working, se: float, sems: tuple[float, float, float], unit: str, parts: str
) -> float:
    """Add the steps from the model's standard error `se` to the personal one, and return that.

    `sems` are in raw-score points: the model's, then the personal ones by `unit` (item or rating)
    and by `parts`. The last is NaN if there are no parts.
    """
    model, by_unit, by_part = sems
    larger = float(np.fmax(by_unit, by_part))
    ratio = larger / model if model else 1.0
    personal = se * max(1, ratio)
    names = ("sem_irt", "psem_item", "psem_subtest", "psem", "se_personal")
    for name, value in zip(names, (*sems, larger, personal), strict=True):
        working.check(name, value)
    text = (
        f"The model expects a raw score at this ability to vary by {figure(model)} points. This "
        f"examinee's own residuals, squared, added up and rooted, give {figure(by_unit)} points "
        f"{unit} by {unit}"
    )
    if math.isnan(by_part):
        text += ", and there are no two parts to compare."
    else:
        text += f" and {figure(by_part)} points by {parts}. The larger, {figure(larger)}, counts."
    working.step("How consistent the results are", text)
    if ratio > 1:
        text = (
            "That is more than the model expects, so the standard error grows in proportion: "
            f"{figure(se)} x {figure(larger)} / {figure(model)} = {figure(personal)}."
        )
    else:
        text = (
            f"That is no more than the model expects, so the standard error stays at {figure(se)}."
        )
    working.step("Personal standard error", text)
    return personal


def explain_band(
    working: Working,
    run: Run,
    theta: float,
    errors: tuple[float, float],
    open_ends: tuple[bool, bool],
) -> tuple[float, float]:
    """Add the step for a band of theta plus or minus z standard errors, and return its limits.

    `errors` are the model's and the personal one. `open_ends` says whether the band is unbounded
    below, and above.
    """
    scoring = run.settings["scoring"]
    z, is_personal = critical_z(scoring["level"]), scoring["band"] == "personal"
    se = errors[is_personal]
    lower = -math.inf if open_ends[0] else theta - z * se
    upper = math.inf if open_ends[1] else theta + z * se
    whose = (
        "the personal standard error"
        if is_personal
        else "the model's standard error, as the study chose"
    )
    text = (
        f"The {_band_name(run)} uses {whose}: {figure(theta)} plus or minus "
        f"{figure(z)} x {figure(se)} is {figure(theta - z * se)} to {figure(theta + z * se)}."
    )
    working.step("Band", text + _describe_open_ends(lower, upper))
    working.check("theta_lower", lower)
    working.check("theta_upper", upper)
    return lower, upper


def explain_calibrated_band(
    working: Working, run: Run, limits: tuple[float, float] | None
) -> tuple[float, float]:
    """Add the step for a calibrated band, and return its limits.

    `limits` are checked against the run's. If they are None, the run's own are quoted.
    """
    row = working.row
    where = f" ({row['pattern_part']})" if row["pattern_part"] else ""
    text = (
        "The study uses the calibrated band in place of the personal one. It weighs the ways in "
        "which such results come about, ordinary or disturbed, by how common each is in the "
        f"cohort. Here the likeliest is {PATTERNS[row['pattern']]}{where}, "
        f"with a chance of {percent(row['pattern_probability'], 0)}."
    )
    if limits:
        working.check("theta_lower", limits[0])
        working.check("theta_upper", limits[1])
    quoted = "" if limits else ", as the run's table has it,"
    limits = limits or (row["theta_lower"], row["theta_upper"])
    text += f" The {_band_name(run)}{quoted} is {_describe_limits(*limits, figure)}."
    working.step("Band", text + _describe_open_ends(*limits))
    return limits


def _band_name(run: Run) -> str:
    return f"{plain(100 * run.settings['scoring']['level'])}% band"


def _describe_open_ends(lower: float, upper: float) -> str:
    return "".join(
        f" The test cannot show how much {side} the ability may be, so on that side the band runs "
        "to the end of the scale."
        for side, end in (("lower", lower), ("higher", upper))
        if math.isinf(end)
    )


def is_calibrated(run: Run) -> bool:
    """Whether the run reports the calibrated band."""
    return run.settings["scoring"]["band"] == "calibrated"


def explain_reporting(
    working: Working, run: Run, theta: float, limits: tuple[float, float]
) -> None:
    """Add the steps that apply after theta: scale score, level, hold-harmless, norms and flags."""
    row = working.row
    if scale := run.scale:
        _explain_scale_score(working, scale, theta, limits)
    if row.get("held_harmless"):
        working.step(
            "Held harmless",
            f"Run {run.settings['rescoring']['hold_harmless']} reported more than this, and the "
            "study lets no result fall below that run's. So the reported result is "
            f"{describe_result(row, run)}.",
        )
    norms = [text.format(row[name]) for name, text in _NORMS.items() if row.get(name) is not None]
    if norms:
        working.step("Norms", f"The reported score has {', '.join(norms)}.")
    if flags := [FLAGS[flag] for flag in row["flags"].split(";") if flag]:
        why = f"Flagged because {', and '.join(flags)}."
        working.step("Flags", f"{why} A flag changes no score, and does not say why.")


def _explain_scale_score(
    working: Working, settings: ScaleSettings, theta: float, limits: tuple[float, float]
) -> None:
    scale, row = build_scale(settings), working.row
    prefix = "computed_" if "held_harmless" in row else ""
    values = np.array([theta, *limits])
    unrounded, reported = scale.unrounded(values).tolist(), scale.report(values).tolist()
    for name, value in zip(SCALE_SCORES, reported, strict=True):
        working.check(prefix + name, value)
    rounded = float(scale.rounded(unrounded[0]))
    text = (
        f"{plain(scale.slope)} x {figure(theta)} + {plain(scale.intercept)} = "
        f"{figure(unrounded[0])}, which rounds to {plain(rounded)}."
    )
    if rounded != reported[0]:
        text += f" The scale ends at {plain(reported[0])}, so that is the score."
    text += f" The band's ends are converted in the same way: {_describe_limits(*reported[1:])}."
    working.step("Scale score", text)
    if not settings.levels:
        return
    level = assign_levels(np.array(reported[:1]), settings)[0]
    working.check(prefix + "level", level)
    cuts = sorted(settings.levels.items(), key=lambda cut: cut[1])
    reached = [f"{name} ({plain(cut)})" for name, cut in cuts if reported[0] >= cut]
    missed = [f"{name} ({plain(cut)})" for name, cut in cuts if reported[0] < cut]
    places = [f"reaches the start of {name}" for name in reached[-1:]]
    places += [f"is below the start of {name}" for name in missed[:1]]
    text = f"{plain(reported[0])} {' and '.join(places)}, so the level is {level}."
    for name, cut in cuts:
        if reported[1] < cut <= reported[2] and (chance := row.get(f"p_{name}")) is not None:
            text += (
                f" The band crosses the start of {name}: the chance of truly being there or above "
                f"is about {percent(chance, 0)}."
            )
    working.step("Level", text)


def _describe_limits(lower: float, upper: float, show: Callable[[float], str] = plain) -> str:
    """Word a band's limits, either of which may be infinite."""
    if math.isinf(lower):
        return "any score" if math.isinf(upper) else f"{show(upper)} or below"
    return f"{show(lower)} or above" if math.isinf(upper) else f"{show(lower)} to {show(upper)}"


def describe_result(row: dict[str, Any], run: Run) -> str:
    """Word the reported score, band and level of `row` in one phrase."""
    if row["status"] != "scored":
        return f"no score ({row['status'].replace('_', ' ')})"
    if run.scale is None:
        estimate = "ability" if run.kind == "items" else "measure"
        limits = _describe_limits(row["theta_lower"], row["theta_upper"], figure)
        return f"{estimate} {figure(row['theta'])}, {_band_name(run)} {limits}"
    limits = _describe_limits(row["scale_lower"], row["scale_upper"])
    level = f", level {row['level']}" if row["level"] else ""
    return f"scale score {plain(row['scale_score'])}, {_band_name(run)} {limits}{level}"

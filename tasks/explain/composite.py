"""From the batteries' scores to the overall one."""

import math
from typing import Any

import numpy as np

from ...psychometrics.mixture.composite import composite_band
from ...schemas.errors import listed
from ..documents.document import Block, Column, Table, Text
from ..documents.formats import percent
from ..runs.past import Run
from . import steps
from .working import Working, figure


def composite_steps(
    working: Working, run: Run, batteries: dict[str, dict[str, Any]]
) -> list[Block]:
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
    if steps.is_calibrated(run):
        names = ("theta", "theta_lower", "theta_upper", "se_personal")
        thetas, lower, upper, se = (np.array([[row[name] for row in used]]) for name in names)
        shares, level = [row["share"] for row in used], run.settings["scoring"]["level"]
        band = composite_band(np.array([theta]), thetas, lower, upper, se, shares, level)
        limits = steps.calibrated_band(working, run, (float(band.lower[0]), float(band.upper[0])))
    else:
        limits = steps.band(working, run, theta, (model, personal), (below, above))
    steps.reporting(working, run, theta, limits)
    return [table, *working.blocks]

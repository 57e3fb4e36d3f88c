"""Reading a bank that a run wrote, a user typed or R's mirt printed, into the standard columns."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ...schemas import limits
from ...schemas.errors import Problem, counted, listed, raise_if_any, refusal
from ...schemas.study.items import BankSource
from ...schemas.tables.items import MIRT_BANK, MOST_POINTS
from ..files.rows import ROW_NAMES
from ..files.table import TextTable, convert_table, read_table
from .bank import POLYTOMOUS, build_bank, step_cells, step_columns

Row = dict[str, Any]
MIRT_COLUMNS = r"a\d+|ak\d+|d\d*|g|u|se_d"
STEEPEST = 50.0  # the largest D x a; a steeper slope is taken for a typing error


class _Fault(Exception):
    """A fault in one row. Its arguments are the column, what is wrong, and the remedy."""


def read_bank(
    source: BankSource, models: dict[str, str], default_model: str | None
) -> pl.DataFrame:
    """Read and check a bank file. Raises InputError with every row that cannot be used.

    Where a row names no model, it comes from `models` (by item id) or else `default_model`.
    """
    table = read_bank_text(source)
    frame = convert_table(table, MIRT_BANK).drop(ROW_NAMES, strict=False)
    from_mirt = "a1" in frame or {"g", "u"} <= set(table.frame.columns)
    rows, faults = [], defaultdict[tuple[str, ...], list[int]](list)
    for number, row in enumerate(frame.iter_rows(named=True)):
        try:
            model = models.get(row["item_id"], default_model)
            rows.append(_standardise_row(row, source.D or (1.0 if from_mirt else None), model))
        except _Fault as fault:
            faults[fault.args].append(number)
    raise_if_any(
        Problem(
            table.name,
            f"{column}: {counted(len(numbers), 'item')} {what}",
            remedy,
            places=table.places(numbers, column if column in table.frame else "item_id"),
        )
        for (column, what, remedy), numbers in faults.items()
    )
    metrics = dict.fromkeys(f"{row['D']:g}" for row in rows)
    if source.D and f"{source.D:g}" not in metrics:
        what = f"its D is {listed(metrics)}, but the study says that it is {source.D:g}"
        remedy = "Take `D` out of `bank` in [model], or correct the bank. With `a1`, D is 1."
        raise refusal(table.name, what, remedy)
    return build_bank(rows)


def read_bank_text(source: BankSource) -> TextTable:
    """The bank as text, with the columns that are read under our own names."""
    names = [name for name, column in MIRT_BANK.columns.items() if not column.regex]
    prefixes = ("b", "d", "a", "ak")
    steps = [f"{prefix}{step}" for prefix in prefixes for step in range(MOST_POINTS + 1)]
    table = read_table(source, [*names, "d", *steps], limits.BANK_ROWS)
    if ROW_NAMES in table.frame and "item_id" not in table.frame:
        table = replace(table, frame=table.frame.rename({ROW_NAMES: "item_id"}))
    if _has_small_d(table):
        table = replace(table, frame=table.frame.rename({"d": "D"}))
    return table


def is_bank_column(name: str) -> bool:
    """Whether a column of this name is read from a bank, in our layout or mirt's."""
    return any(re.fullmatch(pattern, name) for pattern in MIRT_BANK.columns)


def is_as_written(table: TextTable) -> bool:
    """Whether the bank has the columns that a run writes, so that none need be guessed."""
    return {"model", "min_score", "se_a", "se_b", "n", "prior_sd"} <= set(table.frame.columns)


def _has_small_d(table: TextTable) -> bool:
    """Whether `d` is D in lower case. A 1 may be an upper asymptote, so it shows nothing alone."""
    text = table.frame
    if "D" in text or "a1" in text or "d" not in text:
        return False
    is_normal = text["d"].str.contains(r"^1[.,]7(02)?0*$").fill_null(False)
    return is_as_written(table) or (text.height > 2 and is_normal.all())


def _standardise_row(row: Row, default_d: float | None, study_model: str | None) -> Row:
    """One row in the standard columns, with its model and D filled in. Raises _Fault."""
    if row["c"] is not None and row["g"] not in (None, row["c"]):
        raise _Fault("g", "with one guessing value as c and another as g", "Keep one column.")
    if row.get("b0"):
        raise _Fault("b0", "with a step into the lowest score", "Number the steps from b1.")
    written = row
    if row.get("a1") is not None:
        row = row | _convert_intercepts(row, row["a1"])
    steps: list[Any] = _read_steps(row, "b")
    if row["b"] is not None and steps:
        raise _Fault("b", "with both b and steps", "Keep b for a right/wrong item, or else steps.")
    steps = steps or [row["b"]]
    guessing = row["c"] or row["g"] or 0.0
    model = row["model"] or _infer_model(row, steps, guessing, study_model)
    a = 1.0 if row["a"] is None and model in ("rasch", "pcm") else row["a"]
    if a is None or steps[0] is None:
        raise _Fault("a" if a is None else "b", "without this parameter", "Fill it in.")
    if len(steps) > 1 and model not in POLYTOMOUS:
        remedy = "Give it pcm, gpcm or grm in a `model` column."
        raise _Fault("model", "with several steps but no polytomous model", remedy)
    if guessing and (model != "3pl" or len(steps) > 1):
        raise _Fault("c", "with guessing outside the 3PL", "Set c to 0, or the model to 3pl.")
    if model == "3pl" and row["c"] is None and row["g"] is None:
        raise _Fault("c", "of the 3PL without guessing", "Fill it in, with 0 if there is none.")
    if model == "grm" and (a * np.diff(steps) <= 0).any():
        raise _Fault("b2", "whose graded steps are out of order", "Each step must be harder.")
    metric = row["D"] or default_d or _infer_metric(a, steps, row.get("d"))
    if not 0 < abs(metric * a) <= STEEPEST:
        raise _Fault("a", "with a slope of 0 or an impossible one", "Correct it.")
    _require_one_curve(written | {"model": model}, metric * a, steps, metric)
    if (row["prior_mean"] is None) != (row["prior_sd"] is None):
        raise _Fault("prior_sd", "with half a prior", "Give both prior_mean and prior_sd.")
    carried = {
        name: value
        for name, value in row.items()
        if not re.fullmatch(rf"b\d*|{MIRT_COLUMNS}", name)
    }
    return (
        carried
        | step_cells("b", model, steps)
        | {"model": model, "D": metric, "a": a, "c": guessing}
    )


def _require_one_curve(row: Row, slope: float, steps: list[float], metric: float) -> None:
    """Where a row has both difficulties and intercepts, they must describe the same item."""
    if row.get("a1") is not None:
        stated = _read_steps(row, "b") or ([] if row["b"] is None else [row["b"]])
        if not (_are_close(stated or steps, steps) and _are_close([row["a"] or slope], [slope])):
            raise _Fault("a1", "whose a1 and d are at odds with a and b", "Keep one of the pairs.")
        return
    if any(row[name] for name in step_columns(row, "a")):
        raise _Fault("a2", "on more than one dimension", "Give each battery's items one slope.")
    if _read_steps(row, "d") or _read_steps(row, "ak"):
        implied = _convert_intercepts(row | {"D": None}, slope)
        if not _are_close(_read_steps(implied, "b"), steps):
            remedy = "Give each step's own difficulty as b1, b2..., and remove d1, d2..."
            raise _Fault("d1", "whose d1, d2... are not the intercepts of their steps", remedy)
    if row.get("d") not in (None, 1, metric) and not _are_close([-row["d"] / slope], steps):
        raise _Fault(
            "d",
            "whose d is neither their D, their intercept -D a b, nor an upper asymptote of 1",
            "Upper asymptotes below 1 are not supported. Correct the column, or remove it.",
        )


def _are_close(stated: list[float], used: list[float]) -> bool:
    """Whether the values are equal, apart from rounding to two decimals."""
    return len(stated) == len(used) and bool(np.allclose(stated, used, 0.02, 0.02))


def _infer_model(row: Row, steps: list[Any], guessing: float, study_model: str | None) -> str:
    """The model of a row that names none, from its parameters and the study's model."""
    if len(steps) > 1:
        return study_model or ""
    if guessing:
        return "3pl"
    return "rasch" if study_model in ("rasch", "pcm") and row["a"] in (None, 1) else "2pl"


def _read_steps(row: Row, prefix: str) -> list[Any]:
    """A row's values under `prefix`1, `prefix`2... Raises _Fault if there is a gap."""
    values = {int(name[len(prefix) :]): row[name] for name in step_columns(row, prefix)}
    given = {step: value for step, value in values.items() if value is not None}
    if list(given) != list(range(1, len(given) + 1)):
        raise _Fault(f"{prefix}1", "with a gap among their steps", "Fill in every step.")
    return list(given.values())


def _convert_intercepts(row: Row, slope: float) -> Row:
    """The slope and difficulties of a row in mirt's form, whose logit is `a1 theta + d`.

    mirt's GPCM has the columns d0 and ak0, ak1...; its graded model has neither.
    """
    if any(row[name] for name in step_columns(row, "a")[1:]):
        raise _Fault("a2", "on more than one dimension", "Give each battery's items one slope.")
    scoring = _read_steps(row, "ak")
    if scoring != list(range(1, len(scoring) + 1)) or row.get("ak0") or row.get("d0"):
        raise _Fault(
            "ak1", "of the nominal model", "Only categories scored 0, 1, 2... can be used."
        )
    intercepts: list[Any] = _read_steps(row, "d") or [row.get("d")]
    if row["D"] not in (None, 1.0) or not slope or intercepts[0] is None:
        remedy = "Give a1 (not 0) and d. In that form D is 1."
        raise _Fault("a1", "that are not in slope/intercept form", remedy)
    model = row["model"]
    if len(intercepts) > 1:
        model = model or ("gpcm" if scoring or row.get("d0") is not None else "grm")
    by_step = intercepts if model == "grm" else np.diff(intercepts, prepend=0).tolist()
    steps = {f"b{step}": -d / slope for step, d in enumerate(by_step, start=1)}
    unused = dict.fromkeys(["b", *step_columns(row)])
    return unused | {"a": slope, "D": 1.0, "model": model} | steps


def _infer_metric(a: float, steps: list[float], intercept: float | None) -> float:
    """The D for which the intercept equals -D a b. Raises _Fault if none does."""
    for metric in (1.0, 1.7, 1.702):
        if intercept is not None and np.isclose(-metric * a * steps[0], intercept, 2e-4, 1e-9):
            return metric
    raise _Fault(
        "D",
        "whose metric is not stated",
        'Add a column D (1, or 1.7), or write `bank = { file = "...", D = 1.7 }`.'
        + " A lower-case d of 1 could be an upper asymptote." * (intercept == 1),
    )

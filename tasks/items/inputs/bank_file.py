"""Reading a bank: ours, one written by hand, or R mirt's. Each comes out in our columns."""

import re
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ....schemas.errors import Problem, counted, raise_if_any
from ....schemas.study.items import BankSource
from ....schemas.tables.item_inputs import MIRT_BANK
from ...reading import ROW_NAMES, read_table, typed
from ..bank import POLYTOMOUS, bank_table, step_cells, step_columns

Row = dict[str, Any]
MIRT_COLUMNS = r"a\d+|ak\d+|d\d*|g|u|se_d"
STEEPEST = 50.0  # D a; beyond it an item is a typing slip


class _Fault(Exception):
    """Its arguments are the column, what is wrong with the row, and the remedy."""


def read_bank(
    source: BankSource, models: dict[str, str], default_model: str | None
) -> pl.DataFrame:
    """`models` (the items file's) and `default_model` serve where the bank names no model."""
    names = [name for name, column in MIRT_BANK.columns.items() if not column.regex]
    steps = [f"{prefix}{step}" for prefix in ("b", "d", "a") for step in range(1, 20)]
    table = read_table(source, [*names, "d", *steps])
    if ROW_NAMES in table.frame and "item_id" not in table.frame:
        table = replace(table, frame=table.frame.rename({ROW_NAMES: "item_id"}))
    if _has_small_d(table.frame):
        table = replace(table, frame=table.frame.rename({"d": "D"}))
    frame = typed(table, MIRT_BANK).drop(ROW_NAMES, strict=False)
    from_mirt = "a1" in frame or {"g", "u"} <= set(table.frame.columns)
    rows, faults = [], defaultdict[tuple[str, ...], list[int]](list)
    for number, row in enumerate(frame.iter_rows(named=True)):
        try:
            model = models.get(row["item_id"], default_model)
            rows.append(_ours(row, source.D or (1.0 if from_mirt else None), model))
        except _Fault as fault:
            faults[fault.args].append(number)
    raise_if_any(
        Problem(
            table.name,
            f"{column}: {counted(len(numbers), 'item')} {what}",
            remedy,
            table.places(numbers, column if column in table.frame else "item_id"),
        )
        for (column, what, remedy), numbers in faults.items()
    )
    return bank_table(rows)


def _has_small_d(text: pl.DataFrame) -> bool:
    """Whether `d` is D in lower case, and not an intercept: one customary value on every row."""
    if "D" in text or "a1" in text or "d" not in text or text.height < 3:
        return False
    return text["d"].n_unique() == 1 and bool(
        re.fullmatch(r"1([.,](7|702)?0*)?", text["d"][0] or "")
    )


def _ours(row: Row, default_d: float | None, study_model: str | None) -> Row:
    if row.get("a1") is not None:
        row = row | _from_intercepts(row)
    steps: list[Any] = _steps(row, "b")
    if row["b"] is not None and steps:
        raise _Fault("b", "with both b and steps", "Keep b for a right/wrong item, or else steps.")
    steps = steps or [row["b"]]
    guessing = row["c"] or row["g"] or 0.0
    model = row["model"] or _unstated_model(row, steps, guessing, study_model)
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
    metric = row["D"] or default_d or _metric_from_intercept(a, steps, row.get("d"))
    if not 0 < abs(metric * a) <= STEEPEST:
        raise _Fault("a", "with a slope of 0 or an impossible one", "Correct it.")
    if (row["prior_mean"] is None) != (row["prior_sd"] is None):
        raise _Fault("prior_sd", "with half a prior", "Give both prior_mean and prior_sd.")
    own = {
        name: value
        for name, value in row.items()
        if not re.fullmatch(rf"b\d*|{MIRT_COLUMNS}", name)
    }
    return (
        own | step_cells("b", model, steps) | {"model": model, "D": metric, "a": a, "c": guessing}
    )


def _unstated_model(row: Row, steps: list[Any], guessing: float, study_model: str | None) -> str:
    if len(steps) > 1:
        return study_model or ""
    if guessing:
        return "3pl"
    return "rasch" if study_model in ("rasch", "pcm") and row["a"] in (None, 1) else "2pl"


def _steps(row: Row, prefix: str) -> list[Any]:
    values = {int(name[len(prefix) :]): row[name] for name in step_columns(row, prefix)}
    given = {step: value for step, value in values.items() if value is not None}
    if list(given) != list(range(1, len(given) + 1)):
        raise _Fault(f"{prefix}1", "with a gap among their steps", "Fill in every step.")
    return list(given.values())


def _from_intercepts(row: Row) -> Row:
    """mirt's logit is `a1 theta + d`. Its GPCM has d0 and ak0...; its graded model has neither."""
    if any(row[name] for name in step_columns(row, "a")[1:]):
        raise _Fault("a2", "on more than one dimension", "Give each battery's items one slope.")
    scoring = _steps(row, "ak")
    if scoring != list(range(1, len(scoring) + 1)) or row.get("ak0") or row.get("d0"):
        raise _Fault(
            "ak1", "of the nominal model", "Only categories scored 0, 1, 2... can be used."
        )
    intercepts: list[Any] = _steps(row, "d") or [row.get("d")]
    if row["D"] not in (None, 1.0) or not row["a1"] or intercepts[0] is None:
        remedy = "Give a1 (not 0) and d. In that form D is 1."
        raise _Fault("a1", "that are not in slope/intercept form", remedy)
    model = row["model"]
    if len(intercepts) > 1:
        model = model or ("gpcm" if scoring or row.get("d0") is not None else "grm")
    by_step = intercepts if model == "grm" else np.diff(intercepts, prepend=0).tolist()
    steps = {f"b{step}": -d / row["a1"] for step, d in enumerate(by_step, start=1)}
    return {"a": row["a1"], "b": None, "D": 1.0, "model": model} | steps


def _metric_from_intercept(a: float, steps: list[float], intercept: float | None) -> float:
    """A bank that has both b and d = -D a b shows its D."""
    for metric in (1.0, 1.7, 1.702):
        if intercept is not None and np.isclose(-metric * a * steps[0], intercept, 2e-4, 1e-9):
            return metric
    raise _Fault(
        "D",
        "whose metric is not stated",
        'Add a column D (1, or 1.7), or write `bank = { file = "...", D = 1.7 }`.',
    )

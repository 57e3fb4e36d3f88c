"""A column that scoreband does not read, but that names something which changes a score."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...schemas.errors import Problem, counted
from ...schemas.tables import field_names as words
from ...schemas.tables.field_names import Meaning, meanings_of, squashed
from .codes import response_code
from .table import TextTable

Scored = Mapping[str, Any]
"""What is scored for one row, by `Meaning.of`. What is left out cannot change the row's score.

A tuple holds alternatives, and a key is given as a test of a cell's text.
"""


def disagreements(
    table: TextTable, others: Iterable[str], scored: Callable[[int], Scored], ours: Collection[str]
) -> Iterator[Problem]:
    """A problem for each of the `others` that says otherwise than `scored` for some row.

    `ours` are the columns that are read from this kind of file.
    """
    for column in others:
        for meaning, name in meanings_of(column):
            cells = {r: text for r, text in enumerate(table.frame[column]) if response_code(text)}
            if meaning.kind == "parameter":
                numbers = sum(_number(text) is not None for text in cells.values())
                cells = cells if numbers > len(cells) / 2 else {}
            if meaning.kind == "status" and "role" in ours and "role" in table.frame:
                meaning = replace(meaning, kind="remark")
            if rows := [r for r, text in cells.items() if _differs(meaning, name, text, scored(r))]:
                yield Problem(
                    table.name,
                    f"column {column!r} names {meaning.called}, and is at odds with what would "
                    f"be scored in {counted(len(rows), 'row')}",
                    f"{_how_to_use(name, ours)} If it is only a note, call it 'note_{column}'.",
                    table.places(rows, column),
                )
                break


def _how_to_use(name: str, ours: Collection[str]) -> str:
    other_names = {"counts": "role", "anchor": "role", "categories": "max_score"}
    if "measure" in ours:
        other_names = {"b": "measure", "intercept": "measure", "reverse": "positive"}
    own = other_names.get(name, name)
    if re.sub(r"^b\d+$", "b", own) in ours:
        return f"To have it used, state it in the column `{own}` alone."
    if name in ("weight", "upper", "zero"):
        return "This is not supported. Remove the column to score without it."
    if "measure" in ours:
        return "Every row is held at its `measure` in a Rasch model. Remove those that are not."
    if "role" in ours:
        return "Only a bank's parameters are used: correct it, or name this file under `bank`."
    if own in ("role", "reverse", "max_score"):
        return f"To have it used, state it as `{own}` in the items file."
    return "State the parameters as `a`, `b`, `c` and `D` alone."


def _number(text: str) -> float | None:
    plain = unicodedata.normalize("NFKC", text).replace(",", ".").replace("\u2212", "-")
    return float(plain) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", plain) else None


def _differs(meaning: Meaning, name: str, text: str, scored: Scored) -> bool:
    is_step = name != meaning.of
    if ("b" if is_step else name) not in scored:
        return False
    return not _agrees(meaning, text, scored.get(name))


def _agrees(meaning: Meaning, text: str, used: Any) -> bool:
    if isinstance(used, tuple):
        return any(_agrees(meaning, text, alternative) for alternative in used)
    word = squashed(text)
    match meaning.kind:
        case "parameter" | "number":
            # To the decimals that are shown, but to two at least.
            decimals = min(6, max(2, len(re.sub(r"^[^.,]*.?", "", text))))
            if (number := _number(text)) is None or used is None:
                return False
            return abs(used - number) <= 0.51 * 10**-decimals
        case "key":
            return used(text)
        case "word" if meaning.of == "model":
            named = [model for model, own in words.MODEL_WORDS.items() if re.fullmatch(own, word)]
            return not named or used in named
        case "word":
            return word == squashed(used or "")
        case "yes" | "no":
            flag = (response_code(text) or "").casefold()
            return _listed(words.FLAG_WORDS, flag) == (used == (meaning.kind == "yes"))
        case "direction":
            return _listed(words.REVERSED_WORDS, (response_code(text) or "").casefold()) == used
        case "status":
            return _listed(words.ROLE_WORDS, word) in (used, "either")
        case "remark":  # where a letter alone could be anything
            return len(word) < 2 or _listed(words.ROLE_WORDS, word) in (used, "either", None)


def _listed(meanings: Mapping[Any, str], word: str) -> Any:
    return next((meaning for meaning, own in meanings.items() if re.fullmatch(own, word)), None)

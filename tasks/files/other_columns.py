"""Checking columns that scoreband does not read, but whose names suggest a change to scores.

An items file with a column `weight`, say, is refused unless that column agrees with the scoring.
"""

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

ScoringValues = Mapping[str, Any]
"""The values used in scoring one row, keyed by `Meaning.of`. Anything absent has no effect on it.

A tuple holds several acceptable values. An answer key is a function that tests a cell's text.
"""


def find_contradictions(
    table: TextTable,
    others: Iterable[str],
    scored: Callable[[int], ScoringValues],
    ours: Collection[str],
) -> Iterator[Problem]:
    """Yield a problem for each unread column in `others` that contradicts the scoring.

    `scored` gives the values used for a row. `ours` are the columns read from this kind of file.
    """
    for column in others:
        for meaning, name in meanings_of(column):
            texts = enumerate(table.frame[column])
            cells = {row: text for row, text in texts if response_code(text)}
            if meaning.kind == "parameter":
                numbers = sum(_parse_number(text) is not None for text in cells.values())
                cells = cells if numbers > len(cells) / 2 else {}
            if meaning.kind == "status" and "role" in ours and "role" in table.frame:
                meaning = replace(meaning, kind="remark")
            rows = [row for row in cells if _differs(meaning, name, cells[row], scored(row))]
            if rows:
                yield Problem(
                    table.name,
                    f"column {column!r} names {meaning.called}, and is at odds with what would "
                    f"be scored in {counted(len(rows), 'row')}",
                    f"{_how_to_use(name, ours)} If it is only a note, call it 'note_{column}'.",
                    table.places(rows, column),
                )
                break


def _how_to_use(name: str, ours: Collection[str]) -> str:
    """The remedy: how to state `name` in a file whose known columns are `ours`."""
    other_names = {"counts": "role", "anchor": "role", "categories": "max_score"}
    if "measure" in ours:
        other_names = {"b": "measure", "intercept": "measure", "reverse": "positive"}
    column = other_names.get(name, name)
    if re.sub(r"^b\d+$", "b", column) in ours:
        return f"To have it used, state it in the column `{column}` alone."
    if name in ("weight", "upper", "zero"):
        return "This is not supported. Remove the column to score without it."
    if "measure" in ours:
        return "Every row is held at its `measure` in a Rasch model. Remove those that are not."
    if "role" in ours:
        return "Only a bank's parameters are used: correct it, or name this file under `bank`."
    if column in ("role", "reverse", "max_score"):
        return f"To have it used, state it as `{column}` in the items file."
    return "State the parameters as `a`, `b`, `c` and `D` alone."


def _parse_number(text: str) -> float | None:
    plain = unicodedata.normalize("NFKC", text).replace(",", ".").replace("\u2212", "-")
    return float(plain) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", plain) else None


def _differs(meaning: Meaning, name: str, text: str, scored: ScoringValues) -> bool:
    """Whether a cell contradicts the scoring. A step such as b2 matters only if `b` is used."""
    is_step = name != meaning.of
    if ("b" if is_step else name) not in scored:
        return False
    return not _agrees(meaning, text, scored.get(name))


def _agrees(meaning: Meaning, text: str, used: Any) -> bool:
    """Whether a cell's `text`, read as `meaning`, says the same as the value that is `used`."""
    if isinstance(used, tuple):
        return any(_agrees(meaning, text, alternative) for alternative in used)
    word = squashed(text)
    match meaning.kind:
        case "parameter" | "number":
            # Compare to as many decimals as the cell shows, from two to six.
            decimals = min(6, max(2, len(re.sub(r"^[^.,]*.?", "", text))))
            if (number := _parse_number(text)) is None or used is None:
                return False
            return abs(used - number) <= 0.51 * 10**-decimals
        case "key":
            return used(text)
        case "word" if meaning.of == "model":
            named = [
                model for model, regex in words.MODEL_WORDS.items() if re.fullmatch(regex, word)
            ]
            return not named or used in named
        case "word":
            return word == squashed(used or "")
        case "yes" | "no":
            flag = (response_code(text) or "").casefold()
            return _look_up(words.FLAG_WORDS, flag) == (used == (meaning.kind == "yes"))
        case "direction":
            return _look_up(words.REVERSED_WORDS, (response_code(text) or "").casefold()) == used
        case "status":
            return _look_up(words.ROLE_WORDS, word) in (used, "either")
        case "remark":  # a single letter in a remark could mean anything
            return len(word) < 2 or _look_up(words.ROLE_WORDS, word) in (used, "either", None)


def _look_up(meanings: Mapping[Any, str], word: str) -> Any:
    """The first meaning whose regular expression matches `word`, or None."""
    return next((meaning for meaning, rule in meanings.items() if re.fullmatch(rule, word)), None)

"""Which responses stand for none, and what the pattern of each says that it means."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np

from ...schemas.errors import counted
from .answers import Answers
from .draft import Draft

Mask = np.ndarray
MOST_OPTIONS = 26  # beyond which any text counts as an answer
_CUSTOMARY = re.compile(
    r"[6-9]|66|77|88|9[5-9]|777|888|99[5-9]|9999|-[1-9]|-(77|88|9[5-9]|999)|[-_?#/*+MNOXZ]|--"
    r"|\.[A-Z]|N/A|NR|NULL|OMIT(TED)?|BLANK|MISSING|SKIP(PED)?|ABS(ENT)?|MULTI?(PLE)?"
    r"|MISSING\(.*\)"  # as the reader marks a code that the file declares missing
)
_MEANINGS = {
    "omitted": "omitted, and scored as wrong",
    "not_administered": "not administered, and left out of the score",
    "not_reached": "not reached: wrong in scoring, but left out of the calibration",
    "multiple": "more than one mark, and scored as wrong",
}


def missing_codes(answers: Answers, keys: Collection[str]) -> list[str]:
    """Customary codes that stand apart from the run of scores or options."""
    seen = {code for own in answers.seen for code in own}
    run = {code for code in seen if not _CUSTOMARY.fullmatch(code)}
    for code in sorted(seen - run, key=lambda code: (len(code), code)):
        before = str(int(code) - 1) if code.isdigit() else chr(ord(code[0]) - 1)
        # 6 after 5 is a score if the same items have both; N beside Y is an option.
        having = [own for own in answers.seen if code in own]
        follows = before in run and sum(before in own for own in having) > len(having) / 2
        if (follows and code[0].isalnum()) or (code == "N" and "Y" in seen):
            run.add(code)
    return sorted(seen - run - set(keys))


def write_missing(
    draft: Draft, answers: Answers, codes: list[str], given: Mask, has_zero: bool
) -> None:
    """`given` marks the cells that are on the examinee's form.

    Without `has_zero`, as on a scale of 1 to 5, an omit cannot be assumed to earn the lowest score.
    """
    unanswered = answers.holding([None, *codes])
    given = given & ~unanswered.all(axis=0)
    at_end = np.logical_and.accumulate(unanswered[::-1], axis=0)[::-1]
    settings: dict[str, Any] = {}
    for code in [None, *codes]:
        cells = answers.holding([code]) & given
        if code is None and not cells.any():
            draft.set("# blank", "omitted", "No item that an examinee was given is blank.")
            continue
        meaning, evidence = _meaning(code, cells, given.sum(), at_end)
        what = "A blank" if code is None else f"The code {code}"
        is_digit = code in ("6", "7", "8", "9")
        may_be_score = is_digit and all(str(n) in answers.values for n in range(1, int(code or 0)))
        if meaning is None or may_be_score or not (has_zero or meaning == "not_administered"):
            how = "list it under `omitted` or `not_administered`, unless it is a score"
            how = how if code else 'set `blank = "omitted"` or `blank = "not_administered"`'
            # Where any text is an answer, a code that is not listed would pass for a wrong one.
            (draft.doubt if code and len(answers.values) > MOST_OPTIONS else draft.ask)(
                f"{what} may mean omitted (given the lowest score) or not administered (left out): "
                f"{evidence}. In [responses], {how}."
            )
        else:
            draft.guess(f"{what} is taken as {_MEANINGS[meaning]}: {evidence}.")
            settings |= (
                {meaning: [*settings.get(meaning, []), code]} if code else {"blank": meaning}
            )
    for key, value in settings.items():
        draft.set(key, value)


def _meaning(code: str | None, cells: Mask, given: int, at_end: Mask) -> tuple[str | None, str]:
    count = int(cells.sum())
    if not count:
        return "not_administered", "it is only on other forms' items or on blank tests"
    amount = f"{counted(count, 'cell')} ({count / given:.1%})"
    if code and code.startswith(("*", "+", "MULT")):
        return "multiple", amount
    patterns = Counter(row.tobytes() for row in np.packbits(cells.T[cells.any(axis=0)], axis=1))
    sizes = {pattern: int.from_bytes(pattern).bit_count() for pattern in patterns}
    shared = max(5, 0.01 * cells.shape[1])
    blocks = [p for p, n in patterns.items() if n >= shared and sizes[p] >= max(3, len(cells) / 10)]
    in_blocks = sum(patterns[pattern] * sizes[pattern] for pattern in blocks)
    # Those who run out of time stop at every item; a short booklet ends at one or two.
    stops = len(patterns) > 3 and (cells & at_end).sum() >= 0.98 * count
    if stops and code is not None:
        return "not_reached", f"{amount}, at the ends of tests"
    if in_blocks >= 0.995 * count:
        return "not_administered", f"{amount}, in {counted(len(blocks), 'pattern')}, like booklets"
    if stops:
        return "omitted", f"{amount}, at the ends of tests (see `trailing_omits`)"
    if in_blocks > 0.25 * count:
        return None, f"{amount}, some in blocks like booklets and some scattered"
    if count > 0.2 * given or cells.mean(axis=1).max() > 0.45:
        return None, f"{amount}, which for some items is a great many to omit"
    return "omitted", f"{amount}, scattered"

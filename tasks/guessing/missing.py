"""Which responses stand for none, and what the pattern of each says that it means."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from ...schemas.errors import counted
from .answers import Answers, Mask
from .draft import Draft

_NUMBERS = re.compile(r"[6-9]|66|77|88|9[5-9]|777|888|99[5-9]|9999|-[1-9]|-(77|88|9[5-9]|999)")
_MARKS = re.compile(r"[-_?#/MNOXZ]|--|\.[A-Z]|N/A|NR|NULL|OMIT(TED)?|BLANK|MISSING|SKIP(PED)?")
_MULTIPLE = re.compile(r"[*+]|MULTI?(PLE)?")
_SEVERAL = re.compile(r"[A-H]([|,; ]?[A-H])+")
_MEANINGS = {
    "omitted": "omitted, and scored as wrong",
    "not_administered": "not administered, and left out of the score",
    "not_reached": "not reached: wrong in scoring, but left out of the calibration",
    "multiple": "more than one mark, and scored as wrong",
}


def missing_codes(answers: Answers, keys: Collection[str]) -> list[str]:
    """Customary codes that stand apart from the run of scores or options."""
    totals = sum(map(Counter, answers.counts), Counter[str]())
    run = {code for code in totals if not (_NUMBERS.fullmatch(code) or _MARKS.fullmatch(code))}
    for code in sorted(totals.keys() - run, key=lambda code: (len(code), code)):
        before = str(int(code) - 1) if code.isdigit() else chr(ord(code[0]) - 1)
        # 6 after 5 is a score if the same items have both; N beside Y is an option.
        having = [own for own in answers.counts if code in own]
        follows = before in run and sum(before in own for own in having) > len(having) / 2
        if (follows and code[0].isalnum()) or (code == "N" and "Y" in totals):
            run.add(code)
    letters = sum(n for code, n in totals.items() if re.fullmatch("[A-H]", code))
    multiple = {
        code
        for code, n in totals.items()
        if _MULTIPLE.fullmatch(code) or (_SEVERAL.fullmatch(code) and _is_rare(answers, code))
        if n < letters or not code[0].isalpha()
    }
    return sorted(((totals.keys() - run) | multiple) - set(keys))


def _is_rare(answers: Answers, code: str) -> bool:
    return all(own.get(code, 0) <= 0.1 * sum(own.values()) for own in answers.counts)


def write_missing(draft: Draft, answers: Answers, codes: list[str], given: Mask) -> None:
    """`given` marks the cells that are on the examinee's form."""
    unanswered = answers.holding([None, *codes])
    attempted = ~unanswered.all(axis=0)
    at_end = np.logical_and.accumulate(unanswered[::-1], axis=0)[::-1]
    meanings: dict[str, list[str]] = defaultdict(list)
    for code in [None, *codes]:
        cells = answers.holding([code]) & given & attempted
        if code is None and not cells.any():
            draft.offer("blank", "omitted", "No item that an examinee was given is blank.")
            continue
        meaning, evidence = _meaning(code, cells, (given & attempted).sum(), at_end)
        what = "A blank" if code is None else f"The code {code}"
        if meaning is None:
            draft.ask(
                f"{what} may mean omitted (scored as wrong) or not administered (left out): "
                f"{evidence}. Turn on one of the two settings for it in [responses]."
            )
            for choice in ("omitted", "not_administered"):
                draft.offer(*(("blank", choice) if code is None else (choice, [code])))
            continue
        draft.guess(f"{what} is taken as {_MEANINGS[meaning]}: {evidence}.")
        if code is None:
            draft.set("blank", meaning)
        else:
            meanings[meaning].append(code)
    for meaning, own in meanings.items():
        draft.set(meaning, own)


def _meaning(code: str | None, cells: Mask, given: int, at_end: Mask) -> tuple[str | None, str]:
    count = int(cells.sum())
    if not count:
        return "not_administered", "it is only on other forms' items or on blank tests"
    amount = f"{counted(count, 'cell')} ({count / given:.1%})"
    if code and (_MULTIPLE.fullmatch(code) or _SEVERAL.fullmatch(code)):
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

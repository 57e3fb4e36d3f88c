"""The responses of any file as one matrix, which stand for none, and whether they are scores."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from ...schemas.errors import counted
from ...tasks.files.codes import Cells, Codebook
from .columns import FileSample, as_numbers
from .draft import Draft

MATRIX_CELLS = 20_000_000  # an adaptive test's matrix is far larger than its file

Forms = pl.Series  # of each examinee, or null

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

CONVINCING = 3.0  # standard errors
MOST_CATEGORIES = 12  # the ends of a longer scale are too seldom used to be judged


@dataclass(frozen=True)
class Answers:
    items: list[str]
    cells: Cells  # items x examinees, indexes into `values`
    values: list[str | None]
    share: float  # of the file's examinees
    forms: Forms = field(default_factory=pl.Series)
    keys: dict[str | None, dict[str, str | None]] = field(default_factory=dict)  # by form and item
    subtests: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, sample: FileSample, texts: pl.DataFrame) -> Self:
        codebook = Codebook()
        cells = np.array(codebook.encode(sample.file, texts.rename(lambda name: f":{name}")))
        return cls(texts.columns, cells, codebook.values, sample.share)

    @classmethod
    def of_long(
        cls, sample: FileSample, ids: pl.Series, items: pl.Series, texts: pl.Series, forms: Forms
    ) -> Self:
        long, names = cls.of(sample, texts.to_frame()), items.unique(maintain_order=True)
        person = ids.rank("dense").to_numpy() - 1
        item = items.cast(pl.Enum(names)).to_physical().to_numpy()
        count = min(ids.n_unique(), max(1, MATRIX_CELLS // len(names)))
        cells = np.zeros((len(names), count), long.cells.dtype)
        cells[item[person < count], person[person < count]] = long.cells[0, person < count]
        pairs = pl.DataFrame({"person": person, "form": forms}).group_by("person")
        forms = pairs.agg(pl.col("form").drop_nulls().first()).sort("person")["form"][:count]
        return cls(names.to_list(), cells, long.values, long.share * count / ids.n_unique(), forms)

    @cached_property
    def seen(self) -> list[set[str]]:
        """The responses that each item has."""
        used = (np.flatnonzero(np.bincount(row)) for row in self.cells)
        return [{self.values[at] or "" for at in own if at} for own in used]

    def holding(self, codes: Sequence[str | None]) -> np.ndarray:
        return np.array([value in codes for value in self.values])[self.cells]

    def numbers(self, missing: Sequence[str]) -> np.ndarray:
        """The cells as numbers, with NaN for blanks, text and these codes."""
        texts = pl.Series([None if v in missing else v for v in self.values], dtype=pl.String)
        return as_numbers(texts).to_numpy()[self.cells]

    def on_forms(self, missing: Sequence[str]) -> list[tuple[str, str]]:
        """Each form with each item that its examinees answered. A few stray marks do not count."""
        answered = ~self.holding([None, *missing])
        shares = {form: answered[:, rows].mean(axis=1) for form, rows in self._takers().items()}
        least = 0.05 * np.max(list(shares.values()), axis=0, initial=0)
        return [(f, self.items[at]) for f in shares for at in np.flatnonzero(shares[f] > least)]

    def given(self, items_file: pl.DataFrame) -> np.ndarray:
        """Which cells are on the examinee's form."""
        given = np.ones(self.cells.shape, dtype=bool)
        for form, rows in self._takers().items():
            if own := items_file.filter(pl.col("form") == form)["item_id"].to_list():
                given[np.ix_(np.isin(self.items, own, invert=True), rows)] = False
        return given

    def _takers(self) -> dict[str, np.ndarray]:
        forms = self.forms.drop_nulls().unique(maintain_order=True)
        return {form: self.forms.eq_missing(form).to_numpy() for form in forms}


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


def find_scores(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which rows of `x` (items x examinees, NaN for no number) are 0/1 scores, and which graded."""
    given, zeros, above = np.isfinite(x).sum(axis=1), (x == 0).sum(axis=1), (x > 1).sum(axis=1)
    # A stray 2 is more likely a slip than a score, and `run` will point to it.
    plain = above <= (zeros > 0) * np.minimum(0.05 * given, np.maximum(2, 0.002 * given))
    graded = ~plain & (zeros > 0)
    # With two codes, 1 may as well mean right as wrong.
    if not plain.all() and np.nanmax(x) - np.nanmin(x) > 1:
        z = _trends(x)[~plain]
        agreed = (z[:, 0] > 1).mean() >= 0.85 and (z[:, 1:] > -1).mean() >= 0.85
        if agreed and z.sum(axis=0).min() > CONVINCING * np.sqrt(len(z)):
            graded[~plain] |= z[:, 0] > 1
            return plain, graded
    # A few items that start at 0 are scores, unless a scanner wrote 0 for the odd omitted option.
    is_few = 0 < 2 * graded.sum() <= len(x)
    return plain, graded & (is_few and np.median(zeros[graded] / given[graded]) >= 0.08)


def unrelated(x: np.ndarray) -> np.ndarray:
    """Which rows of `x` fail to rise with the others, where most of them clearly do."""
    z = _trends(x)[:, 0]
    return (z < np.median(z) / 3) & (np.median(z) > 2 * CONVINCING) & (np.isfinite(x).mean(1) > 0.5)


def doubtful_end(person: np.ndarray, item: np.ndarray, score: np.ndarray) -> float | None:
    """The highest or lowest of these scores, if it behaves like a code for no answer.

    Those with a true top score do better elsewhere than those with the next two. Those with a
    code are about average. The line is drawn two thirds of the way up, as a miss costs more.
    """
    values = np.unique(score)
    if not 2 < len(values) <= MOST_CATEGORIES or np.bincount(person).max() < 2:
        return None
    for sign, (end, *inner) in ((1, values[::-1][:3]), (-1, values[:3])):
        rest = sign * _rest(person, item, score, score != end)
        known = np.isfinite(rest)
        own, *others = (rest[known & (score == value)] for value in (end, *inner))
        best = max((each.mean() for each in others if len(each)), default=np.inf)
        if not len(own) or own.mean() < (2 * best + rest[known].mean()) / 3:
            return float(end)
    return None


def _rest(person: np.ndarray, item: np.ndarray, score: np.ndarray, used: np.ndarray) -> np.ndarray:
    """For each score, the mean of the examinee's other `used` ones, each less its item's mean."""
    centred = used * (
        score - (np.bincount(item, score * used) / np.bincount(item, used).clip(1))[item]
    )
    others = np.bincount(person, used)[person] - used
    return (np.bincount(person, centred)[person] - centred) / np.where(others, others, np.nan)


def _trends(x: np.ndarray) -> np.ndarray:
    """Each item's r with the rest, times the root of n: in all, less its top, and less its bottom.

    Leaving out an end removes the pull of keys that all happen to be the first or last option.
    The n is capped, so that a slight trend in a huge file is not enough.
    """
    item, person = np.nonzero(np.isfinite(x))
    rest, z = np.zeros_like(x), np.zeros((len(x), 3))
    rest[item, person] = np.nan_to_num(_rest(person, item, x[item, person], item >= 0))
    for at in np.unique(item):
        own = x[at]
        for k, part in enumerate((np.isfinite(own), own < np.nanmax(own), own > np.nanmin(own))):
            if part.sum() > 2 and np.ptp(own[part]) and np.ptp(rest[at, part]):
                z[at, k] = (
                    np.corrcoef(own[part], rest[at, part])[0, 1] * min(part.sum(), 1000) ** 0.5
                )
    return z

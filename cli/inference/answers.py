"""A file's responses as one matrix: which codes mean no answer, and which columns are scores."""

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
MOST_OPTIONS = 26  # beyond which any text counts as an answer

Forms = pl.Series  # each examinee's form, or null
Mask = np.ndarray  # booleans, items x examinees


@dataclass(frozen=True)
class SampledResponses:
    """The sampled responses, with any keys and subtests that the data file itself gives."""

    items: list[str]
    cells: Cells  # items x examinees, indexes into `values`
    values: list[str | None]
    share: float  # of the file's examinees that are in the sample
    forms: Forms = field(default_factory=pl.Series)
    keys: dict[str | None, dict[str, str | None]] = field(default_factory=dict)  # by form and item
    subtests: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_wide(cls, sample: FileSample, texts: pl.DataFrame) -> Self:
        """Encode `texts`, which has a column for each item."""
        codebook = Codebook()
        cells = np.array(codebook.encode(sample.file, texts.rename(lambda name: f":{name}")))
        return cls(items=texts.columns, cells=cells, values=codebook.values, share=sample.share)

    @classmethod
    def from_long(
        cls, sample: FileSample, ids: pl.Series, items: pl.Series, texts: pl.Series, forms: Forms
    ) -> Self:
        """Encode a row for each response, keeping as many examinees as fit in `MATRIX_CELLS`."""
        long, names = cls.from_wide(sample, texts.to_frame()), items.unique(maintain_order=True)
        person = ids.rank("dense").to_numpy() - 1
        item = items.cast(pl.Enum(names)).to_physical().to_numpy()
        count = min(ids.n_unique(), max(1, MATRIX_CELLS // len(names)))
        cells = np.zeros((len(names), count), long.cells.dtype)
        cells[item[person < count], person[person < count]] = long.cells[0, person < count]
        pairs = pl.DataFrame({"person": person, "form": forms}).group_by("person")
        forms = pairs.agg(pl.col("form").drop_nulls().first()).sort("person")["form"][:count]
        return cls(
            items=names.to_list(),
            cells=cells,
            values=long.values,
            share=long.share * count / ids.n_unique(),
            forms=forms,
        )

    @cached_property
    def seen(self) -> list[set[str]]:
        """Each item's distinct responses, blanks apart."""
        used = (np.flatnonzero(np.bincount(row)) for row in self.cells)
        return [{self.values[i] or "" for i in indexes if i} for indexes in used]

    def cells_with(self, codes: Sequence[str | None]) -> np.ndarray:
        """Mark the cells that hold one of `codes`, where None is a blank."""
        return np.array([value in codes for value in self.values])[self.cells]

    def numbers(self, missing: Sequence[str]) -> np.ndarray:
        """The cells as numbers, with NaN for blanks, text and these codes."""
        texts = pl.Series([None if v in missing else v for v in self.values], dtype=pl.String)
        return as_numbers(texts).to_numpy()[self.cells]

    def form_items(self, missing: Sequence[str]) -> list[tuple[str, str]]:
        """The (form, item) pairs that were answered. A few stray marks do not count."""
        answered = ~self.cells_with([None, *missing])
        by_form = self._examinees_by_form()
        shares = {form: answered[:, rows].mean(axis=1) for form, rows in by_form.items()}
        least = 0.05 * np.max(list(shares.values()), axis=0, initial=0)
        return [(f, self.items[i]) for f in shares for i in np.flatnonzero(shares[f] > least)]

    def administered(self, items_file: pl.DataFrame) -> np.ndarray:
        """Mark the cells whose item is on the examinee's form."""
        given = np.ones(self.cells.shape, dtype=bool)
        for form, rows in self._examinees_by_form().items():
            if on_form := items_file.filter(pl.col("form") == form)["item_id"].to_list():
                given[np.ix_(np.isin(self.items, on_form, invert=True), rows)] = False
        return given

    def _examinees_by_form(self) -> dict[str, np.ndarray]:
        forms = self.forms.drop_nulls().unique(maintain_order=True)
        return {form: self.forms.eq_missing(form).to_numpy() for form in forms}


_USUAL_MISSING_CODE = re.compile(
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


def find_missing_codes(answers: SampledResponses, keys: Collection[str] = ()) -> list[str]:
    """The customary missing codes, such as 9 or "*", that are not scores, options or `keys`."""
    seen = set[str]().union(*answers.seen)
    real = {code for code in seen if not _USUAL_MISSING_CODE.fullmatch(code)}
    for code in sorted(seen - real, key=lambda code: (len(code), code)):
        before = str(int(code) - 1) if code.isdigit() else chr(ord(code[0]) - 1)
        # 6 after 5 is a score if the same items have both; N beside Y is an option.
        has_both = [before in responses for responses in answers.seen if code in responses]
        follows = before in real and sum(has_both) > len(has_both) / 2
        if (follows and code[0].isalnum()) or (code == "N" and "Y" in seen):
            real.add(code)
    return sorted(seen - real - set(keys))


def write_missing(
    draft: Draft, answers: SampledResponses, codes: list[str], given: Mask, has_zero: bool
) -> None:
    """Write what a blank and each of `codes` means to [responses], or ask where that is unclear.

    `given` marks the cells that are on the examinee's form. Without `has_zero`, as on a scale of 1
    to 5, an omit cannot be assumed to earn the lowest score.
    """
    unanswered = answers.cells_with([None, *codes])
    given = given & ~unanswered.all(axis=0)
    at_end = np.logical_and.accumulate(unanswered[::-1], axis=0)[::-1]
    settings: dict[str, Any] = {}
    for code in [None, *codes]:
        cells = answers.cells_with([code]) & given
        if code is None and not cells.any():
            draft.set("# blank", "omitted", "No item that an examinee was given is blank.")
            continue
        meaning, evidence = _guess_meaning(code, cells, given.sum(), at_end)
        what = "A blank" if code is None else f"The code {code}"
        is_digit = code in ("6", "7", "8", "9")
        may_be_score = is_digit and all(str(n) in answers.values for n in range(1, int(code or 0)))
        if meaning is None or may_be_score or not (has_zero or meaning == "not_administered"):
            how = "list it under `omitted` or `not_administered`, unless it is a score"
            how = how if code else 'set `blank = "omitted"` or `blank = "not_administered"`'
            # Where any text is an answer, a code that is not listed would pass for a wrong one.
            ask = draft.doubt if code and len(answers.values) > MOST_OPTIONS else draft.ask
            ask(
                f"{what} may mean omitted (given the lowest score) or not administered (left out): "
                f"{evidence}. In [responses], {how}."
            )
        else:
            draft.guess(f"{what} is taken as {_MEANINGS[meaning]}: {evidence}.")
            if code:
                settings.setdefault(meaning, []).append(code)
            else:
                settings["blank"] = meaning
    for key, value in settings.items():
        draft.set(key, value)


def _guess_meaning(
    code: str | None, cells: Mask, given: int, at_end: Mask
) -> tuple[str | None, str]:
    """Guess a code's meaning from where its `cells` lie. Return it, or None, with the evidence.

    `given` counts the cells on examinees' forms. `at_end` marks those after an examinee's last
    answer.
    """
    count = int(cells.sum())
    if not count:
        return "not_administered", "it is only on other forms' items or on blank tests"
    amount = f"{counted(count, 'cell')} ({count / given:.1%})"
    if code and code.startswith(("*", "+", "MULT")):
        return "multiple", amount
    # Booklets show as large sets of items on which many examinees all have the code.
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


CONVINCING = 3.0  # standard errors
MOST_CATEGORIES = 12  # the ends of a longer scale are too seldom used to be judged


def find_scores(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mark the items that hold 0/1 scores, and those that hold graded scores.

    `x` is items x examinees, with NaN for no number. Numbers that are neither are options.
    """
    given, zeros, above = np.isfinite(x).sum(axis=1), (x == 0).sum(axis=1), (x > 1).sum(axis=1)
    # A stray 2 is more likely a slip than a score, and `scoreband run` will point to it.
    dichotomous = above <= (zeros > 0) * np.minimum(0.05 * given, np.maximum(2, 0.002 * given))
    graded = ~dichotomous & (zeros > 0)
    # Scores rise with the rest of the test, and options do not. Two values cannot show which.
    if not dichotomous.all() and np.nanmax(x) - np.nanmin(x) > 1:
        z = _item_rest_z(x)[~dichotomous]
        agreed = (z[:, 0] > 1).mean() >= 0.85 and (z[:, 1:] > -1).mean() >= 0.85
        if agreed and z.sum(axis=0).min() > CONVINCING * np.sqrt(len(z)):
            graded[~dichotomous] |= z[:, 0] > 1
            return dichotomous, graded
    # A few items that start at 0 are scores, unless a scanner wrote 0 for the odd omitted option.
    is_few = 0 < 2 * graded.sum() <= len(x)
    return dichotomous, graded & (is_few and np.median(zeros[graded] / given[graded]) >= 0.08)


def find_unrelated(x: np.ndarray) -> np.ndarray:
    """Mark the rows of `x` that fail to rise with the others, where most rows clearly do."""
    z = _item_rest_z(x)[:, 0]
    return (z < np.median(z) / 3) & (np.median(z) > 2 * CONVINCING) & (np.isfinite(x).mean(1) > 0.5)


def find_doubtful_end(person: np.ndarray, item: np.ndarray, score: np.ndarray) -> float | None:
    """The highest or lowest score if it behaves like a code for no answer, or else None.

    Examinees with a true top score do better elsewhere than those with the next two scores. Those
    with a code are about average. The line is drawn two thirds of the way up, since missing a code
    is the worse error. The three arrays have an entry for each response.
    """
    values = np.unique(score)
    if not 2 < len(values) <= MOST_CATEGORIES or np.bincount(person).max() < 2:
        return None
    for sign, (end, *inner) in ((1, values[::-1][:3]), (-1, values[:3])):
        rest = sign * _rest_scores(person, item, score, score != end)
        known = np.isfinite(rest)
        at_end, *others = (rest[known & (score == value)] for value in (end, *inner))
        best = max((group.mean() for group in others if len(group)), default=np.inf)
        if not len(at_end) or at_end.mean() < (2 * best + rest[known].mean()) / 3:
            return float(end)
    return None


def _rest_scores(
    person: np.ndarray, item: np.ndarray, score: np.ndarray, used: np.ndarray
) -> np.ndarray:
    """For each score, the mean of the examinee's other `used` scores, centred by item."""
    centred = used * (
        score - (np.bincount(item, score * used) / np.bincount(item, used).clip(1))[item]
    )
    others = np.bincount(person, used)[person] - used
    return (np.bincount(person, centred)[person] - centred) / np.where(others, others, np.nan)


def _item_rest_z(x: np.ndarray) -> np.ndarray:
    """The z of each item's correlation with the rest score, as r times the root of n.

    The three columns use all scores, all but the top one, and all but the bottom one. Leaving out
    an end removes the pull of keys that all happen to be the first or last option. n is capped, so
    that a slight trend in a huge file is not enough.
    """
    item, person = np.nonzero(np.isfinite(x))
    rest, z = np.zeros_like(x), np.zeros((len(x), 3))
    rest[item, person] = np.nan_to_num(_rest_scores(person, item, x[item, person], item >= 0))
    for i in np.unique(item):
        scores = x[i]
        parts = np.isfinite(scores), scores < np.nanmax(scores), scores > np.nanmin(scores)
        for k, part in enumerate(parts):
            if part.sum() > 2 and np.ptp(scores[part]) and np.ptp(rest[i, part]):
                r = np.corrcoef(scores[part], rest[i, part])[0, 1]
                z[i, k] = r * min(part.sum(), 1000) ** 0.5
    return z
